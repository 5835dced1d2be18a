//! The state manager itself. Its operations are in the modules named after them.

use std::ops::Deref;

use crossbeam_utils::CachePadded;

use crate::client::{Client, Pinned};
use crate::delegations::RecentRecalls;
use crate::effects::EffectQueue;
use crate::fair_shares::{ClientCounts, DelegationDemand};
use crate::file::FileTable;
use crate::issuer::{Issuer, Origin};
use crate::pressure::Pressure;
use crate::recovery::Grace;
use crate::registry::ClientTable;
use crate::session::Session;
use crate::sync::{Arc, ArcMap, AtomicUsize, Mutex, Rank, SegQueue};
use crate::teardown::Retired;
use crate::{
    ClientId, Config, ConnectionId, Error, FileKey, FileRef, Host, PreviousRun, Result, SessionId,
    Slot, StateId, Time,
};

/// All the NFSv4 state of one server. See the [crate documentation](crate).
pub struct StateManager<H: Host> {
    pub(crate) config: Config,
    pub(crate) issuer: Issuer,
    pub(crate) names: ClientTable<H>,
    pub(crate) clients: ArcMap<ClientId, Client<H>>,
    pub(crate) client_counts: ClientCounts,
    pub(crate) retired: ArcMap<ClientId, Retired<H>>,
    pub(crate) sessions: ArcMap<SessionId, Session<H>>,
    pub(crate) files: Arc<FileTable<H>>,
    /// Connections that the next tick unbinds from their sessions.
    pub(crate) closed_connections: Mutex<Vec<ConnectionId>>,
    pub(crate) effects: EffectQueue<H>,
    pub(crate) keeps_records: bool,
    pub(crate) grace: Grace,
    pub(crate) pressure: Pressure,
    /// Files with a queue for their locks, for the next tick to look at.
    pub(crate) contended_files: SegQueue<FileKey>,
    /// Recalled delegations, and since when.
    pub(crate) recalls: SegQueue<(StateId, Time)>,
    pub(crate) recent_recalls: RecentRecalls,
    /// With those that are only offered.
    pub(crate) delegation_count: CachePadded<AtomicUsize>,
    pub(crate) delegation_demand: DelegationDemand,
}

/// The client of a request that has no turn, which its slot or this keeps pinned.
pub(crate) enum Requester<'a, H: Host> {
    Session(&'a Slot<H>),
    Holder(Pinned<H>),
}

impl<H: Host> Deref for Requester<'_, H> {
    type Target = Client<H>;

    fn deref(&self) -> &Client<H> {
        match self {
            Self::Session(slot) => &slot.session.client,
            Self::Holder(client) => client,
        }
    }
}

impl<H: Host> StateManager<H> {
    /// A manager that keeps no records, so that nothing can be reclaimed after a restart.
    pub fn new(config: Config) -> Self {
        Self::start(config, None, Time::default())
    }

    /// A manager that keeps records through [`Effect::Store`](crate::Effect::Store). If the
    /// previous run left any, it starts with a grace period.
    pub fn recover(config: Config, previous: PreviousRun, now: Time) -> Self {
        Self::start(config, Some(previous), now)
    }

    fn start(config: Config, previous: Option<PreviousRun>, now: Time) -> Self {
        let issuer = Issuer::new(&config);
        Self {
            names: ClientTable::new(issuer.hasher()),
            clients: ArcMap::new(issuer.hasher()),
            client_counts: ClientCounts::new(issuer.hasher()),
            retired: ArcMap::new(issuer.hasher()),
            sessions: ArcMap::new(issuer.hasher()),
            files: Arc::new(FileTable::new(issuer.hasher())),
            closed_connections: Mutex::new(Rank::Leaf, Vec::new()),
            effects: EffectQueue::new(),
            keeps_records: previous.is_some(),
            grace: Grace::new(previous.unwrap_or_default(), issuer.hasher(), now),
            pressure: Pressure::new(config.channel_limits.max_requests),
            contended_files: SegQueue::new(),
            recalls: SegQueue::new(),
            recent_recalls: RecentRecalls::new(issuer.hasher()),
            delegation_count: CachePadded::new(AtomicUsize::new(0)),
            delegation_demand: DelegationDemand::new(),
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

    /// The slot's client, or in 4.0 the stateid's.
    pub(crate) fn requester<'a>(
        &self,
        slot: Option<&'a Slot<H>>,
        stateid: StateId,
        now: Time,
    ) -> Result<Requester<'a, H>> {
        match slot {
            Some(slot) => Ok(Requester::Session(slot)),
            None => self.pin_holder(stateid, now).map(Requester::Holder),
        }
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

impl<H: Host> Drop for StateManager<H> {
    /// Files and their delegations refer to each other, so they have to be taken apart.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.clients
                .values()
                .iter()
                .for_each(|client| self.destroy(client));
            for retired in self.retired.values() {
                self.release_state(&retired.client);
            }
        }
    }
}
