//! The ways in which locks and their stateids end: LOCKU, RELEASE_LOCKOWNER, FREE_STATEID, CLOSE.

use super::{BATCH, Lock, LockOwner, Range};
use crate::client::Client;
use crate::open_state::Open;
use crate::owner::OwnerKind;
use crate::sync::{Arc, AsyncGuard, Ordering};
use crate::{Caller, Error, FileKey, Host, Result, StateId, StateManager, Time};

impl<H: Host> StateManager<H> {
    /// LOCKU. Bytes that the owner does not hold are no error.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], [`Error::Resource`] for a hole in a range, or
    /// [`Error::Delay`] if it takes a thread that [may wait](Host::may_wait).
    pub fn unlock<'a>(
        &self,
        caller: impl Into<Caller<'a, H>>,
        stateid: StateId,
        file: FileKey,
        range: Range,
    ) -> Result<StateId> {
        let caller = caller.into();
        let lock = Lock::of(caller, stateid, file)?;
        let client = caller.client();
        let mut is_first_batch = true;
        loop {
            let unlocked = self.with_locks(&lock.open.file, |locks| {
                if std::mem::take(&mut is_first_batch) {
                    lock.check(stateid, client.uses_sessions())?;
                    if let Err(full) = self.check_limit_for_range(client)
                        && locks.table.held.would_split(&lock.owner, range)
                    {
                        return Err(full);
                    }
                    if locks.is_long(&lock.owner, range) && !H::may_wait() {
                        return Err(Error::Delay);
                    }
                } else if !lock.is_valid() {
                    return Err(Error::BadStateId);
                }
                let is_done = locks.counting(client, |locks| locks.release(&lock.owner, range));
                Ok(is_done.then(|| lock.advance()))
            })?;
            if let Some(stateid) = unlocked {
                return Ok(stateid);
            }
        }
    }

    /// RELEASE_LOCKOWNER. An owner that is not known is no error.
    ///
    /// # Errors
    /// [`Error::LocksHeld`], [`Error::StaleClientId`], [`Error::Expired`], or [`Error::Delay`] if it
    /// takes a thread that [may wait](Host::may_wait).
    pub async fn release_lock_owner(&self, owner: &LockOwner, now: Time) -> Result<()> {
        let client = self.pin_client(owner.client, now)?;
        client.review_admin_revoked(|all| all.forget_locks_of_owner(&owner.name));
        let found = client
            .tables
            .lock()
            .find_owner(OwnerKind::Lock, &owner.name);
        let Some(record) = found else { return Ok(()) };
        // With its turn, the owner can take no lock.
        let record = AsyncGuard::acquire(record).await;
        let serials = {
            let state = record.state.lock();
            if state.locks.len() > BATCH && !H::may_wait() {
                return Err(Error::Delay);
            }
            Vec::from_iter(state.locks.iter().copied())
        };
        let find = |serial| client.tables.lock().lock_stateid(serial);
        let locks: Vec<_> = serials.into_iter().filter_map(find).collect();
        if locks.iter().any(|lock| lock.range_count() > 0) {
            return Err(Error::LocksHeld);
        }
        locks
            .iter()
            .try_for_each(|lock| self.free_lock(&client, lock))?;
        record.forget_if_unused(&client);
        Ok(())
    }

    /// Ends a lock stateid whose owner holds nothing.
    pub(crate) fn free_lock(&self, client: &Client<H>, lock: &Arc<Lock<H>>) -> Result<()> {
        let mut tables = client.tables.lock();
        self.with_locks(&lock.open.file, |locks| {
            if lock.is_valid() && locks.table.count_of(&lock.owner) > 0 {
                return Err(Error::LocksHeld);
            }
            if lock.invalidate() {
                locks.remove_stateid(&lock.owner);
            }
            Ok(())
        })?;
        tables.remove_lock(lock);
        Ok(())
    }

    /// Ends a lock stateid with all its locks, and says whether it was still there.
    pub(crate) fn revoke_lock(&self, client: &Client<H>, lock: &Arc<Lock<H>>) -> bool {
        self.release_all_but_last_batch(client, lock);
        // Held, so that whoever finds the stateid invalid finds it gone from the tables too.
        let mut tables = client.tables.lock();
        let is_revoked = self.with_locks(&lock.open.file, |locks| {
            let is_revoked = lock.invalidate();
            if is_revoked {
                locks.counting(client, |locks| locks.remove_stateid(&lock.owner));
            }
            is_revoked
        });
        if is_revoked {
            tables.remove_lock(lock);
        }
        is_revoked
    }

    /// Comes before the end of a stateid, which must not take long. Others use the file in between.
    fn release_all_but_last_batch(&self, client: &Client<H>, lock: &Lock<H>) {
        while self.with_locks(&lock.open.file, |locks| {
            lock.is_valid() && locks.counting(client, |locks| locks.release_early(&lock.owner))
        }) {}
    }

    /// Whether [`release_locks`](Self::release_locks) would wait, or work for long.
    pub(crate) fn is_long_to_release(&self, client: &Client<H>, open: &Open<H>) -> bool {
        if !open.has_locked.load(Ordering::Relaxed) {
            return false;
        }
        let stateids = client.tables.lock().locks_of_open(open.serial, None);
        stateids.len() == BATCH
            || self.with_locks(&open.file, |locks| {
                let counts = stateids.iter().map(|it| locks.table.count_of(&it.owner));
                let ranges: usize = counts.sum();
                ranges > BATCH || (!stateids.is_empty() && locks.is_mirror_slow())
            })
    }

    /// Ends all locking through an open. The caller holds its gate, or has retired its client.
    pub(crate) fn release_locks(&self, client: &Client<H>, open: &Open<H>) {
        if !open.has_locked.load(Ordering::Relaxed) {
            return;
        }
        self.with_locks(&open.file, |locks| {
            locks.stop_waiting(client.id, open.serial)
        });
        for lock in client.locks_of_open(open.serial) {
            self.revoke_lock(client, &lock);
        }
        // A request that was under way may have taken a place since.
        self.with_locks(&open.file, |locks| {
            locks.stop_waiting(client.id, open.serial)
        });
    }
}
