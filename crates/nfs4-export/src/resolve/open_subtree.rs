//! A subtree that is in use, and when it was last found at its path.

use super::Subtree;
use crate::fs::{DeferredDrop, Node};
use crate::sys::monotonic_micros;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// For how many microseconds a subtree that was found at its path is taken to be there. A check for
/// each request would add three system calls to a GETATTR's one.
pub(crate) const CHECK_INTERVAL: u64 = 1000;

/// After how many microseconds without a use a subtree is closed.
const IDLE_TIME: u64 = 1_000_000;

/// Added for each open subtree, since requests that are spread over many come to each less often.
const IDLE_TIME_PER_SUBTREE: u64 = 500;

/// For how many microseconds a check of the directory above replaces a mount's own check. A mount point
/// can still be renamed from another mount namespace.
const OWN_CHECK_INTERVAL: u64 = 1_000_000;

#[derive(derive_more::Deref)]
pub(crate) struct OpenSubtree {
    #[deref(forward)]
    subtree: DeferredDrop<Subtree>,
    pub(crate) root_node: Node,
    checked_at: AtomicU64,
    /// When its own path was last checked, and in which generation of the mount table.
    found_at: AtomicU64,
    found_in: AtomicU64,
    /// Whether an administrator waits for it to be closed.
    is_released: AtomicBool,
}

impl OpenSubtree {
    pub(crate) fn new(subtree: Subtree, root_node: Node) -> Arc<Self> {
        subtree.fs.note_mount(subtree.mount_id);
        Arc::new(Self {
            subtree: DeferredDrop::new(subtree),
            root_node,
            checked_at: AtomicU64::new(monotonic_micros()),
            found_at: AtomicU64::new(0),
            found_in: AtomicU64::new(0),
            is_released: AtomicBool::new(false),
        })
    }

    pub(crate) fn into_subtree(self) -> DeferredDrop<Subtree> {
        self.subtree
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.unchecked_for() < CHECK_INTERVAL
    }

    pub(crate) fn is_idle(&self, open_subtrees: usize) -> bool {
        self.unchecked_for() > IDLE_TIME + IDLE_TIME_PER_SUBTREE * open_subtrees as u64
            && self.may_be_closed()
    }

    pub(crate) fn may_be_closed(&self) -> bool {
        // A search that lost its progress between two tries would never end.
        self.search.try_lock().is_some_and(|it| !it.is_awaited())
    }

    pub(crate) fn note_released(&self) {
        self.is_released.store(true, Relaxed);
    }

    pub(super) fn is_released(&self) -> bool {
        self.is_released.load(Relaxed)
    }

    pub(crate) fn last_use(&self) -> u64 {
        self.checked_at.load(Relaxed)
    }

    pub(crate) fn note_check(&self) {
        self.checked_at.store(monotonic_micros(), Relaxed);
    }

    pub(crate) fn note_own_check(&self, generation: u64) {
        self.note_check();
        self.found_at.store(self.last_use(), Relaxed);
        self.found_in.store(generation, Relaxed);
    }

    /// Counts a check of the directory above as the subtree's own, if nothing has been mounted or
    /// unmounted since.
    pub(crate) fn accept_parents_check(&self, at: u64, generation: u64) -> bool {
        let is_accepted = self.found_in.load(Relaxed) == generation
            && at < self.found_at.load(Relaxed) + OWN_CHECK_INTERVAL;
        if is_accepted {
            self.checked_at.fetch_max(at, Relaxed);
        }
        is_accepted
    }

    fn unchecked_for(&self) -> u64 {
        monotonic_micros().saturating_sub(self.last_use())
    }
}
