//! A subtree: the part of an export that lies on one mount or in one btrfs subvolume.

use super::search::Search;
use super::{Resolver, opened_file};
use crate::fs::{Filesystem, InodeLocation, OnDisk, OpenedFile};
use crate::handle::{Handle, HandleKind, HandleOrigin, stable_hash};
use crate::sys;
use parking_lot::Mutex;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A listing shows a subvolume's id, and ids count up from 256 as inode numbers do. Unmarked, the
/// first subvolume would have the number of its own parent, and `find` would report a loop.
const SUBVOLUME_MARK: u64 = 1 << 31;

/// It never changes once it is open, but for `search`, which only this folder uses.
pub(crate) struct Subtree {
    pub(crate) root: Handle,
    pub(crate) fs: Arc<Filesystem>,
    /// Files are opened through this, and so on this mount. For a bound file it is that file.
    pub(crate) directory: OwnedFd,
    pub(crate) mount_id: u64,
    location: InodeLocation,
    /// The inode number that the root has in the directory above.
    pub(crate) mounted_on: u64,
    pub(super) search: Mutex<Search>,
}

impl Subtree {
    /// `origin` is given the identity of the root directory, which no rename or remount changes.
    pub(crate) fn open(
        directory: OwnedFd,
        fs: Arc<Filesystem>,
        path: &Path,
        resolver: &Resolver,
        origin: impl FnOnce(u64) -> HandleOrigin,
    ) -> io::Result<Self> {
        let status = sys::status_of(directory.as_fd())?;
        let (inode, kernel) = fs.name_root(directory.as_fd(), &status, path)?;
        let root = stable_hash(&[&fs.id().to_be_bytes(), &inode.to_be_bytes(), kernel.bytes()]);
        let name = path.file_name().filter(|_| fs.may_be_root(&status));
        let listed = name.and_then(|name| resolver.covered_inodes.of(directory.as_fd(), name));
        let mounted_on = match listed {
            Some(listed) if sys::is_mount_root(&status) => listed,
            Some(listed) => listed | SUBVOLUME_MARK,
            None => inode,
        };
        Ok(Self {
            root: (resolver.signer).sign(HandleKind::File, origin(root), inode, &kernel),
            mount_id: status.stx_mnt_id,
            location: InodeLocation::of(&status),
            mounted_on,
            search: Mutex::default(),
            fs,
            directory,
        })
    }

    pub(crate) fn open_root(&self) -> rustix::io::Result<OpenedFile> {
        let fd = rustix::io::fcntl_dupfd_cloexec(&self.directory, 0)?;
        let mut status = sys::status_of(fd.as_fd())?;
        status.stx_ino = self.root.key().inode;
        Ok(opened_file(fd, status, self.root.clone()))
    }

    pub(crate) fn path(&self) -> rustix::io::Result<PathBuf> {
        self.path_of(self.directory.as_fd())
    }

    pub(crate) fn path_of(&self, file: BorrowedFd<'_>) -> rustix::io::Result<PathBuf> {
        self.fs.context().path_of(file)
    }

    /// Its inode number is the kernel's, which the root's handle may not have.
    pub(crate) fn location(&self) -> InodeLocation {
        self.location
    }
}

impl OnDisk for Subtree {
    fn disk(&self) -> Option<&Filesystem> {
        Some(&self.fs)
    }
}
