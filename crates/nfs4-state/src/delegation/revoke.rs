//! Taking delegations back: from clients that do not answer, and when there are too many.

use std::collections::HashSet;

use super::delegation::DelegationRef;
use crate::client::Client;
use crate::sync::Ordering;
use crate::{ClientId, Effect, FileKey, FileRef, Host, StateId, StateManager, Time};

/// A client that has kept a recalled delegation for this fraction of a lease has all recalled.
const SLOW_RETURN: u32 = 4;

/// The clients that have not returned what was recalled.
#[derive(Default)]
pub(crate) struct Overdue {
    /// Those that are slow to.
    pub(crate) slow: HashSet<ClientId>,
    /// Those whose revocation has to wait until they are off the record, lest they reclaim it after
    /// a restart.
    pub(crate) barred: HashSet<ClientId>,
}

impl<H: Host> StateManager<H> {
    /// Revokes what was recalled more than a lease ago.
    pub(crate) fn revoke_overdue(&self, now: Time) -> Overdue {
        let mut overdue = Overdue::default();
        for _ in 0..self.recalls.len() {
            let Some((stateid, mut recalled)) = self.recalls.pop() else {
                break;
            };
            let Some((client, delegation)) = self.outstanding(stateid) else {
                continue;
            };
            if self.expire(client.id, now) {
                continue;
            }
            if self.in_grace() || H::is_away(&FileRef(delegation.file.clone())) {
                // The client cannot put its locks on the server yet.
                recalled = now;
            }
            if recalled + self.config.lease / SLOW_RETURN < now {
                overdue.slow.insert(client.id);
            }
            if recalled + self.config.lease < now {
                if self.bar_from_record(&client) {
                    self.end_delegation(&client, &delegation, Some(now));
                    continue;
                }
                overdue.barred.insert(client.id);
            }
            self.recalls.push((stateid, recalled));
        }
        overdue
    }

    /// With all recalled at once, others wait one lease for a holder that does not answer, and not
    /// one for each file.
    pub(crate) fn recall_all_if(&self, client: &Client<H>, is_slow: bool, now: Time) {
        client.is_slow_to_return.store(is_slow, Ordering::Relaxed);
        if is_slow {
            self.recall_oldest(client, usize::MAX, now);
        }
    }

    /// The file's delegations that have been recalled, and neither returned nor revoked.
    pub fn recalled_delegations(&self, file: FileKey) -> Vec<DelegationRef<H>> {
        let Some(file) = self.files.get(file) else {
            return Vec::new();
        };
        let state = file.state.lock();
        let recalled = state
            .delegations
            .granted()
            .filter(|&(_, recalled)| recalled);
        recalled.map(|(it, _)| DelegationRef(it.clone())).collect()
    }

    /// Like [`revoke`](Self::revoke), once the holder is off the record or that has failed.
    /// Otherwise it could reclaim the delegation after a restart.
    pub async fn revoke_durably(&self, stateid: StateId, now: Time) -> Option<ClientId> {
        let (client, _) = self.outstanding(stateid)?;
        let _off_record = self.hold_off_record(&client).await;
        self.revoke(stateid, now)
    }

    /// Revokes a delegation at once, in the grace period too, for something outside the server
    /// that will not wait for a lease. Gives its holder, unless it had ended already.
    pub fn revoke(&self, stateid: StateId, now: Time) -> Option<ClientId> {
        let (client, delegation) = self.outstanding(stateid)?;
        self.bar_from_record(&client);
        self.end_delegation(&client, &delegation, Some(now))
            .then_some(client.id)
    }

    pub(crate) fn recall_oldest(&self, client: &Client<H>, count: usize, now: Time) {
        for delegation in client.delegations().take(count) {
            self.recall_from(&mut delegation.file.state.lock(), client.id, now);
        }
    }

    /// Asks for half of a client's delegations back, for a server that is short of what they cost it.
    pub fn recall_some(&self, client: ClientId, now: Time) {
        if let Some(client) = self.clients.get(&client) {
            self.shed_delegations(&client, now);
        }
    }

    pub(crate) fn shed_delegations(&self, client: &Client<H>, now: Time) {
        let held = client.tables.lock().delegation_count();
        let keep = held / 2;
        if !client.uses_sessions() {
            self.recall_oldest(client, held - keep, now);
        } else if held > 0 {
            self.effects.push(Effect::RecallAny {
                client: client.id,
                keep: keep as u32,
            });
        }
    }
}
