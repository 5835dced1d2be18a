//! Granting a delegation in two steps, so that the server can check in between that it can keep
//! the promise.

use super::{Arc, Client, Delegation, Delegations, File};
use crate::client::Scope;
use crate::types::{Claim, HeldState, Holdings, Host, LockKind, Result, Serial, StateId, Time};

/// Why no delegation is offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Withheld {
    /// Other clients use the file, or did a moment ago. Or too many recent delegations of the
    /// client, or in the directory, have met conflicts.
    Contention,
    /// The client cannot be called back, the server has enough delegations out, or it could not
    /// yet honour one across a restart.
    Resource,
}

/// A delegation that its client has not been told of. Dropping it takes it back.
///
/// From now on any conflicting request withdraws the offer. So a fact that the server checks while
/// it holds this, for example that the file still has its name, is still true if
/// [`grant`](Self::grant) succeeds.
#[must_use]
pub struct Offer<'a, H: Host> {
    delegations: &'a Delegations<H>,
    client: &'a Client<H>,
    delegation: Arc<Delegation<H>>,
    /// Set for a reclaim.
    recalled_at: Option<Time>,
    is_granted: bool,
}

impl<H: Host> Offer<'_, H> {
    /// Grants the delegation, unless it has been withdrawn.
    ///
    /// A reclaimed delegation counts as recalled, since the file may have changed while the server
    /// was down: set `recall` in the result of its OPEN.
    pub fn grant(mut self, attachment: H::Delegation) -> Option<StateId> {
        self.delegation.attachment.get_or_init(|| attachment);
        let (stateids, recalls) = (&self.client.stateids, &self.delegations.recalls);
        self.is_granted = stateids.grant_delegation(&self.delegation, self.recalled_at, recalls);
        if self.is_granted && self.recalled_at.is_some() {
            let Delegation { file, kind, .. } = &*self.delegation;
            let (recovery, held) = (&self.delegations.recovery, HeldState::Delegation(*kind));
            recovery.note_held(&self.client.reclaim, file.key, None, held);
        }
        self.is_granted.then(|| self.delegation.stateid())
    }
}

impl<H: Host> Drop for Offer<'_, H> {
    fn drop(&mut self) {
        if !self.is_granted {
            self.delegations.remove_from_file(&self.delegation);
        }
    }
}

impl<H: Host> Delegations<H> {
    pub(crate) fn can_afford(&self, client: &Client<H>) -> bool {
        self.budget.allows(|| client.stateids.delegation_count())
    }

    /// Offers a delegation of `file`, if its state allows one. `make` builds it from its serial.
    pub(crate) fn offer<'a>(
        &'a self,
        client: &'a Client<H>,
        file: &File<H>,
        kind: LockKind,
        claim: Claim,
        now: Time,
        make: impl FnOnce(Serial) -> Delegation<H>,
    ) -> Result<Offer<'a, H>, Withheld> {
        let (is_reclaim, holding) = (claim == Claim::Reclaim, Holdings::delegations(kind));
        let held = HeldState::Delegation(kind);
        let check_reclaim = || (self.recovery).check_reclaim(&client.reclaim, file.key, held);
        let is_claim_valid = || !is_reclaim || check_reclaim().is_ok();
        // Both are checked again below. This spares a contended file the client's lock and an
        // allocation.
        if !file.allows_delegation(client.id, kind, is_reclaim) || !is_claim_valid() {
            return Err(Withheld::Contention);
        }
        // An OPEN does not wait for storage to get a delegation. A later OPEN finds the kind on record.
        if (client.start_recording_kind(holding, Scope::From(file.key), now)).is_some() {
            return Err(Withheld::Resource);
        }
        let delegation = make(client.stateids.new_delegation_serial());
        self.enter_offer(client, delegation, is_reclaim, now, is_claim_valid)
    }

    /// Enters an offer in its file, if the file allows it and it `is_valid` under the file's mutex.
    pub(crate) fn enter_offer<'a>(
        &'a self,
        client: &'a Client<H>,
        delegation: Delegation<H>,
        is_reclaim: bool,
        now: Time,
        is_valid: impl FnOnce() -> bool,
    ) -> Result<Offer<'a, H>, Withheld> {
        if !is_reclaim && !self.recalls.backoff.admit(&delegation, now) {
            return Err(Withheld::Contention);
        }
        let delegation = Arc::new(delegation);
        let count_if_valid = || is_valid().then(|| self.budget.add()).is_some();
        if !delegation.offer(is_reclaim, count_if_valid) {
            return Err(Withheld::Contention);
        }
        Ok(Offer {
            delegations: self,
            client,
            delegation,
            recalled_at: is_reclaim.then_some(now),
            is_granted: false,
        })
    }
}
