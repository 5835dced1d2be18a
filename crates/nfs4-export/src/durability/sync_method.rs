//! The system calls that make a file, or all the metadata of a file system, durable.

use crate::error::Result;
use crate::fs::{Filesystem, Node};
use crate::instruments::run_hook;
use crate::sys::{self, FsType};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::OwnedFd;

pub(super) fn sync_file(node: &Node) -> Result<()> {
    let (fs, key) = (node.fs(), node.key());
    run_hook!(fs, Flush { file: Some(key) })?;
    // Without a descriptor the server has no unsynced data in the file.
    match node.fsync().unwrap_or_else(|| sync_all_metadata(fs)) {
        // A file system that can never be written, such as squashfs, has no fsync.
        Err(Errno::INVAL) if node.is_mounted_read_only() == Ok(true) => Ok(()),
        synced => Ok(synced?),
    }
}

/// Sees to it that the next [`sync_all_metadata`] flushes the disk's cache. Returns false if that would
/// take `syncfs`.
pub(super) fn prepare_cache_flush(fs: &Filesystem) -> bool {
    match fs.fs_type() {
        FsType::Btrfs => true,
        // Overwritten data changes no metadata, and a journal with nothing to commit flushes nothing.
        fs_type if fs_type == FsType::Xfs || fs.one_sync_covers_all() => {
            create_unnamed_file(fs).is_ok()
        }
        _ => false,
    }
}

fn create_unnamed_file(fs: &Filesystem) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    fs::openat(fs.directory(), c".", flags, Mode::empty())
}

/// Makes every earlier change of metadata durable, by the cheapest means that is sure to.
pub(super) fn sync_all_metadata(fs: &Filesystem) -> rustix::io::Result<()> {
    if fs.one_sync_covers_all() {
        return fs::fsync(fs.directory());
    }
    match fs.fs_type() {
        FsType::Btrfs => sys::btrfs_commit(fs.directory()),
        // XFS writes its log in order, so forcing out a new change forces out all earlier ones.
        FsType::Xfs => match create_unnamed_file(fs) {
            Ok(file) => fs::fsync(file),
            Err(_) => fs::syncfs(fs.directory()),
        },
        // `syncfs` waits for everyone's data, but nothing else writes out an inode that cannot be
        // opened, such as a symlink on ext4 without a journal.
        _ => fs::syncfs(fs.directory()),
    }
}
