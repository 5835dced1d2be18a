//! The work that depends on time alone.

use super::{Effect, Host, StateManager, Time};
use crate::client::Client;
use crate::stateid::AdminRevoked;

/// A client's owners are visited this many times in a lease, not at every tick.
const SWEEPS_PER_LEASE: u32 = 4;

impl<H: Host> StateManager<H> {
    /// Ends leases, recalls, offers of locks and the grace period when their time has come, recalls
    /// idle delegations, forgets idle owners, and unbinds closed connections.
    ///
    /// Call it about once a second, from one thread, off the request path: it visits every client,
    /// and drops the attachments of the files that it frees.
    pub fn tick(&self, now: Time) {
        self.advance_grace_for(usize::MAX, now);
        self.recovery.tick();
        self.sessions.adjust_slot_target(&self.pressure);
        let overdue = (self.delegations).revoke_overdue(now, |it| self.expire(it, now));
        let clients = self.clients.values();
        for notice in self.clients.take_notices(&clients) {
            self.effects.push(Effect::Notice(notice));
        }
        self.delegations.review_budget(&clients, now);
        self.delegations.recall_idle(&clients, now);
        for client in clients {
            client.set_late_to_return(overdue.late.contains(&client.id));
            self.delegations.recall_all_if_slow(&client, &overdue, now);
            if client.lease.is_pinned() {
                // A client with a slow request is not silent: its lease runs from about the end.
                client.lease.renew(now);
            }
            self.sweep(&client, now);
            if client.lease.has_lapsed(now) {
                self.review_lapsed(&client, now);
            } else if client.is_confirmed() {
                client.set_courtesy(false);
                client.review_record(overdue.revoking.contains(&client.id), now);
            }
        }
        for file in (self.locks.take_contended_files()).filter_map(|it| self.files.get(it)) {
            file.edit_locks(&self.locks, |it| it.review_queue(now));
        }
        self.sessions.unbind_closed_connections();
    }

    fn sweep(&self, client: &Client<H>, now: Time) {
        let (lease, stateids) = (self.config.lease, &client.stateids);
        if client.lease.has_lapsed(now) {
            stateids.if_admin_revoked(AdminRevoked::forget_reports);
        } else {
            let mut next = Some(0);
            while let Some(from) = next.take() {
                let renewed = client.lease.renewed();
                stateids.if_admin_revoked(|all| next = all.forget_ignored(from, lease, renewed));
            }
        }
        if stateids.begin_sweep(lease / SWEEPS_PER_LEASE, now) {
            stateids.remove_idle_owners(lease, now);
            self.clients.forget_pin_shards(client);
            self.delegations.recall_excess(client, &self.pressure, now);
        }
    }
}
