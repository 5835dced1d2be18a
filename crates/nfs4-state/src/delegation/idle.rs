//! Recalling the delegations that are not in use, before anyone has to wait for them.

use std::time::Duration;

use super::{Arc, Client, Delegations, Host, LockKind, Time};
use crate::sync::Ordering::Relaxed;

const IDLE_FOR_WRITING: Duration = Duration::from_secs(30);
/// Longer, since the server cannot see a client read its cache.
const IDLE_FOR_READING: Duration = Duration::from_secs(60);
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
/// For each client and review, so that a recall for a conflict does not queue for long.
const MAX_RECALLS: usize = 512;

impl<H: Host> Delegations<H> {
    pub(crate) fn recall_idle(&self, clients: &[Arc<Client<H>>], now: Time) {
        if !self.budget.is_in_use() || now.as_millis() < self.next_idle_review.load(Relaxed) {
            return;
        }
        (self.next_idle_review).store((now + REVIEW_INTERVAL).as_millis(), Relaxed);
        for client in clients.iter().filter(|it| !it.lease.has_lapsed(now)) {
            // Time counts only until the client was last heard. A recall that finds it asleep would
            // cost it all the state that it could keep as a courtesy client.
            let heard = client.lease.renewed();
            let idle = client.stateids.delegations().filter(|it| {
                let limit = match it.kind {
                    LockKind::Write => IDLE_FOR_WRITING,
                    LockKind::Read => IDLE_FOR_READING,
                };
                it.last_use.age_at(heard) >= limit
            });
            let recalled = idle.filter(|it| it.recall_if_closed(&self.recalls, now));
            recalled.take(MAX_RECALLS).for_each(drop);
        }
    }
}
