//! The table's 4.0 open owners and lock owners.

use super::*;

impl<H: Host> StateidTable<H> {
    pub(crate) fn find_owner(&self, kind: OwnerKind, name: &[u8]) -> Option<Arc<Owner<H>>> {
        self.lock().owners.find(kind, name)
    }

    /// A new owner is added if `check_limit` passes the number of owners of its kind.
    pub(crate) fn find_or_add_owner(
        &self,
        kind: OwnerKind,
        name: &[u8],
        now: Time,
        check_limit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Arc<Owner<H>>> {
        let owners = &mut self.lock().owners;
        match owners.find(kind, name) {
            Some(owner) => Ok(owner),
            None => check_limit(owners.count(kind)).map(|()| owners.add(kind, name, now)),
        }
    }

    pub(crate) fn owner_of(&self, serial: Serial) -> Option<Arc<Owner<H>>> {
        match self.lock().stateids.get(serial)? {
            Entry::Open(open) => open.owner.clone(),
            Entry::Lock(lock) => lock.owner_state.clone(),
            Entry::Closed(owner) => Some(owner.clone()),
        }
    }

    pub(crate) fn unconfirmed_open(&self, owner: &Owner<H>) -> Option<Arc<Open<H>>> {
        let serial = owner.unconfirmed_open()?;
        self.lock().open(serial).cloned()
    }

    pub(crate) fn remove_owner_if_unused(&self, owner: &AsyncGuard<Owner<H>>) {
        let mut entries = self.lock();
        owner.remove_if_unused(|closed| {
            entries.owners.remove(owner);
            closed.and_then(|serial| entries.stateids.remove(serial));
        });
    }

    /// Removes the owners that have had no confirmed open and no request for a lease.
    pub(crate) fn remove_idle_owners(&self, lease: Duration, now: Time) {
        let owners = self.visit(|it| it.owners.all(), |it| Some(it));
        for owner in owners.filter_map(AsyncGuard::try_acquire) {
            if owner.last_used() + lease < now {
                let unconfirmed = self.unconfirmed_open(&owner);
                if let Some(open) = unconfirmed.and_then(AsyncGuard::try_acquire) {
                    self.remove_open(&open, OpenEnd::Discard);
                }
                self.remove_owner_if_unused(&owner);
            }
        }
    }
}
