//! The name by which a lookup opened a file. The descriptor keeps that name in the kernel's cache.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct OpenedName {
    /// A hash of the directory and the name. Zero if the file was opened in another way.
    id: AtomicU64,
    /// The state of the directory in which the name was last found to lead to the file.
    confirmed_in: AtomicU64,
}

impl OpenedName {
    pub(crate) fn set(&self, id: u64) {
        self.id.store(id, Relaxed);
    }

    pub(crate) fn is(&self, id: u64) -> bool {
        self.id.load(Relaxed) == id
    }

    pub(crate) fn confirm(&self, stamp: u64) {
        self.confirmed_in.store(stamp, Relaxed);
    }

    pub(crate) fn was_confirmed_in(&self, stamp: u64) -> bool {
        self.confirmed_in.load(Relaxed) == stamp
    }
}
