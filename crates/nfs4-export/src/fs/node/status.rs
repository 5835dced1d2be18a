//! A file's attributes, and finding out that the file has been removed.

use super::{Error, FileType, Node, Result, debug_assert_may_wait, sys};
use crate::records::FileRegistry;
use rustix::fs::{self, AtFlags, Statx};
use rustix::io::Errno;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::SeqCst;

impl Node {
    /// The current attributes, with the handle's inode number, or `Stale` if the file is gone.
    pub(crate) fn status(&self) -> Result<Statx> {
        if cfg!(debug_assertions) && !self.fs().is_local() && !self.is_virtual() {
            debug_assert_may_wait();
        }
        let mut status = match sys::status_of(self.fd()) {
            // FUSE and network file systems know nothing of a file that has lost its name.
            Err(Errno::NOENT | Errno::STALE) => {
                self.note_name_lost();
                if self.is_gone() {
                    return Err(Error::Stale);
                }
                // An open descriptor still works, and the kernel follows its size.
                let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
                let cached = fs::statx(self.fd(), c"", flags, sys::WANTED);
                let mut status = cached.map_err(|_| Error::Stale)?;
                status.stx_nlink = 0;
                status
            }
            status => status?,
        };
        let is_replaced = |registry: &FileRegistry| {
            !registry.still_leads_to(self.handle(), self.fd(), &status, &self.0.last_check)
        };
        // A file in an overlay's lower layer keeps its link count when its name is removed.
        let has_one_name = status.stx_nlink == 1 || self.file_type() == FileType::Directory;
        let is_whited_out = || self.fs().is_overlay() && has_one_name && self.has_deleted_path();
        if status.stx_nlink == 0 || is_whited_out() || self.fs().registry().is_some_and(is_replaced)
        {
            self.note_name_lost();
        }
        if self.is_gone() {
            return Err(Error::Stale);
        }
        status.stx_ino = self.0.key.inode;
        Ok(status)
    }

    /// For a file that is found to have lost the name that it was opened by.
    pub(crate) fn note_name_lost(&self) {
        self.0.removed.store(true, SeqCst);
    }

    /// Whether the file is known to have no name, and is neither open nor pinned.
    pub(crate) fn is_gone(&self) -> bool {
        self.is_removed() && !self.outlives_name()
    }

    pub(crate) fn outlives_name(&self) -> bool {
        self.is_open() || self.0.pins.load(SeqCst) != 0
    }

    /// Whether the file was seen to have no name, so that nothing could find it again.
    pub(crate) fn is_removed(&self) -> bool {
        self.0.removed.load(SeqCst)
    }

    /// Like `is_removed`, after a `statx` if the file system answers without waiting.
    pub(crate) fn is_known_to_be_removed(&self) -> bool {
        if self.fs().is_local() {
            let _ = self.status();
        }
        self.is_removed()
    }

    /// Whether the kernel shows the descriptor's path as deleted, and no file really has that name.
    pub(crate) fn has_deleted_path(&self) -> bool {
        self.fs().context().path_of(self.fd()).is_ok_and(|path| {
            path.as_os_str().as_bytes().ends_with(b" (deleted)") && path.symlink_metadata().is_err()
        })
    }
}
