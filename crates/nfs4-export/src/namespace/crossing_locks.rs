//! A lookup or a listing that comes to a mount or an export waits for it on a worker of the file
//! system around it. Only one call at a time may do so, so that a mount that hangs does not take
//! all those workers.

use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// After one call has taken this long, the others fail at once.
const HANG_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum CrossingTarget {
    Export(u64),
    /// The mount and inode of an entry that is a mount, or may trigger one.
    Entry(u64, u64),
    FileSystem(u64),
}

/// Has a lock only for the targets that a call is crossing into now.
#[derive(Default)]
pub(super) struct CrossingLocks(dashmap::DashMap<CrossingTarget, Arc<CrossingLock>>);

struct CrossingLock {
    held: Mutex<()>,
    taken_at: Mutex<Instant>,
}

impl CrossingLocks {
    /// Fails with `Unavailable` while an earlier call hangs.
    pub(super) fn run<T>(
        &self,
        target: CrossingTarget,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        crate::threads::debug_assert_may_wait();
        let new = || {
            Arc::new(CrossingLock {
                held: Mutex::new(()),
                taken_at: Mutex::new(Instant::now()),
            })
        };
        let lock = Arc::clone(&self.0.entry(target).or_insert_with(new));
        let outcome = lock.run(call);
        drop(lock);
        (self.0).remove_if(&target, |_, it| Arc::strong_count(it) == 1);
        outcome
    }
}

impl CrossingLock {
    fn run<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let deadline = || *self.taken_at.lock() + HANG_TIMEOUT;
        loop {
            let until = deadline();
            if let Some(_held) = self.held.try_lock_until(until) {
                *self.taken_at.lock() = Instant::now();
                return call();
            }
            if deadline() == until {
                return Err(Error::Unavailable);
            }
        }
    }
}
