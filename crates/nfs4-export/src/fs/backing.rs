//! Where a stacked file system keeps its files, and so whose limits and times it has. mergerfs pools
//! several directories, which it calls branches.

use super::Node;
use crate::sys::{self, FileType, FsType, MAX_XATTR_BYTES, MountInfo, Timestamp, proc_path};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, Mode, OFlags, Statx, StatxFlags};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

/// The upper layer of an overlay, a branch of mergerfs, or the source of a daemon such as bindfs.
pub(super) fn directory_of(node: &Node, fs_type: FsType) -> Option<OwnedFd> {
    let file = node.fs().directory();
    if fs_type == FsType::Fuse
        && let Some(branch) = first_branch(file)
    {
        return open(&branch);
    }
    // The file system's own directory can be on a mount that has left the mount table.
    let mount = MountInfo::of(&sys::status_of(node.fd()).ok()?).ok()?;
    let path = match fs_type {
        FsType::Overlay => mount.upper_layer?,
        _ => mount.source,
    };
    // The path may have been meant for another mount namespace.
    let directory = open(path.as_os_str().as_bytes())?;
    let (stacked, backing) = (fs::fstatvfs(file).ok()?, fs::fstatvfs(&directory).ok()?);
    (stacked.f_blocks == backing.f_blocks).then_some(directory)
}

fn open(path: &[u8]) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = || fs::open(path, flags, Mode::empty()).ok();
    path.starts_with(b"/").then(open)?
}

/// The path of the first mergerfs branch that holds `file`, or `None` on any other file system.
pub(super) fn first_branch(file: BorrowedFd<'_>) -> Option<Vec<u8>> {
    read_xattr(file, "user.mergerfs.basepath")
}

/// A mergerfs directory shows the times of one branch, though its entries come from all. This gives
/// it the latest ctime of any.
pub(super) fn with_latest_ctime(file: BorrowedFd<'_>, mut status: Statx) -> Statx {
    if sys::file_type(&status) == FileType::Directory {
        let paths = read_xattr(file, "user.mergerfs.allpaths").unwrap_or_default();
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
fn read_xattr(file: BorrowedFd<'_>, key: &str) -> Option<Vec<u8>> {
    let mut value = Vec::with_capacity(MAX_XATTR_BYTES);
    fs::getxattr(proc_path(file), key, spare_capacity(&mut value)).ok()?;
    Some(value)
}
