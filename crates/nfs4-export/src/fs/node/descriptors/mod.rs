//! The descriptor through which a file is read, written, locked and leased.
//!
//! A file has one, because a kernel lease counts every other open as a conflict, the server's own
//! too. It is read-only until something needs to write, and is then replaced under the `opening`
//! lock (`opener.rs`).

mod opener;

pub(crate) use opener::Opener;

use super::OpenAccess;
use super::lock_mirror::LockMirror;
use super::shared_slot::SharedSlot;
use crate::fs::Descriptor;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// They are opened with the server's rights and shared, so each caller must be checked.
pub(crate) struct Descriptors {
    /// Lasts as long as the node. It is `O_PATH`, except that a new file's starts as `current` too.
    base: Arc<Descriptor>,
    current: SharedSlot<Descriptor>,
    /// For another user's file that a server without privileges may write but not read.
    write_only: SharedSlot<Descriptor>,
    opening: Mutex<()>,
    /// Whether a read-only `current` must report the writeback errors of an earlier writer.
    has_retired_writer: AtomicBool,
    mirror: LockMirror,
    /// Whether there has been I/O since the last sweep.
    was_used: AtomicBool,
    /// Whether a sweep has handed the descriptors to the closing pool.
    is_claimed: AtomicBool,
}

impl Descriptors {
    pub(crate) fn new(base: Arc<Descriptor>) -> Self {
        Self {
            current: SharedSlot::new(base.can_write.then(|| Arc::clone(&base))),
            base,
            write_only: SharedSlot::new(None),
            opening: Mutex::new(()),
            has_retired_writer: AtomicBool::new(false),
            mirror: LockMirror::default(),
            was_used: AtomicBool::new(true),
            is_claimed: AtomicBool::new(false),
        }
    }

    /// The descriptor, if it is open and can read, and for `Write` can write as well.
    pub(crate) fn cached(&self, access: OpenAccess) -> Option<Arc<Descriptor>> {
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
        let current = self.current.get();
        current.filter(|it| it.can_write || access != OpenAccess::Write)
    }

    /// Whether any descriptor is open that `access` does not need.
    pub(crate) fn exceed(&self, access: OpenAccess) -> bool {
        let is_unneeded = |it: Arc<Descriptor>| access == OpenAccess::None || it.can_write;
        access != OpenAccess::Write
            && (self.current.get().is_some_and(is_unneeded) || self.write_only.get().is_some())
    }

    /// Whether `base` is still the descriptor that made the file.
    pub(crate) fn is_base_open(&self) -> bool {
        let current = self.current.get();
        current.is_some_and(|it| Arc::ptr_eq(&it, &self.base))
    }

    /// Succeeds for one sweep at a time, if there has been no I/O since the sweep before.
    pub(crate) fn claim_if_idle(&self) -> bool {
        !self.was_used.swap(false, Relaxed) && !self.is_claimed.swap(true, Relaxed)
    }

    pub(crate) fn end_claim(&self) {
        self.is_claimed.store(false, Relaxed);
    }

    /// Like `exceed`, this does not count as a use of the descriptors.
    pub(crate) fn count(&self) -> usize {
        let is_own = |it: Arc<Descriptor>| !Arc::ptr_eq(&it, &self.base);
        let others = [&self.current, &self.write_only].into_iter();
        1 + others.filter(|it| it.get().is_some_and(is_own)).count()
    }

    pub(crate) fn cached_writer(&self) -> Option<Arc<Descriptor>> {
        let write_only = self.write_only.get();
        write_only.or_else(|| self.cached(OpenAccess::Write))
    }

    pub(crate) fn base(&self) -> &Descriptor {
        &self.base
    }

    pub(crate) fn mirror(&self) -> &LockMirror {
        &self.mirror
    }
}
