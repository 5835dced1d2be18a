//! The delegation that comes with an OPEN.

use super::*;
use crate::delegation::{Offer, Withheld};
use crate::file::{Delegation, LastUse};
use crate::sync::OnceLock;

impl<H: Host> StateManager<H> {
    /// With [`early_grace`](Config::early_grace) a delegation is offered only if its client's record
    /// lists it, and no offer waits for that. Call this before [`admit_open`](Self::admit_open) if
    /// the OPEN may get one: the record then lists it sooner, and a first record lists it at once.
    pub fn expect_delegation<'a>(&self, requester: impl Into<Requester<'a, H>>) {
        let requester = requester.into();
        let Some(client) = requester.client() else {
            return;
        };
        let kinds = match client.uses_sessions() {
            true => Holdings::DELEGATIONS,
            false => Holdings::READ_DELEGATIONS,
        };
        if !client.is_recorded_anywhere(kinds)
            && self.config.max_delegations > 0
            && self.can_call_back(requester, client)
        {
            client.start_recording_anywhere(kinds, requester.now());
        }
    }

    /// For an OPEN that asks for a delegation, and so may wait for it: waits until the client's
    /// record lists one of this file. Drop the future to stop waiting.
    pub async fn record_delegation(
        &self,
        pending: &PendingOpen<'_, H>,
        reservation: &Reservation<H>,
        kind: LockKind,
    ) {
        let (requester, client, file) = (pending.requester, pending.client, &reservation.open.file);
        if pending.claim == Claim::New
            && (self.check_file_delegation(requester, client, file.key, kind)).is_ok()
            && file.allows_delegation(client.id, kind, false)
        {
            let (kind, scope) = (Holdings::delegations(kind), Scope::Only(file.key));
            // After a failure there is just no offer.
            let _ = client.record_kind(kind, scope, requester.now()).await;
        }
    }

    /// Offers a delegation to an OPEN that is about to commit.
    ///
    /// # Errors
    /// The reason to give a client that asked for one.
    pub fn offer_delegation<'a>(
        &'a self,
        pending: &PendingOpen<'a, H>,
        reservation: &Reservation<H>,
        kind: LockKind,
        handle: &H::Handle,
    ) -> Result<Offer<'a, H>, Withheld> {
        self.offer_delegation_in(None, pending, reservation, kind, handle)
    }

    /// Like [`offer_delegation`](Self::offer_delegation), with the directory in which the OPEN named
    /// the file. A directory whose files keep being recalled gets no offers for a while.
    ///
    /// # Errors
    /// Why there is no offer.
    pub fn offer_delegation_in<'a>(
        &'a self,
        directory: Option<FileKey>,
        pending: &PendingOpen<'a, H>,
        reservation: &Reservation<H>,
        kind: LockKind,
        handle: &H::Handle,
    ) -> Result<Offer<'a, H>, Withheld> {
        let (client, claim, now) = (pending.client, pending.claim, pending.requester.now());
        let (delegations, file) = (&self.delegations, &reservation.open.file);
        match claim {
            Claim::New => self.check_file_delegation(pending.requester, client, file.key, kind)?,
            Claim::Reclaim => {}
            Claim::Delegated(_) => return Err(Withheld::Contention),
        }
        delegations.offer(client, file, kind, claim, now, |serial| {
            let mut users = Users::default();
            reservation.add_user_to(&mut users, reservation.token.clone());
            // Once it has the delegation back, Linux reclaims its other users' opens under that.
            if let (Claim::Reclaim, Some(by)) = (claim, reservation.user) {
                for it in self.recovery.users(&client.reclaim, file.key, None) {
                    users.add(
                        OpenedBy {
                            user: it.user,
                            ..by
                        },
                        it.access(),
                    );
                }
            }

            Delegation {
                client: client.id,
                serial,
                kind,
                is_directory: false,
                file: file.clone(),
                handle: handle.clone(),
                directory,
                last_use: LastUse::new(now),
                users,
                granted_by: pending.requester.slot().map(Slot::result),
                attachment: OnceLock::new(),
            }
        })
    }

    fn check_file_delegation(
        &self,
        requester: Requester<'_, H>,
        client: &Client<H>,
        file: FileKey,
        kind: LockKind,
    ) -> Result<(), Withheld> {
        self.check_new_delegation(requester, client, file)?;
        match (self.recovery).holds_up(Some(&client.reclaim), file, Access::delegation(kind)) {
            true => Err(Withheld::Resource),
            false => Ok(()),
        }
    }

    /// The conditions for any delegation that is not reclaimed, besides the state of its file.
    pub(in crate::ops) fn check_new_delegation(
        &self,
        requester: Requester<'_, H>,
        client: &Client<H>,
        file: FileKey,
    ) -> Result<(), Withheld> {
        if (self.delegations.recalls).had_recent_conflict(file, requester.now()) {
            return Err(Withheld::Contention);
        }
        if self.config.max_delegations == 0
            || (self.in_grace() && !self.recovery.serves_early(&client.reclaim))
            || !self.can_recall_from(requester, client)
            || self.pressure.is_on()
            || !self.delegations.can_afford(client)
        {
            return Err(Withheld::Resource);
        }
        Ok(())
    }

    fn can_call_back(&self, requester: Requester<'_, H>, client: &Client<H>) -> bool {
        let is_up = |slot: &Slot<H>| H::health(slot.channel()) == ChannelHealth::Up;
        requester.slot().is_some_and(is_up) || self.sessions.can_call_back(client)
    }

    fn can_recall_from(&self, requester: Requester<'_, H>, client: &Client<H>) -> bool {
        // An open that is never confirmed is taken back, and a delegation could not be.
        (requester.seqid_guard()).is_none_or(|it| it.owner.is_confirmed())
            && self.can_call_back(requester, client)
            && client.answers_recalls()
    }
}
