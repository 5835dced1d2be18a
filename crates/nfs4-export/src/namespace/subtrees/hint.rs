//! Where a subtree was last seen, as the name index stores it.

use crate::fs::{Mounts, status_at};
use crate::sys;
use crate::threads::Wait;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The name index stores the paths with a NUL between them.
pub(super) struct SubtreeHint {
    pub(super) path: PathBuf,
    /// The mount points on the way from the export's root, outermost first.
    mount_points: Vec<PathBuf>,
}

impl SubtreeHint {
    pub(super) fn new(path: PathBuf, export: &Path) -> Self {
        let is_mount_point = |step: &&Path| {
            status_at(step, Wait::allowed()).is_some_and(|it| sys::is_mount_root(&it))
        };
        let inside = path.ancestors().take_while(|&step| step != export);
        let mut mount_points: Vec<_> = inside.filter(is_mount_point).map(PathBuf::from).collect();
        mount_points.reverse();
        Self { path, mount_points }
    }

    pub(super) fn encode(&self) -> PathBuf {
        let paths = std::iter::once(&self.path).chain(&self.mount_points);
        let paths: Vec<_> = paths.map(|path| path.as_os_str().as_bytes()).collect();
        OsStr::from_bytes(&paths.join(&0)).into()
    }

    pub(super) fn decode(stored: &Path) -> Self {
        let parts = stored.as_os_str().as_bytes().split(|&byte| byte == 0);
        let mut paths = parts.map(|part| PathBuf::from(OsStr::from_bytes(part)));
        Self {
            path: paths.next().unwrap_or_default(),
            mount_points: paths.collect(),
        }
    }

    /// Whether a disk on the way is unmounted. A removed mount point, such as a destroyed snapshot's,
    /// awaits none.
    pub(super) fn awaits_disk(&self, mounts: &Mounts) -> bool {
        let vacant = self.mount_points.iter().find(|it| !mounts.has_disk_at(it));
        vacant.is_some_and(|point| status_at(point, Wait::allowed()).is_some())
    }
}
