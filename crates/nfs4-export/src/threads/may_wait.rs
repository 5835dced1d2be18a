//! Which threads may wait for a disk.

use parking_lot::{Mutex, MutexGuard};
use std::cell::Cell;

thread_local! {
    static NEVER_WAITS: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as one that all file systems and clients depend on, such as a network thread.
pub fn never_wait_on_this_thread() {
    NEVER_WAITS.set(true);
}

/// Runs `work` as if on a thread that must never wait.
pub fn without_waiting(work: impl FnOnce()) {
    with_never_waits(true, work);
}

/// Allows a call that can wait in general, and is known not to this time.
pub(crate) fn known_not_to_wait<T>(call: impl FnOnce() -> T) -> T {
    with_never_waits(false, call)
}

fn with_never_waits<T>(value: bool, call: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            NEVER_WAITS.set(self.0);
        }
    }
    let _restore = Restore(NEVER_WAITS.replace(value));
    call()
}

pub(crate) fn this_thread_may_wait() -> bool {
    !NEVER_WAITS.get()
}

/// Call it before a system call or a lock that can wait for a disk.
#[track_caller]
pub(crate) fn debug_assert_may_wait() {
    debug_assert!(this_thread_may_wait(), "this thread must never wait");
}

/// Proof that the caller runs on a thread that may wait for a disk. A request gets one by moving to
/// a worker, and can keep it, because it never moves back. Debug builds check each use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MayWait(());

impl MayWait {
    /// For the code that owns a thread that may wait. `clippy.toml` keeps other code from calling it.
    #[track_caller]
    pub fn here() -> Self {
        debug_assert_may_wait();
        Self(())
    }

    #[track_caller]
    pub(crate) fn check(self) {
        debug_assert_may_wait();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Fail with [`crate::Error::WouldBlock`] instead, before having any effect.
    Never,
    Allowed(MayWait),
}

impl Wait {
    /// For code that is reached only through a call that took a [`MayWait`], or on this crate's threads.
    #[track_caller]
    pub(crate) fn allowed() -> Self {
        debug_assert_may_wait();
        Self::Allowed(MayWait(()))
    }

    /// Takes a lock that can be held for long, or with `Never` only tries it.
    pub(crate) fn lock<T>(self, mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        match self {
            Self::Never => mutex.try_lock(),
            Self::Allowed(_) => Some(mutex.lock()),
        }
    }
}

impl From<MayWait> for Wait {
    #[track_caller]
    fn from(may_wait: MayWait) -> Self {
        may_wait.check();
        Self::Allowed(may_wait)
    }
}
