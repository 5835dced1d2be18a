//! Where a path leads now.

use crate::sys::{self, DeviceNumber};
use crate::threads::Wait;
use rustix::fs::{self, AtFlags, CWD, OFlags, ResolveFlags, Statx, StatxFlags};
use std::path::Path;

/// A mount, a device and an inode. While a file is held open, no other file has its location.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct InodeLocation {
    pub(crate) mount: u64,
    pub(crate) device: DeviceNumber,
    pub(crate) inode: u64,
}

impl InodeLocation {
    pub(crate) fn of(status: &Statx) -> Self {
        Self {
            mount: status.stx_mnt_id,
            device: sys::device(status),
            inode: status.stx_ino,
        }
    }

    /// With `Wait::Never`, gives `None` also if the kernel's caches do not have the answer.
    pub(crate) fn at(path: &Path, wait: Wait) -> Option<Self> {
        status_at(path, wait).as_ref().map(Self::of)
    }
}

/// Triggers no automount at the path's end, and asks no FUSE daemon or server for attributes.
pub(crate) fn status_at(path: &Path, wait: Wait) -> Option<Statx> {
    let flags = AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
    if wait != Wait::Never {
        return fs::statx(CWD, path, flags, wanted).ok();
    }
    let how = OFlags::PATH | OFlags::CLOEXEC;
    let file = sys::open_at(CWD, path, how, ResolveFlags::CACHED).ok()?;
    fs::statx(file, c"", flags | AtFlags::EMPTY_PATH, wanted).ok()
}
