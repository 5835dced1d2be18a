//! Where an open file is, as the kernel knows it without asking any disk.

use super::{InodeLocation, Node};
use crate::sys::{self, FileType};
use crate::threads::Wait;
use rustix::fs::{self, AtFlags};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// What the kernel adds to a name that has been removed.
const DELETED: &[u8] = b" (deleted)";

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileLocation {
    /// One of the file's names, or the one that it had last.
    pub path: PathBuf,
    /// Whether that name has been removed.
    pub is_removed: bool,
    /// Whether it has hard links besides.
    pub has_other_names: bool,
    /// Its `st_dev` and `st_ino`.
    pub inode: (u64, u64),
    pub(crate) mount: u64,
}

impl FileLocation {
    /// The kernel may not know the name of a file that was opened by handle, and then shows `/`.
    pub(crate) fn of(node: &Node) -> Option<Self> {
        let path = node.fs().context().path_of(node.fd()).ok()?;
        let location = Self::at(path, node)?;
        (location.path.parent().is_some() || node.file_type() == FileType::Directory)
            .then_some(location)
    }

    /// `path` is as the kernel shows it.
    pub(crate) fn at(path: PathBuf, node: &Node) -> Option<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = fs::statx(node.fd(), c"", flags, sys::WANTED).ok()?;
        let own = InodeLocation::of(&status);
        let removed = (path.as_os_str().as_bytes().strip_suffix(DELETED))
            .filter(|_| InodeLocation::at(&path, Wait::Never) != Some(own))
            .map(|name| PathBuf::from(OsStr::from_bytes(name)));
        let is_removed = removed.is_some();
        Some(Self {
            path: removed.unwrap_or(path),
            is_removed,
            has_other_names: node.file_type() != FileType::Directory
                && status.stx_nlink > u32::from(!is_removed),
            inode: (fs::makedev(own.device.0, own.device.1), own.inode),
            mount: own.mount,
        })
    }
}
