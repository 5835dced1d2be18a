//! Listing, calling back, expiring and evicting clients, outside any request of theirs.

mod awaited;
mod listing;
mod recall;
mod revocation;

use crate::manager::StateManager;
use crate::types::{ChannelHealth, ClientId, Error, FileKey, Host, Result, SessionId, Time};

pub use awaited::AwaitedClient;
pub use listing::{ClientInfo, DelegationInfo, LockInfo, OpenInfo};

pub use crate::types::Counts;

/// All clients of a server, from [`StateManager::clients`].
#[derive_where::derive_where(Clone, Copy)]
pub struct Clients<'a, H: Host>(&'a StateManager<H>);

impl<H: Host> StateManager<H> {
    /// Listing, calling back, expiring and evicting clients.
    pub fn clients(&self) -> Clients<'_, H> {
        Clients(self)
    }
}

impl<H: Host> Clients<'_, H> {
    /// Whether a client exists, and its lease has not run out.
    pub fn is_alive(self, client: ClientId, now: Time) -> bool {
        self.0.is_alive(client, now)
    }

    /// A confirmed client's 4.0 callback or the channel of one of its sessions: one that is up, if
    /// there is one.
    pub fn callback(self, client: ClientId) -> Option<H::Channel> {
        let client = self.0.clients.get(client)?;
        let channels = self.0.sessions.channels_of(&client).into_iter();
        channels.max_by_key(|channel| H::health(channel) == ChannelHealth::Up)
    }

    /// The channel that a session was created with.
    pub fn session_channel(self, session: SessionId) -> Option<H::Channel> {
        Some(self.0.sessions.get(session).ok()?.channel.clone())
    }

    /// Ends a client whose lease has run out, with all its state, and says whether it did. It does
    /// nothing while the client's record is still being removed.
    pub fn expire(self, client: ClientId, now: Time) -> bool {
        self.0.expire(client, now)
    }

    /// Ends a client whatever its lease. Its further requests are refused at once. If it has one in
    /// flight, its state goes with a later [`tick`](StateManager::tick). The grace period no longer
    /// waits for it.
    ///
    /// # Errors
    /// [`Error::StaleClientId`], or [`Error::ServerFault`] if its record cannot be removed.
    pub async fn evict(self, client: ClientId, now: Time) -> Result<()> {
        let client = self.0.clients.get(client).ok_or(Error::StaleClientId)?;
        let removal = self.0.with_name(&client.name, |_| {
            client.lease.mark_evicted();
            (!client.lease.is_retired()).then(|| client.take_off_record())?
        });
        if let Some(removal) = removal
            && !removal.wait().await
        {
            return Err(Error::ServerFault);
        }
        self.0.try_expire(&client, now);
        self.0.advance_grace_for(usize::MAX, now);
        self.0.torn_down(client.id).await;
        Ok(())
    }

    /// Carries out [`Effect::TearDown`](crate::Effect::TearDown); until then, requests that conflict
    /// with the client's state get [`Error::Delay`]. It takes time in proportion to that state, and
    /// holds no lock for long.
    pub fn tear_down(self, client: ClientId) {
        self.0.tear_down(client);
    }

    /// Waits until the clients that have gone hold no locks in a file. The mirror may keep those
    /// locks until its [update](StateManager::update_mirror).
    pub async fn lockers_torn_down(self, file: FileKey) {
        let file = self.0.files.get(file);
        let lockers = file.and_then(|it| it.read_locks(|it| Vec::from_iter(it.held().clients())));
        for client in lockers.unwrap_or_default() {
            self.0.torn_down(client).await;
        }
    }
}
