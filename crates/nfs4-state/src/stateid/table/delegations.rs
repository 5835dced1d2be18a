//! The table's delegations, and the stateids that have been revoked.

use super::*;

impl<H: Host> StateidTable<H> {
    /// The delegation of `file` that `stateid` names.
    pub(crate) fn delegation(&self, stateid: StateId, file: FileKey) -> Result<Arc<Delegation<H>>> {
        match self.get_in(stateid, file)? {
            State::Delegation(it) => it.check(stateid, self.uses_sessions).map(|_| it),
            _ => Err(Error::BadStateId),
        }
    }

    pub(crate) fn delegations(&self) -> impl Iterator<Item = Arc<Delegation<H>>> {
        self.visit(|it| &it.delegations, |it| Some(it))
    }

    pub(crate) fn delegation_count(&self) -> usize {
        self.lock().delegations.len()
    }

    pub(crate) fn new_delegation_serial(&self) -> Serial {
        self.lock().new_serial()
    }

    /// Grants an offered delegation and enters it, unless it has been withdrawn. With `recalled_at`,
    /// it counts as recalled from then.
    pub(crate) fn grant_delegation(
        &self,
        delegation: &Arc<Delegation<H>>,
        recalled_at: Option<Time>,
        recalls: &Recalls<H>,
    ) -> bool {
        let mut entries = self.lock();
        delegation.grant(recalled_at.is_some(), || {
            (entries.delegations).insert(delegation.serial, delegation.clone());
            entries.write_delegations += u32::from(delegation.kind == LockKind::Write);
            recalled_at.inspect(|&now| recalls.add_pending(delegation.stateid(), now));
        })
    }

    /// Says whether the delegation was still in the table.
    pub(crate) fn remove_delegation(
        &self,
        delegation: &Arc<Delegation<H>>,
        revoked_at: Option<Time>,
    ) -> bool {
        let mut entries = self.lock();
        let was_there = entries.delegations.remove(delegation.serial).is_some();
        if was_there {
            entries.write_delegations -= u32::from(delegation.kind == LockKind::Write);
            if let Some(now) = revoked_at {
                entries
                    .revoked_mut()
                    .delegations
                    .insert(delegation.serial, now);
            }
        }
        self.update_has_revoked(&entries);
        was_there
    }

    pub(super) fn update_has_revoked(&self, entries: &Entries<H>) {
        (self.has_revoked).store(!entries.revoked().delegations.is_empty(), Ordering::Release);
    }

    /// Whether the client has yet to acknowledge the revocation of a delegation.
    pub(crate) fn has_revoked(&self) -> bool {
        self.has_revoked.load(Ordering::Acquire)
    }

    pub(crate) fn acknowledge_revocation(&self, stateid: StateId) -> Result<()> {
        let mut entries = self.lock();
        entries
            .revoked_mut()
            .delegations
            .remove(&stateid.parse()?.1);
        self.update_has_revoked(&entries);
        Ok(())
    }

    /// For RENEW: whether a delegation has been revoked, or else how many the client holds. A
    /// revocation that has been reported for a lease is forgotten.
    pub(crate) fn check_delegations(&self, lease: Duration, now: Time) -> Result<usize> {
        let mut entries = self.lock();
        if entries.revoked().delegations.is_empty() {
            return Ok(entries.delegations.len());
        }
        entries
            .revoked_mut()
            .delegations
            .retain(|_, &mut at| now <= at + lease);
        Err(Error::CbPathDown)
    }

    pub(crate) fn has_admin_revoked(&self) -> bool {
        self.has_admin_revoked.load(Ordering::Acquire)
    }

    /// Whether the client has lost state that it must not reclaim, and may not know yet.
    pub(crate) fn forbids_reclaim(&self) -> bool {
        self.has_revoked()
            || (self.has_admin_revoked() && self.lock().revoked().by_admin.forbids_reclaim())
    }

    pub(crate) fn edit_admin_revoked(&self, edit: impl FnOnce(&mut AdminRevoked)) {
        let mut entries = self.lock();
        let revoked = &mut entries.revoked_mut().by_admin;
        edit(revoked);
        (self.has_admin_revoked).store(revoked.len() > 0, Ordering::Release);
    }

    /// Like [`edit_admin_revoked`](Self::edit_admin_revoked), but takes no lock if there are none.
    pub(crate) fn if_admin_revoked(&self, edit: impl FnOnce(&mut AdminRevoked)) {
        if self.has_admin_revoked() {
            self.edit_admin_revoked(edit);
        }
    }
}
