//! Where a stacked file system keeps its files, and so whose limits it has.

use super::{Node, mergerfs};
use crate::sys::{self, FsType, MountInfo};
use rustix::fs::{self, Mode, OFlags};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

/// The upper layer of an overlay, a branch of mergerfs, or the source of a daemon such as bindfs.
pub(super) fn directory_of(node: &Node, fs_type: FsType) -> Option<OwnedFd> {
    let file = node.fs().directory();
    if fs_type == FsType::Fuse
        && let Some(branch) = mergerfs::first_branch(file)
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
