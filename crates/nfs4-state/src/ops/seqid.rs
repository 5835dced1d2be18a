//! The first step of each 4.0 operation that has a seqid. It does the work of SEQUENCE, for one owner.

use super::*;
use crate::seqid::{SeqidGuard, SeqidOutcome};
use crate::stateid::{Owner, OwnerKind, OwnerRequest, SeqidCheck};

impl<H: Host> StateManager<H> {
    /// Begins a 4.0 OPEN: waits for its owner's earlier requests, and renews the lease.
    ///
    /// An owner that is not confirmed starts afresh with any seqid, and loses its open, unless
    /// this retries the OPEN that made it.
    ///
    /// # Errors
    /// [`Error::StaleClientId`], [`Error::Expired`], [`Error::BadSeqId`] or [`Error::Resource`].
    pub async fn begin_open(
        &self,
        client: ClientId,
        owner: &[u8],
        seqid: impl Into<Seqid>,
        now: Time,
    ) -> Result<SeqidOutcome<H>> {
        let (seqid, stateid) = (seqid.into(), None);
        let request = OwnerRequest { seqid, stateid };
        let client = self.clients.pin_for_owner(client, owner, now)?;
        let (owner, is_restart) = loop {
            let found = self.find_or_add_owner(&client, OwnerKind::Open, owner, now)?;
            let owner = AsyncGuard::acquire(found).await;
            match owner.check_seqid(request, &client.name, now)? {
                SeqidCheck::OwnerRemoved => {}
                SeqidCheck::Replay(reply) => return Ok(SeqidOutcome::Replay(reply)),
                SeqidCheck::Next => break (owner, false),
                SeqidCheck::Restart => break (owner, true),
            }
        };
        if is_restart && let Some(open) = client.stateids.unconfirmed_open(&owner) {
            let open = AsyncGuard::acquire(open).await;
            client.stateids.remove_open(&open, OpenEnd::Discard);
        }
        Ok(SeqidOutcome::New(SeqidGuard {
            owner,
            request,
            is_restart,
            lock_owner: None,
            now,
            client,
        }))
    }

    /// Begins a 4.0 OPEN_CONFIRM, OPEN_DOWNGRADE, CLOSE, LOCK or LOCKU: waits for the earlier
    /// requests of the stateid's owner, and renews the lease. The operation checks the stateid.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::StaleStateId`], [`Error::Expired`] or [`Error::BadSeqId`].
    pub async fn begin_stateid(
        &self,
        stateid: StateId,
        seqid: impl Into<Seqid>,
        now: Time,
    ) -> Result<SeqidOutcome<H>> {
        let client = self.clients.pin_holder(stateid, now)?;
        let (_, serial) = stateid.parse()?;
        let (seqid, stateid) = (seqid.into(), Some(serial));
        let request = OwnerRequest { seqid, stateid };
        let Some(owner) = client.stateids.owner_of(serial) else {
            // Not ADMIN_REVOKED, which would use up a seqid of an owner that is no longer known.
            (client.stateids).if_admin_revoked(|all| all.report(serial, now));
            return Err(Error::BadStateId);
        };
        let owner = AsyncGuard::acquire(owner).await;
        match owner.check_seqid(request, &client.name, now)? {
            SeqidCheck::OwnerRemoved => Err(Error::BadStateId),
            SeqidCheck::Replay(reply) => Ok(SeqidOutcome::Replay(reply)),
            SeqidCheck::Next | SeqidCheck::Restart => Ok(SeqidOutcome::New(SeqidGuard {
                owner,
                request,
                is_restart: false,
                lock_owner: None,
                now,
                client,
            })),
        }
    }

    /// For a 4.0 LOCK with a new lock owner: adds that owner's seqid to the open owner's guard. An
    /// owner with no stateid starts with any seqid.
    ///
    /// # Errors
    /// [`Error::BadSeqId`], [`Error::BadStateId`], [`Error::StaleClientId`] or [`Error::Resource`].
    pub async fn join_lock_owner(
        &self,
        guard: &mut SeqidGuard<H>,
        owner: &LockOwner,
        seqid: u32,
    ) -> Result<()> {
        if owner.client != guard.client.id {
            self.clients.get_v40(owner.client)?;
            return Err(Error::BadStateId);
        }
        // Waiting for a second lock owner could deadlock.
        if guard.owner.kind == OwnerKind::Lock || guard.lock_owner.is_some() {
            return Err(Error::BadStateId);
        }
        loop {
            let found =
                self.find_or_add_owner(&guard.client, OwnerKind::Lock, &owner.name, guard.now)?;
            let owner = AsyncGuard::acquire(found).await;
            if owner.check_first_lock(seqid, guard.now)? {
                guard.lock_owner = Some((owner, seqid));
                return Ok(());
            }
        }
    }

    fn find_or_add_owner(
        &self,
        client: &Client<H>,
        kind: OwnerKind,
        name: &[u8],
        now: Time,
    ) -> Result<Arc<Owner<H>>> {
        let check_limit = |held| self.pressure.check_limit(held, self.config.limits.owners);
        (client.stateids).find_or_add_owner(kind, name, now, check_limit)
    }
}
