//! Giving a handle to a file that has been reached by name, and following what becomes of it.

use super::{Error, Resolver, Result, Wait, opened_file};
use crate::fs::{Filesystem, Node, OpenedFile};
use crate::handle::{Handle, HandleKind, HandleOrigin, InodeKey};
use crate::name::Name;
use crate::records::{CacheStatus, Dentry, FileRegistry, RecordedId};
use crate::sys::{self, ENTRY_FLAGS, FileType, FsType, KernelHandle, NO_ESCAPE, STAY_INSIDE};
use rustix::fs::{self, AtFlags, ResolveFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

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
    fs::statx(file, c"", flags, sys::WANTED)
}

/// Finds out whether a node no longer leads to its file, and marks it if so.
fn is_lost(node: &Node) -> bool {
    let fs = node.fs();
    // The link is still counted by libfuse, which only hides a file that the server has open, and
    // by overlayfs, which only hides a lower file.
    let has_lost_name = match fs.registry().is_some_and(FileRegistry::is_fuse) {
        true => {
            matches!(uncached_status(node.fd()), Err(Errno::NOENT | Errno::STALE))
                || (node.file_type() == FileType::Regular && node.has_deleted_path())
        }
        false => fs.is_overlay() && node.has_deleted_path(),
    };
    if has_lost_name {
        node.note_name_lost();
    }
    node.status().err() == Some(Error::Stale)
}

impl Resolver {
    /// Gives a handle to an entry of the same subtree as its directory.
    pub(crate) fn identify_entry(
        &self,
        directory: &Node,
        name: Name<'_>,
        fd: OwnedFd,
        status: Statx,
    ) -> Result<OpenedFile> {
        let (origin, fs) = (directory.handle().origin(), directory.fs());
        let dentry = Some(dentry(directory, &name));
        self.identify(origin, fs, dentry, fd, status, |_| true)
    }

    pub(crate) fn identify_parent(&self, child: &Node, fd: OwnedFd) -> Result<OpenedFile> {
        let status = sys::status_of(fd.as_fd())?;
        let (origin, fs) = (child.handle().origin(), child.fs());
        self.identify(origin, fs, None, fd, status, |_| true)
    }

