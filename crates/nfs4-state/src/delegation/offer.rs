//! Granting a delegation: offer it, let the server make sure that it can keep the promise, grant.

use super::ReferringCall;
use super::delegation::{Delegation, Phase};
use crate::client::Client;
use crate::file::FileState;
use crate::opened_by::Users;
use crate::recovery::Holdings;
use crate::sync::{Arc, OnceLock, Ordering, Trigger};
use crate::{
    Admission, Caller, Claim, Host, LockKind, Modes, Reservation, Share, StateId, StateManager,
    Time,
};

/// Why no delegation is offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Withheld {
    /// Others use the file, or did a moment ago.
    Contention,
    /// The client cannot be called back, the server has enough delegations out, or it could not
    /// yet honour one across a restart.
    Resource,
}

/// A delegation that its client has not been told of. Dropping it takes it back.
///
/// From now on anything that conflicts withdraws it. So whatever the server checks while it holds
/// this, for example that the file still has its name, is still so if [`grant`](Self::grant)
/// succeeds.
#[must_use]
pub struct Offer<'a, H: Host> {
    manager: &'a StateManager<H>,
    client: &'a Client<H>,
    delegation: Arc<Delegation<H>>,
    /// Set for a reclaim.
    recalled_at: Option<Time>,
    granted: bool,
}

impl<H: Host> Offer<'_, H> {
    /// Grants the delegation, unless it has been withdrawn.
    ///
    /// A reclaimed one counts as recalled, since the file may have changed while the server was
    /// down: set `recall` in the result of its OPEN.
    pub fn grant(mut self, attachment: H::Delegation) -> Option<StateId> {
        self.delegation.attachment.get_or_init(|| attachment);
        let mut tables = self.client.tables.lock();
        let mut file = self.delegation.file.state.lock();
        let (_, phase @ Phase::Offered) = file.delegations.0.get_mut(&self.client.id)? else {
            return None;
        };
        *phase = match self.recalled_at {
            None => Phase::Granted,
            Some(_) => Phase::Recalled(Trigger::new()),
        };
        tables.insert_delegation(&self.delegation);
        self.granted = true;
        let stateid = self.delegation.stateid();
        if let Some(now) = self.recalled_at {
            self.manager.recalls.push((stateid, now));
        }
        Some(stateid)
    }
}

impl<H: Host> Drop for Offer<'_, H> {
    fn drop(&mut self) {
        if !self.granted {
            self.manager.unlist(&self.delegation);
        }
    }
}

impl<H: Host> StateManager<H> {
    /// Offers a delegation to an OPEN that is about to commit.
    ///
    /// # Errors
    /// The reason to give a client that asked for one.
    pub fn offer_delegation<'a>(
        &'a self,
        admission: &Admission<'a, H>,
        reservation: &Reservation<H>,
        kind: LockKind,
        handle: &H::Handle,
    ) -> Result<Offer<'a, H>, Withheld> {
        let caller = admission.owner.caller();
        let (client, file, now) = (caller.client(), reservation.file_state(), caller.now());
        let is_reclaim = admission.claim == Claim::Reclaim;
        if !is_reclaim {
            if admission.claim != Claim::New || self.recent_recalls.includes(file.key, now) {
                return Err(Withheld::Contention);
            }
            if self.config.max_delegations == 0
                || self.in_grace()
                || !self.can_recall_from(caller)
                || !self.can_afford_delegation(client)
            {
                return Err(Withheld::Resource);
            }
        }
        // Asking twice spares a contended file the client's lock and an allocation.
        let is_available = |state: &FileState<H>| {
            let is_locked = state.locks.as_ref().is_some_and(|locks| locks.is_in_use());
            is_uncontended(state, client, kind, is_reclaim) && (is_reclaim || !is_locked)
        };
        if !is_available(&file.state.lock()) {
            return Err(Withheld::Contention);
        }
        let holding = Holdings::delegations(kind);
        let check_reclaim = || self.check_reclaim(client, file.key, |it| it.contains(holding));
        if is_reclaim && check_reclaim().is_err() {
            return Err(Withheld::Contention);
        }
        // An OPEN does not wait for storage to get one. A later OPEN finds the kind on record.
        if self.start_declaring(client, holding, now).is_some() {
            return Err(Withheld::Resource);
        }
        let mut users = Users::default();
        reservation.user.into_iter().for_each(|it| users.add(it));
        users.keep(reservation.token.clone());
        let delegation = Arc::new(Delegation {
            client: client.id,
            serial: client.tables.lock().new_serial(),
            kind,
            file: file.clone(),
            handle: handle.clone(),
            users,
            granted_by: ReferringCall::of(caller),
            attachment: OnceLock::new(),
        });
        let mut state = file.state.lock();
        if !is_available(&state) || (is_reclaim && check_reclaim().is_err()) {
            return Err(Withheld::Contention);
        }
        self.delegation_count.fetch_add(1, Ordering::AcqRel);
        state.add_user();
        state
            .delegations
            .0
            .insert(client.id, (delegation.clone(), Phase::Offered));
        Ok(Offer {
            manager: self,
            client,
            delegation,
            recalled_at: is_reclaim.then_some(now),
            granted: false,
        })
    }

    fn can_recall_from(&self, caller: Caller<'_, H>) -> bool {
        let client = caller.client();
        let is_reachable = match caller {
            Caller::Session(slot) => {
                slot.session.can_call_back() || self.working_channel(client).is_some()
            }
            // An open that is never confirmed is taken back, and a delegation could not be.
            Caller::Turn(turn) => turn.is_confirmed() && self.working_channel(client).is_some(),
        };
        is_reachable
            && !client.is_slow_to_return.load(Ordering::Relaxed)
            && !client.has_revoked.load(Ordering::Acquire)
    }
}

fn is_uncontended<H: Host>(
    file: &FileState<H>,
    client: &Client<H>,
    kind: LockKind,
    is_reclaim: bool,
) -> bool {
    let shares_allow = match kind {
        LockKind::Write => file.shares.are_all_of(client.id) && file.delegations.is_empty(),
        // The client may have opened the file for writing while it held the delegation.
        LockKind::Read if is_reclaim => {
            let conflicting_clients = file
                .shares
                .conflicting_clients(Share::new(Modes::READ, Modes::WRITE));
            conflicting_clients.iter().all(|&it| it == client.id) && !file.delegations.has_writer()
        }
        LockKind::Read => {
            let unchanging = Share::new(Modes::NONE, Modes::WRITE);
            let reading = Share::new(Modes::READ, Modes::NONE);
            !file.shares.conflicts(unchanging, Share::default())
                && (file.shares.are_all_of(client.id)
                    || !file.shares.conflicts(reading, Share::default()))
                && !file.delegations.has_writer()
        }
    };
    // A reclaimed one is recalled at once, so it cannot miss a change that is under way.
    shares_allow
        && (is_reclaim || file.changes == 0)
        && !file.delegations.0.contains_key(&client.id)
}
