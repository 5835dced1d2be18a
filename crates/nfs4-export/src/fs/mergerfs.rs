//! mergerfs, which pools several directories, its branches.

use crate::sys::{self, FileType, MAX_XATTR_BYTES, Timestamp, proc_path};
use rustix::fs::{self, AtFlags, Statx, StatxFlags};
use std::os::fd::BorrowedFd;

/// The path of the first branch that holds `file`, or `None` on any other file system.
pub(super) fn first_branch(file: BorrowedFd<'_>) -> Option<Vec<u8>> {
    read(file, "user.mergerfs.basepath")
}

/// A directory shows the times of one branch, though its entries come from all. This gives it the
/// latest ctime of any.
pub(super) fn with_latest_ctime(file: BorrowedFd<'_>, mut status: Statx) -> Statx {
    if sys::file_type(&status) == FileType::Directory {
        let paths = read(file, "user.mergerfs.allpaths").unwrap_or_default();
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let times = paths
            .split(|&byte| byte == 0)
            .filter_map(|path| fs::statx(fs::CWD, path, flags, StatxFlags::CTIME).ok())
            .map(|branch| branch.stx_ctime);
        let latest = times.max_by_key(|&time| Timestamp::of(time));
        status.stx_ctime = latest.unwrap_or(status.stx_ctime);
    }
    status
}

/// `file` may be only `O_PATH`.
fn read(file: BorrowedFd<'_>, key: &str) -> Option<Vec<u8>> {
    let mut value = Vec::with_capacity(MAX_XATTR_BYTES);
    let path = proc_path(file);
    fs::getxattr(path, key, rustix::buffer::spare_capacity(&mut value)).ok()?;
    Some(value)
}
