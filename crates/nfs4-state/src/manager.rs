//! The state manager itself. Its operations are in the modules named after them.

use crate::client::{Client, Pinned};
use crate::file::FileTable;
use crate::issuer::{Issuer, Origin};
use crate::registry::Registry;
use crate::session::Session;
use crate::sync::{Arc, ArcMap, Mutex, Rank};
use crate::{
    ClientId, Config, ConnectionId, Error, FileKey, FileRef, Result, SessionId, StateId, Time,
};

/// The types that the embedding server keeps in the state.
///
/// Replies and channels are cloned and dropped under short locks, so both should be cheap, and
/// neither may call the manager.
pub trait Host: 'static {
    /// Attached to a file for as long as it has state. Built and dropped under no mutex.
    type File: Send + Sync + 'static;
    /// A reply that is kept for a retry, by a slot or a 4.0 owner.
    type Reply: Clone + Send + 'static;
    /// What it takes to call a client back: a 4.0 callback address or a 4.1 back channel.
    type Channel: Clone + Send + Sync + 'static;
}

/// All the NFSv4 state of one server. See the [crate documentation](crate).
pub struct StateManager<H: Host> {
    pub(crate) config: Config,
    pub(crate) issuer: Issuer,
    pub(crate) names: Registry<H>,
    pub(crate) clients: ArcMap<ClientId, Client<H>>,
    pub(crate) sessions: ArcMap<SessionId, Session<H>>,
    pub(crate) files: Arc<FileTable<H>>,
    /// Connections that the next tick unbinds from their sessions.
    pub(crate) closed_connections: Mutex<Vec<ConnectionId>>,
}

/// How much state there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Confirmed clients.
    pub clients: usize,
    /// Clients that await confirmation.
    pub unconfirmed_clients: usize,
    /// Distinct names among both.
    pub client_names: usize,
    /// Sessions.
    pub sessions: usize,
    /// 4.0 open owners. Later versions keep nothing for an owner but its opens.
    pub owners: usize,
    /// Opens, with those that are only reserved.
    pub opens: usize,
    /// Stateids of every kind, with those that 4.0 keeps to replay a CLOSE.
    pub stateids: usize,
    /// Files that have state.
    pub files: usize,
}

impl<H: Host> StateManager<H> {
    /// A manager with no state.
    pub fn new(config: Config) -> Self {
        let issuer = Issuer::new(&config);
        Self {
            names: Registry::new(issuer.hasher()),
            clients: ArcMap::new(issuer.hasher()),
            sessions: ArcMap::new(issuer.hasher()),
            files: Arc::new(FileTable::new(issuer.hasher())),
            closed_connections: Mutex::new(Rank::Leaf, Vec::new()),
            config,
            issuer,
        }
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The attachment of a file that has state.
    pub fn file(&self, key: FileKey) -> Option<FileRef<H>> {
        self.files.get(key).map(FileRef)
    }

    /// Counts the state by visiting every client: for tests and metrics, not for requests.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts {
            client_names: self.names.len(),
            sessions: self.sessions.len(),
            files: self.files.len(),
            ..Counts::default()
        };
        for client in self.clients.values() {
            if client.is_confirmed() {
                counts.clients += 1;
            } else {
                counts.unconfirmed_clients += 1;
            }
            client.tables.lock().count_into(&mut counts);
        }
        counts
    }

    /// The client, confirmed or not, if it is of the given kind.
    pub(crate) fn client(&self, id: ClientId, sessions: bool) -> Result<Arc<Client<H>>> {
        let client = self
            .clients
            .get(&id)
            .filter(|client| client.uses_sessions() == sessions);
        client.ok_or(Error::StaleClientId)
    }

    /// Pins a confirmed 4.0 client, and renews its lease.
    pub(crate) fn pin_client(&self, id: ClientId, now: Time) -> Result<Pinned<H>> {
        let client = self
            .clients
            .get(&id)
            .ok_or_else(|| match self.issuer.origin(id) {
                Origin::Issued => Error::Expired,
                Origin::NeverIssued | Origin::OtherEpoch => Error::StaleClientId,
            })?;
        if client.uses_sessions() || !client.is_confirmed() {
            return Err(Error::StaleClientId);
        }
        let client = Pinned::new(client).ok_or(Error::Expired)?;
        client.renew(now);
        Ok(client)
    }

    /// Pins the 4.0 client that a stateid leads to, and renews its lease.
    pub(crate) fn pin_holder(&self, stateid: StateId, now: Time) -> Result<Pinned<H>> {
        let (id, _) = stateid.parse()?;
        self.pin_client(id, now)
            .map_err(|error| match (error, self.issuer.origin(id)) {
                (_, Origin::OtherEpoch) => Error::StaleStateId,
                (Error::Expired, _) => Error::Expired,
                _ => Error::BadStateId,
            })
    }
}
