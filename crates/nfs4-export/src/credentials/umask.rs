//! The umask of a thread that creates files for callers.

use rustix::fs::Mode;
use rustix::process::umask;
use std::marker::PhantomData;

/// Lets this thread create files with exactly the mode that it asks for. Returns whether the thread has
/// a umask of its own.
pub(crate) fn clear_umask() -> bool {
    thread_local!(static IS_OWN: bool = {
        // Where a sandbox forbids a umask of the thread's own, the whole process's is cleared.
        let is_own = nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS).is_ok();
        umask(Mode::empty());
        is_own
    });
    IS_OWN.with(|&is_own| is_own)
}

/// A caller's umask, which this thread has until it is dropped.
pub(crate) struct CallersUmask {
    this_thread: PhantomData<*const ()>,
}

impl CallersUmask {
    /// A thread that this one has started may still share its umask, and create a file of the server's
    /// own meanwhile. So the owner's bits are never masked.
    pub(crate) fn is_possible(mask: Mode) -> bool {
        clear_umask() && !mask.intersects(Mode::RWXU)
    }

    /// `mask` must be [possible](Self::is_possible).
    pub(crate) fn set(mask: Mode) -> Self {
        umask(mask);
        Self {
            this_thread: PhantomData,
        }
    }
}

impl Drop for CallersUmask {
    fn drop(&mut self) {
        umask(Mode::empty());
    }
}
