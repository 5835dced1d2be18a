//! Giving a handle to a file that has been reached by name, and following what becomes of it.

use crate::attributes::{self, FileType};
use crate::error::{Error, Result};
use crate::fs::{Filesystem, Node, OpenedFile};
use crate::handle::{Handle, HandleKind, HandleOrigin, InodeKey};
use crate::name::Name;
use crate::ops::Exports;
use crate::records::{CacheStatus, Dentry, FileRegistry, RecordedId};
use crate::threads::Wait;
use rustix::fs::{self, AtFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

fn dentry<'a>(directory: &'a Node, name: &'a Name<'_>) -> Dentry<'a> {
    Dentry {
        directory: directory.fd(),
        parent: directory.key().inode,
        name: name.as_bytes(),
    }
}

/// The kernel keeps a FUSE file's attributes for a while, though its name may have passed to another.
fn uncached_status(file: BorrowedFd<'_>) -> rustix::io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
    fs::statx(file, c"", flags, attributes::WANTED)
}

/// Finds out whether a node no longer leads to its file, and marks it if so.
fn is_lost(node: &Node) -> bool {
    let fs = node.fs();
    let is_unlinked = || {
        fs.context.path_of(node.fd()).is_ok_and(|path| {
            path.as_os_str().as_bytes().ends_with(b" (deleted)") && path.symlink_metadata().is_err()
        })
    };
    // The link is still counted by libfuse, which only hides a file that the server has open, and
    // by overlayfs, which only hides a lower file.
    let has_lost_name = match fs.registry.as_ref().is_some_and(FileRegistry::is_fuse) {
        true => {
            matches!(uncached_status(node.fd()), Err(Errno::NOENT | Errno::STALE))
                || (node.file_type() == FileType::Regular && is_unlinked())
        }
        false => fs.is_overlay() && is_unlinked(),
    };
    if has_lost_name {
        node.note_name_lost();
    }
    node.status().err() == Some(Error::Stale)
}

impl Exports {
    /// Gives a handle to an entry of the same branch as its directory.
    pub(crate) fn identify_entry(
        &self,
        directory: &Node,
        name: Name<'_>,
        fd: OwnedFd,
        status: Statx,
    ) -> Result<OpenedFile> {
        let subtree = (directory.handle().origin(), &**directory.fs());
        self.identify(
            subtree,
            Some(dentry(directory, &name)),
            (fd, status),
            |_| true,
        )
    }

    pub(crate) fn identify_parent(&self, child: &Node, fd: OwnedFd) -> Result<OpenedFile> {
        let status = attributes::status_of(fd.as_fd())?;
        let subtree = (child.handle().origin(), &**child.fs());
        self.identify(subtree, None, (fd, status), |_| true)
    }

    /// A handle that must be recorded is good only if `is_needed`. The status gets its number.
    pub(crate) fn identify(
        &self,
        (origin, fs): (HandleOrigin, &Filesystem),
        dentry: Option<Dentry<'_>>,
        (fd, mut status): (OwnedFd, Statx),
        is_needed: impl FnOnce(InodeKey) -> bool,
    ) -> Result<OpenedFile> {
        let Some(registry) = &fs.registry else {
            let found = self.identify_as(origin, fs, fd, status)?;
            if fs.nodes_stand_for_names() {
                self.check_name_of(&found.handle.key());
            }
            return Ok(found);
        };
        self.permit_entry(fs, &status)?;
        if registry.is_fuse() {
            status = uncached_status(fd.as_fd())?;
        }
        let key = |id: RecordedId| id.key(origin.fs_ids.key);
        let cached = |id| match self.cache.get(&key(id)) {
            None => CacheStatus::No,
            Some(node) => match attributes::status_of(node.fd()) {
                Ok(its) if its.stx_nlink != 0 && !node.is_gone() => CacheStatus::Alive,
                _ => CacheStatus::Dead,
            },
        };
        let id = registry.identify((fd.as_fd(), &status), dentry, cached, |id| {
            is_needed(key(id))
        });
        self.check_name_of(&key(id));
        status.stx_ino = id.number;
        Ok(OpenedFile {
            fd,
            read_write: false,
            status,
            handle: (self.signer).sign(HandleKind::File, origin, id.number, &id.name),
        })
    }

    /// A cached node that has lost its name then gives way to a new one.
    fn check_name_of(&self, key: &InodeKey) {
        if let Some(node) = self.cache.get(key) {
            is_lost(&node);
        }
    }

    pub(crate) fn note_renamed(&self, directory: &Node, name: Name<'_>, file: &Node) {
        if let Some(registry) = &file.fs().registry {
            registry.note_renamed(file.handle(), file.fd(), dentry(directory, &name));
        }
        self.index_entry(directory, name, file.key().inode);
    }

    /// The file's node has no name left. On FUSE and overlayfs the file may have others.
    pub(crate) fn note_removed(&self, file: &Node) {
        let fs = file.fs();
        let is_last = || match &fs.registry {
            Some(registry) => registry.note_unlinked(file.handle()),
            // One link is left both of a removed lower file and of an upper one that had two.
            None if fs.is_overlay() && file.file_type() != FileType::Directory => {
                attributes::status_of(file.fd()).is_ok_and(|it| it.stx_nlink == 0)
            }
            None => true,
        };
        if !fs.opens_by_handle && is_last() {
            self.names.note_removed(file.key());
        }
    }

    /// A handle's node, unless that has lost its way to the file.
    pub(crate) fn cached(&self, handle: &Handle, wait: Wait) -> Result<Option<Node>> {
        match self.cache.get(&handle.key()) {
            Some(node) if node.fs().nodes_stand_for_names() && !node.outlives_name() => {
                node.fs().check_wait(wait)?;
                Ok((!is_lost(&node)).then_some(node))
            }
            node => Ok(node),
        }
    }
}
