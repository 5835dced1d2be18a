//! Taking delegations back: from clients that do not answer a recall, and when there are too many.

use std::collections::HashSet;
use std::time::Duration;

use super::{Arc, Client, ClientId, Delegations, Host, Outstanding, StateId, Time};
use crate::effect::{Effect, Notice};
use crate::limits::MemoryPressure;
use crate::types::Access;

/// A client that keeps a recalled delegation for a quarter of a lease has all of them recalled.
const SLOW_RETURN: u32 = 4;
const LATE_RETURN: Duration = Duration::from_secs(1);

/// The clients that have not returned a recalled delegation.
#[derive(Default)]
pub(crate) struct Overdue {
    /// These have kept one for a second.
    pub(crate) late: HashSet<ClientId>,
    /// These have kept one for a quarter of a lease.
    pub(crate) slow: HashSet<ClientId>,
    /// These lose one as soon as they are off the record. Until then they could reclaim it after a
    /// restart.
    pub(crate) revoking: HashSet<ClientId>,
}

impl<H: Host> Delegations<H> {
    /// Revokes a delegation at once, in the grace period too, for a local program that will not
    /// wait for a lease. Gives its holder, unless it had ended already.
    pub fn revoke(&self, stateid: StateId, now: Time) -> Option<ClientId> {
        let Outstanding { holder, delegation } = self.outstanding(stateid)?;
        holder.prepare_revocation();
        (self.end(&holder, &delegation, Some(now))).then_some(holder.id)
    }

    /// Like [`revoke`](Self::revoke), but first waits until the holder is off the record, or that
    /// has failed. Otherwise the holder could reclaim the delegation after a restart.
    pub async fn revoke_durably(&self, stateid: StateId, now: Time) -> Option<ClientId> {
        let Outstanding { holder, .. } = self.outstanding(stateid)?;
        let _off_record = holder.hold_off_record().await;
        self.revoke(stateid, now)
    }

    /// Asks a client to return half of its delegations.
    pub fn recall_some(&self, client: ClientId, now: Time) {
        (self.clients.get(client)).inspect(|it| self.recall_half(it, now));
    }

    fn recall_half(&self, client: &Client<H>, now: Time) {
        let held = client.stateids.delegation_count();
        if !client.uses_sessions() {
            self.recall_oldest(client, held - held / 2, now);
        } else if held > 0 {
            let (client, keep) = (client.id, (held / 2) as u32);
            self.effects.push(Effect::RecallAny { client, keep });
        }
    }

    fn recall_oldest(&self, client: &Client<H>, count: usize, now: Time) {
        for delegation in client.stateids.delegations().take(count) {
            delegation.recall(&self.recalls, now);
        }
    }

    /// Revokes the delegations that were recalled more than a lease ago, unless `expire` ends their
    /// holder.
    pub(crate) fn revoke_overdue(&self, now: Time, expire: impl Fn(ClientId) -> bool) -> Overdue {
        let mut overdue = Overdue::default();
        for (stateid, mut recalled) in self.recalls.take_pending() {
            let outstanding = self.outstanding(stateid).filter(|it| !expire(it.holder.id));
            let Some(Outstanding { holder, delegation }) = outstanding else {
                continue;
            };
            if recalled + LATE_RETURN < now {
                overdue.late.insert(holder.id);
            }
            let (file, status) = (&delegation.file, Some(&holder.reclaim));
            let waits_for_grace = !delegation.is_directory
                && self.recovery.holds_up(status, file.key, Access::ANY_LOCK);
            if waits_for_grace || H::is_away(&file.attachment) {
                // The client cannot put its locks on the server yet.
                recalled = now;
            }
            if recalled + self.lease / SLOW_RETURN < now {
                overdue.slow.insert(holder.id);
            }
            if recalled + self.lease < now {
                if holder.prepare_revocation() {
                    self.end(&holder, &delegation, Some(now));
                    continue;
                }
                overdue.revoking.insert(holder.id);
            }
            self.recalls.add_pending(stateid, recalled);
        }
        overdue
    }

    /// With all its delegations recalled at once, a holder that does not answer costs other clients
    /// one lease, and not one for each file.
    pub(crate) fn recall_all_if_slow(&self, client: &Client<H>, overdue: &Overdue, now: Time) {
        let is_slow = overdue.slow.contains(&client.id);
        client.set_slow_to_return(is_slow);
        if is_slow {
            self.recall_oldest(client, usize::MAX, now);
        }
    }

    pub(crate) fn recall_excess(&self, client: &Client<H>, pressure: &MemoryPressure, now: Time) {
        if pressure.is_on() || (self.budget).is_exceeded_by(|| client.stateids.delegation_count()) {
            self.recall_half(client, now);
        }
    }

    /// Reports a refusal since the last tick, and refills the reserve from the largest holder.
    pub(crate) fn review_budget(&self, clients: &[Arc<Client<H>>], now: Time) {
        let counts = (clients.iter()).map(|it| (it, it.stateids.delegation_count()));
        if let Some(excess) = self.budget.review(counts) {
            if excess.must_report {
                let notice = Notice::TooManyDelegations(excess.client.id, excess.held);
                self.effects.push(Effect::Notice(notice));
            }
            self.recall_oldest(excess.client, excess.to_recall, now);
        }
    }
}
