//! The table's 4.0 open owners and lock owners. An owner's name decides its shard.

use super::*;

fn counted(kind: OwnerKind) -> Counted {
    match kind {
        OwnerKind::Open => Counted::OpenOwners,
        OwnerKind::Lock => Counted::LockOwners,
    }
}

impl<H: Host> StateidTable<H> {
    /// The owner's shard, and its key there.
    fn locate_owner<'a>(&self, kind: OwnerKind, name: &'a [u8]) -> (usize, OwnerKey<'a>) {
        let hash = self.hasher.hash_one(name) as u32;
        (
            shard_of_owner(&self.hasher, name),
            OwnerKey { kind, name, hash },
        )
    }

    pub(crate) fn find_owner(&self, kind: OwnerKind, name: &[u8]) -> Option<Arc<Owner<H>>> {
        let (shard, key) = self.locate_owner(kind, name);
        let entries = self.shards.get(shard)?.entries.lock();
        entries.owners.as_ref()?.find(key)
    }

    /// A new owner is added if `check_limit` passes the number of owners of its kind.
    pub(crate) fn find_or_add_owner(
        &self,
        kind: OwnerKind,
        name: &[u8],
        now: Time,
        check_limit: impl Fn(usize) -> Result<()>,
    ) -> Result<Arc<Owner<H>>> {
        let (shard, key) = self.locate_owner(kind, name);
        let mut entries = self.lock(shard);
        let owners = entries.owners.get_or_insert_default();
        if let Some(owner) = owners.find(key) {
            return Ok(owner);
        }
        self.count_within_limit(shard, counted(kind), check_limit)?;
        Ok(owners.add(key, now))
    }

    pub(crate) fn owner_of(&self, serial: Serial) -> Option<Arc<Owner<H>>> {
        self.look_up(serial, |entries| match entries.stateids.get(serial)? {
            Entry::Open(open) => open.owner.clone(),
            Entry::Lock(lock) => lock.owner_state.clone(),
            Entry::Closed(owner) => Some(owner.clone()),
        })
    }

    pub(crate) fn unconfirmed_open(&self, owner: &Owner<H>) -> Option<Arc<Open<H>>> {
        self.open_by_serial(owner.unconfirmed_open()?)
    }

    pub(crate) fn remove_owner_if_unused(&self, owner: &AsyncGuard<Owner<H>>) {
        let (shard, key) = self.locate_owner(owner.kind, &owner.name);
        let (mut entries, mut last_close) = (self.lock(shard), None);
        owner.remove_if_unused(|closed| {
            (entries.owners.iter_mut()).for_each(|it| it.remove(key, owner.serial));
            self.count(shard, counted(owner.kind), -1);
            last_close = closed;
        });
        drop(entries);
        last_close.inspect(|&serial| self.forget_closed(serial));
    }

    /// Removes the owners that have had no confirmed open and no request for a lease.
    pub(crate) fn remove_idle_owners(&self, lease: Duration, now: Time) {
        let owners = self.visit(|it| Some(it.owners.as_ref()?.all()), |it| Some(it.clone()));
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
