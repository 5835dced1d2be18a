//! Leases, and the periodic work that ends them.

use std::collections::HashSet;

use crate::client::Client;
use crate::sync::Ordering;
use crate::{ClientId, Error, Host, Result, StateManager, Time};

/// A client's owners are visited this many times in a lease, not at every tick.
const SWEEPS_PER_LEASE: u32 = 4;

impl<H: Host> StateManager<H> {
    /// RENEW.
    ///
    /// # Errors
    /// [`Error::StaleClientId`] or [`Error::Expired`]. With [`Error::CbPathDown`] the lease is
    /// renewed all the same, and the client should return its delegations.
    pub fn renew(&self, client: ClientId, now: Time) -> Result<()> {
        let client = self.pin_client(client, now)?;
        let mut tables = client.tables.lock();
        let (has_delegations, has_revoked) = (tables.has_delegations(), tables.has_revoked());
        // After a lease of such answers, the client has had its notice.
        tables.forget_revoked_if(|revoked| revoked + self.config.lease < now);
        drop(tables);
        if has_revoked || (has_delegations && self.working_channel(&client).is_none()) {
            return Err(Error::CbPathDown);
        }
        Ok(())
    }

    /// Does all that depends on time alone: it ends leases, recalls, offers of locks and the grace
    /// period, forgets idle owners, and unbinds closed connections.
    ///
    /// Call it about once a second, from one thread, off the request path: it visits every client,
    /// and drops the attachments of the files that it frees.
    pub fn tick(&self, now: Time) {
        self.review_grace(now);
        self.pressure.adjust_slot_target();
        let overdue = self.revoke_overdue(now);
        let clients = self.clients.values();
        self.review_shares(&clients, now);
        for client in clients {
            self.recall_all_if(&client, overdue.slow.contains(&client.id), now);
            if client.is_pinned() {
                // A slow request is no silence: the lease runs from about when it ends.
                client.renew(now);
            }
            self.sweep(&client, now);
            if client.lapsed(self.config.lease, now) {
                self.review_lapsed(&client, now);
            } else if client.is_confirmed() {
                client.by_courtesy.store(false, Ordering::Relaxed);
                self.review_record(&client, overdue.barred.contains(&client.id), now);
            }
        }
        self.review_lock_queues(now);
        self.unbind_closed_connections();
    }

    fn sweep(&self, client: &Client<H>, now: Time) {
        let lease = self.config.lease;
        client.sweep_admin_revoked(lease, now);
        let mut tables = client.tables.lock();
        client
            .has_revoked
            .store(tables.has_revoked(), Ordering::Release);
        if now < tables.next_sweep {
            return;
        }
        tables.next_sweep = now + self.config.lease / SWEEPS_PER_LEASE;
        tables.shrink();
        drop(tables);
        for owner in client.owners() {
            owner.reap_if_idle(client, self.config.lease, now);
        }
        if self.has_too_many_delegations(client) {
            self.shed_delegations(client, now);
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
