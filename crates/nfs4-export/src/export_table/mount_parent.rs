//! One check of the path for all the exports that are mounted side by side.
//!
//! A mount point cannot be renamed or removed. So while nothing is mounted or unmounted, such an
//! export is at its path if the directory above is at its own.

use crate::fs::{InodeLocation, MountTable};
use crate::resolve::CHECK_INTERVAL;
use crate::sys::monotonic_micros;
use crate::threads::Wait;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

pub(crate) struct MountParent {
    path: PathBuf,
    location: InodeLocation,
    checked_at: AtomicU64,
}

impl MountParent {
    pub(crate) fn new(path: PathBuf, location: InodeLocation) -> Self {
        Self {
            path,
            location,
            checked_at: AtomicU64::new(0),
        }
    }

    /// A recent time at which `mounts` was polled and the directory was at its path.
    pub(crate) fn check(&self, mounts: &MountTable, wait: Wait) -> Option<u64> {
        let (checked_at, now) = (self.checked_at.load(SeqCst), monotonic_micros());
        if now.saturating_sub(checked_at) < CHECK_INTERVAL {
            return Some(checked_at);
        }
        mounts.poll();
        (InodeLocation::at(&self.path, wait)? == self.location).then(|| {
            self.checked_at.store(now, SeqCst);
            now
        })
    }
}
