//! The table's lock stateids. Each is in the shard of its open.

use super::*;

impl<H: Host> StateidTable<H> {
    pub(crate) fn locks(&self) -> impl Iterator<Item = Arc<LockStateid<H>>> {
        self.visit(|it| Some(&it.stateids), |it| it.as_lock().cloned())
    }

    pub(crate) fn lock_by_serial(&self, serial: Serial) -> Option<Arc<LockStateid<H>>> {
        self.look_up(serial, |it| it.stateids.get(serial)?.as_lock().cloned())
    }

    pub(crate) fn find_lock(&self, open: Serial, owner: &OwnerName) -> Option<Arc<LockStateid<H>>> {
        self.look_up(open, |it| {
            it.locks.get(&(open, Some(owner.clone()))).cloned()
        })
    }

    /// A batch of an open's lock stateids, for the owners whose names come `after` the given one.
    pub(in crate::stateid) fn batch_of_locks(
        &self,
        open: Serial,
        after: Option<OwnerName>,
    ) -> Vec<Arc<LockStateid<H>>> {
        let bounds = (Excluded((open, after)), Excluded((open + 1, None)));
        let entries = self.lock(shard_of_serial(open));
        let locks = entries.locks.range(bounds).take(BATCH);
        locks.map(|(_, lock)| lock.clone()).collect()
    }

    pub(crate) fn locks_of_open(&self, open: Serial) -> impl Iterator<Item = Arc<LockStateid<H>>> {
        let batches = iter::successors(Some(self.batch_of_locks(open, None)), move |batch| {
            let after = batch.get(BATCH - 1)?.owner.name.clone();
            Some(self.batch_of_locks(open, Some(after)))
        });
        batches.flatten()
    }

    /// A serial number for a lock stateid, if `check_limit` passes the number of those.
    pub(crate) fn new_lock_serial(
        &self,
        open: Serial,
        check_limit: impl Fn(usize) -> Result<()>,
    ) -> Result<Serial> {
        self.check_total(Counted::LockStateids, check_limit)?;
        let shard = shard_of_serial(open);
        Ok(self.new_serial(shard, &mut self.lock(shard)))
    }

    pub(crate) fn insert_lock(&self, lock: &Arc<LockStateid<H>>) {
        let shard = shard_of_serial(lock.serial);
        let (mut entries, name) = (self.lock(shard), Some(lock.owner.name.clone()));
        self.count(shard, Counted::LockStateids, 1);
        entries.locks.insert((lock.open.serial, name), lock.clone());
        let entry = Entry::Lock(lock.clone());
        entries.stateids.insert(lock.serial, entry);
        (lock.owner_state.as_ref()).inspect(|it| it.add_lock(lock.serial));
    }

    /// Ends a valid lock stateid if `may_end` passes its file's ranges. The shard stays locked
    /// meanwhile, so a request that finds the stateid invalid finds it gone from the table too.
    pub(in crate::stateid) fn remove_lock_if(
        &self,
        lock: &Arc<LockStateid<H>>,
        locks: &LockManager<H>,
        may_end: impl FnOnce(&RangeTable) -> bool,
    ) -> bool {
        let shard = shard_of_serial(lock.serial);
        let mut entries = self.lock(shard);
        let has_ended = self.edit_locks(lock, locks, |editor| {
            let ends = may_end(editor.held()) && lock.invalidate();
            if ends {
                editor.remove_stateid(&lock.owner);
            }
            ends
        });
        if has_ended && entries.stateids.remove(lock.serial).is_some() {
            let name = Some(lock.owner.name.clone());
            entries.locks.remove(&(lock.open.serial, name));
            self.count(shard, Counted::LockStateids, -1);
            (lock.owner_state.as_ref()).inspect(|it| it.remove_lock(lock.serial));
        }
        has_ended
    }

    /// Runs `edit` under the mutex of the stateid's file, and counts the ranges that it adds or
    /// removes as this client's.
    pub(crate) fn edit_locks<T>(
        &self,
        lock: &LockStateid<H>,
        locks: &LockManager<H>,
        edit: impl FnOnce(&mut LockEditor<'_, H>) -> T,
    ) -> T {
        lock.open.file.edit_locks(locks, |editor| {
            let before = editor.held().len();
            let outcome = edit(editor);
            let added = editor.held().len().wrapping_sub(before).cast_signed();
            let shard = shard_of_serial(lock.serial);
            if added != 0 {
                self.count(shard, Counted::Ranges, added);
            }
            outcome
        })
    }

    /// How many ranges the client has locked. It can be wrong while they change.
    pub(crate) fn range_count(&self) -> usize {
        self.total(Counted::Ranges)
    }

    /// The files in which the client has locked a range, unless they are more than `most`. A lock
    /// that is granted meanwhile may be missed.
    pub(crate) fn locked_files(&self, most: usize) -> Option<Vec<FileKey>> {
        let mut files = BTreeSet::new();
        for shard in self.shards.iter() {
            let batch = |after| {
                let locks = &shard.entries.lock().locks;
                let batch = locks.range((after, Unbounded)).take(BATCH);
                Vec::from_iter(batch.map(|(_, lock)| lock.clone()))
            };
            let batches = iter::successors(Some(batch(Unbounded)), |before| {
                let last = before.get(BATCH - 1)?;
                Some(batch(Excluded((
                    last.open.serial,
                    Some(last.owner.name.clone()),
                ))))
            });
            for lock in batches.flatten().filter(|it| it.holds_ranges()) {
                files.insert(lock.open.file.key);
                if files.len() > most {
                    return None;
                }
            }
        }
        Some(files.into_iter().collect())
    }

    /// Fails unless `check_limit` passes the number of ranges that the client has locked.
    pub(crate) fn check_ranges(&self, check_limit: impl Fn(usize) -> Result<()>) -> Result<()> {
        self.check_total(Counted::Ranges, check_limit)
    }
}
