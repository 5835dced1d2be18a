//! Ending lock stateids with their ranges, for FREE_STATEID, RELEASE_LOCKOWNER, CLOSE and revocation.

use super::{LockStateid, Open, StateidTable};
use crate::lock::{BATCH, LockEditor, LockManager, RangeTable};
use crate::sync::Arc;
use crate::types::{Error, Host, Result};

impl<H: Host> StateidTable<H> {
    /// Ends a lock stateid whose owner holds no range.
    pub(crate) fn free_lock(
        &self,
        lock: &Arc<LockStateid<H>>,
        locks: &LockManager<H>,
    ) -> Result<()> {
        let is_unused = |held: &RangeTable| held.count_of(&lock.owner) == 0;
        let is_freed = self.remove_lock_if(lock, locks, is_unused) || !lock.is_valid();
        is_freed.then_some(()).ok_or(Error::LocksHeld)
    }

    /// Ends a lock stateid with all its ranges, and says whether it was still valid.
    pub(crate) fn end_lock(&self, lock: &Arc<LockStateid<H>>, locks: &LockManager<H>) -> bool {
        // All but the last batch go first, so that other requests can use the file in between.
        while self.edit_locks(lock, locks, |it| {
            lock.is_valid() && it.release_early(&lock.owner)
        }) {}
        self.remove_lock_if(lock, locks, |_| true)
    }

    /// Whether [`end_locks_of`](Self::end_locks_of) would wait, or work for long.
    pub(crate) fn is_long_to_end_locks(&self, open: &Open<H>, locks: &LockManager<H>) -> bool {
        if !open.has_locked() {
            return false;
        }
        let stateids = self.batch_of_locks(open.serial, None);
        stateids.len() == BATCH
            || open.file.edit_locks(locks, |editor| {
                let counts = stateids.iter().map(|it| editor.held().count_of(&it.owner));
                counts.sum::<usize>() > BATCH || (!stateids.is_empty() && editor.is_mirror_slow())
            })
    }

    /// Ends all locking through an open. The caller holds the open's async mutex, or has retired
    /// the client.
    pub(crate) fn end_locks_of(&self, open: &Open<H>, locks: &LockManager<H>) {
        if !open.has_locked() {
            return;
        }
        let stop_waiting = |it: &mut LockEditor<'_, H>| it.stop_waiting(self.client, open.serial);
        open.file.edit_locks(locks, stop_waiting);
        for lock in self.locks_of_open(open.serial) {
            self.end_lock(&lock, locks);
        }
        // A LOCK that was in progress may have joined the queue since.
        open.file.edit_locks(locks, stop_waiting);
    }
}
