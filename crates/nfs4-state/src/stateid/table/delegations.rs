//! The table's delegations, and the stateids that have been revoked.

use super::*;

/// One for all shards: a grant writes the server's count of delegations anyway.
#[derive(Default)]
pub(super) struct DelegationCounts {
    /// By [`LockKind`]. Changed under the mutex of the delegation's shard, as are the others.
    files: [AtomicUsize; 2],
    /// Apart, since they cannot be reclaimed, and so keep no kind on record.
    directories: AtomicUsize,
    grants: AtomicU64,
}

impl DelegationCounts {
    /// The delegations of regular files.
    fn of(&self, kind: LockKind) -> usize {
        self.files[kind as usize].load(Ordering::Acquire)
    }

    pub(super) fn grants(&self) -> u64 {
        self.grants.load(Ordering::Acquire)
    }

    fn count_of<H: Host>(&self, delegation: &Delegation<H>) -> &AtomicUsize {
        match delegation.is_directory {
            true => &self.directories,
            false => &self.files[delegation.kind as usize],
        }
    }

    /// Gives the number of earlier grants.
    fn add<H: Host>(&self, delegation: &Delegation<H>) -> u64 {
        self.count_of(delegation).fetch_add(1, Ordering::AcqRel);
        self.grants.fetch_add(1, Ordering::AcqRel)
    }

    fn remove<H: Host>(&self, delegation: &Delegation<H>) {
        self.count_of(delegation).fetch_sub(1, Ordering::AcqRel);
    }
}

impl<H: Host> StateidTable<H> {
    /// The delegation of `file` that `stateid` names.
    pub(crate) fn delegation(&self, stateid: StateId, file: FileKey) -> Result<Arc<Delegation<H>>> {
        match self.get_in(stateid, file)? {
            State::Delegation(it) => it.check(stateid, self.uses_sessions).map(|_| it),
            _ => Err(Error::BadStateId),
        }
    }

    /// Oldest first.
    pub(crate) fn delegations(&self) -> impl Iterator<Item = Arc<Delegation<H>>> {
        let mut all = Vec::from_iter(self.visit(|it| Some(&it.delegations), |it| Some(it.clone())));
        all.sort_by_key(|&(place, _)| place);
        all.into_iter().map(|(_, delegation)| delegation)
    }

    pub(crate) fn delegation_count(&self) -> usize {
        let counts = &self.written.delegations;
        let directories = counts.directories.load(Ordering::Acquire);
        counts.of(LockKind::Read) + counts.of(LockKind::Write) + directories
    }

    pub(crate) fn file_delegation_count(&self, kind: LockKind) -> usize {
        self.written.delegations.of(kind)
    }

    /// The regular files with a delegation of this kind.
    pub(crate) fn delegated_files(&self, kind: LockKind) -> Vec<FileKey> {
        let describe = |(_, it): &(u64, Arc<Delegation<H>>)| {
            (!it.is_directory).then_some((it.kind, it.file.key))
        };
        let all = self.visit(|it| Some(&it.delegations), describe);
        all.filter(|it| it.0 == kind).map(|it| it.1).collect()
    }

    pub(crate) fn new_delegation_serial(&self) -> Serial {
        let shard = self.shard_for_delegation();
        self.new_serial(shard, &mut self.lock(shard))
    }

    /// Grants an offered delegation and enters it, unless it has been withdrawn. With `recalled_at`,
    /// it counts as recalled from then.
    pub(crate) fn grant_delegation(
        &self,
        delegation: &Arc<Delegation<H>>,
        recalled_at: Option<Time>,
        recalls: &Recalls<H>,
    ) -> bool {
        let mut entries = self.lock(shard_of_serial(delegation.serial));
        delegation.grant(recalled_at.is_some(), || {
            let place = self.written.delegations.add(delegation);
            (entries.delegations).insert(delegation.serial, (place, delegation.clone()));
            recalled_at.inspect(|&now| recalls.add_pending(delegation.stateid(), now));
        })
    }

    /// Says whether the delegation was still in the table.
    pub(crate) fn remove_delegation(
        &self,
        delegation: &Arc<Delegation<H>>,
        revoked_at: Option<Time>,
    ) -> bool {
        let mut entries = self.lock(shard_of_serial(delegation.serial));
        let was_there = entries.delegations.remove(delegation.serial).is_some();
        if was_there {
            if let Some(now) = revoked_at {
                self.edit_revoked_delegations(|all| all.insert(delegation.serial, now));
            }
            self.written.delegations.remove(delegation);
        }
        was_there
    }

    pub(super) fn edit_revoked_delegations<T>(
        &self,
        edit: impl FnOnce(&mut BTreeMap<Serial, Time>) -> T,
    ) -> T {
        let mut revoked = self.written.revoked.lock();
        let delegations = &mut revoked.get_or_insert_default().delegations;
        let outcome = edit(delegations);
        (self.has_revoked).store(!delegations.is_empty(), Ordering::Release);
        outcome
    }

    /// Takes no lock if nothing is revoked.
    #[inline]
    pub(super) fn is_revoked(&self, test: impl FnOnce(&Revoked) -> bool) -> bool {
        (self.has_revoked() || self.has_admin_revoked())
            && self.written.revoked.lock().as_deref().is_some_and(test)
    }

    /// Whether the client has yet to acknowledge the revocation of a delegation.
    pub(crate) fn has_revoked(&self) -> bool {
        self.has_revoked.load(Ordering::Acquire)
    }

    pub(crate) fn acknowledge_revocation(&self, stateid: StateId) -> Result<()> {
        let (_, serial) = stateid.parse()?;
        if self.has_revoked() {
            self.edit_revoked_delegations(|all| all.remove(&serial));
        }
        Ok(())
    }

    /// For RENEW: whether a delegation has been revoked, or else how many the client holds. A
    /// revocation that has been reported for a lease is forgotten.
    pub(crate) fn check_delegations(&self, lease: Duration, now: Time) -> Result<usize> {
        // A delegation is entered as revoked before it leaves the count.
        let held = self.delegation_count();
        let mut revoked = self.written.revoked.lock();
        let Some(revoked) = revoked.as_mut().filter(|it| !it.delegations.is_empty()) else {
            return Ok(held);
        };
        revoked.delegations.retain(|_, &mut at| now <= at + lease);
        Err(Error::CbPathDown)
    }

    pub(crate) fn has_admin_revoked(&self) -> bool {
        self.has_admin_revoked.load(Ordering::Acquire)
    }

    /// Whether the client has lost state that it must not reclaim, and may not know yet.
    pub(crate) fn forbids_reclaim(&self) -> bool {
        self.has_revoked() || self.is_revoked(|it| it.by_admin.forbids_reclaim())
    }

    pub(crate) fn edit_admin_revoked(&self, edit: impl FnOnce(&mut AdminRevoked)) {
        let mut revoked = self.written.revoked.lock();
        let revoked = &mut revoked.get_or_insert_default().by_admin;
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
