//! Leases, and the periodic work that ends them.

use std::collections::HashSet;

use crate::client::Client;
use crate::{ClientId, Host, Result, StateManager, Time};

/// A client's owners are visited this many times in a lease, not at every tick.
const SWEEPS_PER_LEASE: u32 = 4;

/// What a [`tick`](StateManager::tick) did that the server may have to act on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Effects {
    /// The confirmed clients whose leases ended. Their state is gone.
    pub expired: Vec<ClientId>,
}

impl<H: Host> StateManager<H> {
    /// RENEW.
    ///
    /// # Errors
    /// [`StaleClientId`](crate::Error::StaleClientId) or [`Expired`](crate::Error::Expired).
    pub fn renew(&self, client: ClientId, now: Time) -> Result<()> {
        self.pin_client(client, now).map(drop)
    }

    /// Expires clients, unconfirmed clients and idle owners, and unbinds closed connections.
    ///
    /// Call it about once a second, off the request path: it visits every client, and drops the
    /// attachments of the files that it frees.
    pub fn tick(&self, now: Time) -> Effects {
        let mut effects = Effects::default();
        for client in self.clients.values() {
            let lapsed = || client.lapsed(self.config.lease, now);
            if client.is_pinned() {
                // A slow request is no silence: the lease runs from about when it ends.
                client.renew(now);
            } else if lapsed()
                && self.with_name(&client.name, |entry| entry.retire_if(&client, lapsed))
            {
                effects
                    .expired
                    .extend(client.is_confirmed().then_some(client.id));
                continue;
            }
            self.sweep(&client, now);
        }
        self.unbind_closed_connections();
        effects
    }

    fn sweep(&self, client: &Client<H>, now: Time) {
        let mut tables = client.tables.lock();
        if now < tables.next_sweep {
            return;
        }
        tables.next_sweep = now + self.config.lease / SWEEPS_PER_LEASE;
        tables.shrink();
        let owners = tables.owners();
        drop(tables);
        for owner in owners {
            owner.reap_if_idle(client, self.config.lease, now);
        }
    }

    fn unbind_closed_connections(&self) {
        let closed = std::mem::take(&mut *self.closed_connections.lock());
        if !closed.is_empty() {
            let closed: HashSet<_> = closed.into_iter().collect();
            for session in self.sessions.values() {
                session.unbind(|connection| closed.contains(connection));
            }
        }
    }
}