    /// Makes a file's handle, and puts the handle's inode number into the status. A handle that needs a
    /// record is valid only if `is_needed`.
    pub(super) fn identify(
        &self,
        origin: HandleOrigin,
        fs: &Filesystem,
        dentry: Option<Dentry<'_>>,
        fd: OwnedFd,
        mut status: Statx,
        is_needed: impl FnOnce(InodeKey) -> bool,
    ) -> Result<OpenedFile> {
        let Some(registry) = fs.registry() else {
            let found = self.identify_as(origin, fs, fd, status)?;
            if fs.has_nodes_per_name() {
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
            Some(node) => match sys::status_of(node.fd()) {
                Ok(its) if its.stx_nlink != 0 && !node.is_gone() => CacheStatus::Alive,
                _ => CacheStatus::Dead,
            },
        };
        let id = registry.identify(fd.as_fd(), &status, dentry, cached, |id| is_needed(key(id)));
        self.check_name_of(&key(id));
        status.stx_ino = id.number;
        let handle = (self.signer).sign(HandleKind::File, origin, id.number, &id.name);
        Ok(opened_file(fd, status, handle))
    }

    /// Marks a cached node that has lost its name, so that a new node replaces it.
    fn check_name_of(&self, key: &InodeKey) {
        if let Some(node) = self.cache.get(key) {
            is_lost(&node);
        }
    }

    pub(crate) fn note_renamed(&self, directory: &Node, name: Name<'_>, file: &Node) {
        if let Some(registry) = file.fs().registry() {
            registry.note_renamed(file.handle(), file.fd(), dentry(directory, &name));
        }
        self.index_entry(directory, name, file.key().inode);
    }

    /// The file's node has no name left. On FUSE and overlayfs the file may have others.
    pub(crate) fn note_removed(&self, file: &Node) {
        let fs = file.fs();
        let is_last = || match fs.registry() {
            Some(registry) => registry.note_unlinked(file.handle()),
            // A removed lower file keeps a link count of 1, as does an upper file that had two names.
            None if fs.is_overlay() && file.file_type() != FileType::Directory => {
                sys::status_of(file.fd()).is_ok_and(|it| it.stx_nlink == 0)
            }
            None => true,
        };
        if fs.is_indexed() && is_last() {
            self.names.note_removed(file.key());
        }
    }

    /// A handle's cached node, unless the node no longer leads to the file.
    pub(super) fn cached(&self, handle: &Handle, wait: Wait) -> Result<Option<Node>> {
        match self.cache.get(&handle.key()) {
            Some(node) if node.fs().has_nodes_per_name() && !node.outlives_name() => {
                node.fs().check_wait(wait)?;
                Ok((!is_lost(&node)).then_some(node))
            }
            node => Ok(node),
        }
    }

    /// Finds an entry in the cache by inode number, which spares making its handle. The caller holds it
    /// open.
    pub(crate) fn cached_entry(&self, directory: &Node, status: &Statx) -> Option<Node> {
        let fs = directory.fs();
        if !fs.has_unique_numbers() || self.permit_entry(fs, status).is_err() {
            return None;
        }
        let file_system = directory.key().file_system;
        let node = self.cache.get_by_number(file_system, status.stx_ino)?;
        let is_in_subtree = node.handle().shares_subtree_with(directory.handle());
        (is_in_subtree && node.is_on_mount(status.stx_mnt_id)).then_some(node)
    }

    /// Refuses the state directory, and what lies beyond `fs`.
    pub(crate) fn permit_entry(&self, fs: &Filesystem, status: &Statx) -> Result<()> {
        if self.state_dir.is(status) {
            Err(Error::NoEnt)
        } else if fs.is_boundary(status) {
            Err(Error::Access)
        } else {
            Ok(())
        }
    }

    /// The handle of every real file but a subtree's root is made here.
    pub(crate) fn handle_for(
        &self,
        origin: HandleOrigin,
        fs: &Filesystem,
        status: &Statx,
        kernel_handle: impl FnOnce() -> rustix::io::Result<KernelHandle>,
    ) -> Result<Handle> {
        self.permit_entry(fs, status)?;
        let (inode, kernel) = (status.stx_ino, kernel_handle()?);
        Ok(self.signer.sign(HandleKind::File, origin, inode, &kernel))
    }

    /// Makes a file's handle from the kernel's.
    pub(super) fn identify_as(
        &self,
        origin: HandleOrigin,
        fs: &Filesystem,
        fd: OwnedFd,
        status: Statx,
    ) -> Result<OpenedFile> {
        let kernel_handle = || fs.kernel_handle(fd.as_fd(), &status);
        let handle = self.handle_for(origin, fs, &status, kernel_handle)?;
        Ok(opened_file(fd, status, handle))
    }

    /// Finds an entry of the same subtree with the rights of this thread, without caching it.
    pub(crate) fn find_entry(&self, directory: &Node, name: Name<'_>) -> Result<OpenedFile> {
        let entry = open_entry(directory, name, Wait::allowed())?;
        let status = directory.fs().entry_status(entry.as_fd(), b"")?;
        self.identify_entry(directory, name, entry, status)
    }

    pub(crate) fn adopt_entry(&self, directory: &Node, name: Name<'_>, found: OpenedFile) -> Node {
        let (fd, is_created) = (found.fd.as_raw_fd(), found.read_write);
        let (fs, key, inode) = (directory.fs(), directory.key(), found.status.stx_ino);
        // There the index only names files for the audit log, and the kernel knows a new file's name.
        if is_created && fs.is_indexed() && fs.opens_by_handle() {
            (self.names).store_entry(key.file_system, key.inode, name, inode);
        } else {
            self.index_entry(directory, name, inode);
        }
        let node = self.cache.get_or_insert(found, directory.fs());
        // A created file leaves the cache when it is closed.
        if !is_created && node.fd().as_raw_fd() == fd && node.is_on_first_mount() {
            self.note_opened_as(directory, name, &node);
        }
        node
    }

    /// Examines an entry without opening it, where inode numbers are unique. `inode` is the number in
    /// its listing, and `listed_at` the file clock from before that was read. `None` if the entry has to
    /// be opened after all.
    pub(crate) fn examine_listed(
        &self,
        directory: &Node,
        name: Name<'_>,
        inode: u64,
        listed_at: u64,
        needs_handle: bool,
    ) -> Option<ListedFile> {
        let (at, name, file_system) =
            (directory.fd(), name.as_bytes(), directory.key().file_system);
        let clock = sys::file_clock();
        let read_status = || {
            let status = directory.fs().entry_status(at, name).ok()?;
            (status.stx_ino == inode && !directory.fs().is_boundary(&status)).then_some(status)
        };
        let listed = |status, kernel_handle| ListedFile {
            status,
            kernel_handle,
            clock,
        };
        if !needs_handle {
            return Some(listed(read_status()?, None));
        }
        if let Some(remembered) = self.listed_handles.recall(file_system, inode) {
            let status = read_status()?;
            if let Some(handle) = remembered.handle_if_same(&status) {
                return Some(listed(status, Some(handle)));
            }
        }
        // The name has the same number before and after this call, so at worst the handle is stale. A
        // rename, a link and a reuse of the number all set ctime, so if that is before `listed_at`, the
        // name has led to this file throughout.
        let (handle, mount) = sys::entry_to_handle(at, name).ok()?;
        let status = read_status().filter(|status| status.stx_mnt_id == mount)?;
        // XFS exchanges two names without setting ctime. Its handles begin with the inode number.
        if directory.fs().fs_type() == FsType::Xfs
            && !handle.bytes().starts_with(&(inode as u32).to_le_bytes())
        {
            return Some(listed(status, Some(handle)));
        }
        (self.listed_handles).store(file_system, &status, &handle, listed_at);
        Some(listed(status, Some(handle)))
    }

    pub(crate) fn index_entry(&self, directory: &Node, name: Name<'_>, inode: u64) {
        if directory.fs().is_indexed() {
            let key = directory.key();
            (self.names).note_entry(key.file_system, key.inode, name, inode);
        }
    }
}

/// What the kernel has told of an entry that is no mount point.
#[derive(Clone, Copy)]
pub(crate) struct ListedFile {
    pub(crate) status: Statx,
    pub(crate) kernel_handle: Option<KernelHandle>,
    /// The file clock from before `status`.
    pub(crate) clock: u64,
}

/// An entry of a directory, open as `O_PATH`.
#[derive(Clone, Copy)]
pub(crate) struct OpenEntry<'a> {
    pub(crate) directory: &'a Node,
    pub(crate) name: Name<'a>,
    pub(crate) fd: BorrowedFd<'a>,
    pub(crate) status: &'a Statx,
}

/// Opens an entry as `O_PATH`. Only a call that may wait steps onto another mount, which could hang.
pub(crate) fn open_entry(directory: &Node, name: Name<'_>, wait: Wait) -> Result<OwnedFd> {
    let how = match wait {
        Wait::Never => STAY_INSIDE | ResolveFlags::CACHED,
        Wait::Allowed(_) => NO_ESCAPE,
    };
    sys::open_at(directory.fd(), name.as_bytes(), ENTRY_FLAGS, how).map_err(|errno| match errno {
        // Kernels before 5.12 do not know the flag.
        Errno::AGAIN | Errno::INVAL | Errno::XDEV if wait == Wait::Never => Error::WouldBlock,
        _ => errno.into(),
    })
}
