//! One check of the path for all the exports that are mounted side by side.
//!
//! A mount point cannot be renamed or removed. So while nothing is mounted or unmounted, such an
//! export is at its path if the directory above is at its own.

use super::Export;
use crate::fs::{InodeLocation, MountTable};
use crate::threads::Wait;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub(crate) struct MountParent {
    path: PathBuf,
    location: InodeLocation,
    checked_at: AtomicU64,
}

impl MountParent {
    /// A recent time at which `mounts` was polled and the directory was at its path.
    pub(crate) fn check(&self, mounts: &MountTable, wait: Wait) -> Option<u64> {
        let (checked_at, now) = (self.checked_at.load(SeqCst), crate::sys::monotonic_micros());
        if now.saturating_sub(checked_at) < crate::resolve::CHECK_INTERVAL {
            return Some(checked_at);
        }
        mounts.poll();
        (InodeLocation::at(&self.path, wait)? == self.location).then(|| {
            self.checked_at.store(now, SeqCst);
            now
        })
    }
}

/// Gives the exports that are mounted in one directory the same `MountParent`.
pub(super) fn share_parents(exports: &mut [Export]) {
    let mut siblings = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    for export in exports {
        if let (Some(root), line) = (export.root(), &export.source.spec)
            && (root.mount_point == root.path && line.path == root.path)
            && line.mount_point.as_ref().is_none_or(|it| *it == root.path)
            && let (Some(path), Some(&location)) = (root.path.parent(), root.locations.get(1))
        {
            let parent = (path.to_owned(), location);
            siblings.entry(parent).or_default().push(export);
        }
    }
    for ((path, location), exports) in siblings.into_iter().filter(|it| it.1.len() > 1) {
        let parent = Arc::new(MountParent {
            path,
            location,
            checked_at: AtomicU64::new(0),
        });
        for export in exports {
            export.parent = Some(Arc::clone(&parent));
        }
    }
}
