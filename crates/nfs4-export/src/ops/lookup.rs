//! Going from a directory to its entries and its parent.

use super::Exports;
use crate::access::{self, Need};
use crate::attributes;
use crate::credentials::ExportCaller;
use crate::error::{Error, Result};
use crate::fs::{Filesystem, Node, OpenedFile};
use crate::handle::{Handle, HandleKind, HandleOrigin};
use crate::name::Name;
use crate::namespace::OpenEntry;
use crate::policy::Peer;
use crate::resolve::Subtree;
use crate::sys::KernelHandle;
use crate::threads::{MayWait, Wait};
use rustix::fs::{self, Access, Mode, OFlags, ResolveFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) const ENTRY_FLAGS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const NO_ESCAPE: ResolveFlags = ResolveFlags::NO_SYMLINKS.union(ResolveFlags::BENEATH);
pub(crate) const STAY_INSIDE: ResolveFlags = NO_ESCAPE.union(ResolveFlags::NO_XDEV);

impl Exports {
    /// Finds an entry. Unless it [has the terms](crate::Handle::shares_subtree_with) of its directory, the
    /// client must be admitted to it anew.
    pub fn lookup(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        wait: Wait,
    ) -> Result<Node> {
        directory.require_traversable()?;
        if directory.is_virtual() {
            return self.virtual_entry(&caller.peer, directory, name, wait);
        }
        directory.fs().check_wait(wait)?;
        self.real_entry(caller, (directory, &directory.status()?), name, wait)
    }

    /// Also gives the directory's change attribute. That is read first, so that a client never
    /// takes a later change for one that it has seen.
    pub fn lookup_with_change(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        wait: Wait,
    ) -> Result<(Node, u64)> {
        directory.require_traversable()?;
        if directory.is_virtual() {
            let change = self.virtual_attributes(directory)?.change;
            return Ok((
                self.virtual_entry(&caller.peer, directory, name, wait)?,
                change,
            ));
        }
        directory.fs().check_wait(wait)?;
        let (status, change) = directory.status_and_change()?;
        let node = self.real_entry(caller, (directory, &status), name, wait)?;
        Ok((node, change))
    }

    fn real_entry(
        &self,
        caller: &ExportCaller,
        (directory, status): (&Node, &Statx),
        name: Name<'_>,
        wait: Wait,
    ) -> Result<Node> {
        let entry = self.open_entry_for(caller, (directory, status), name, wait)?;
        self.node_for_entry(&caller.peer, directory, name, entry, wait)
    }

    fn open_entry_for(
        &self,
        caller: &ExportCaller,
        (directory, status): (&Node, &Statx),
        name: Name<'_>,
        wait: Wait,
    ) -> Result<OwnedFd> {
        // The kernel's own check refuses to wait, as the lookup does.
        if caller.needs_rules() {
            directory.load_acl(caller, status, wait)?;
        }
        let open = || open_entry(directory, name, wait);
        if access::is_known(caller, directory, status, Access::EXEC_OK) {
            match open() {
                // The server may have fewer rights than its caller.
                Err(Error::Access) => {}
                opened => return opened,
            }
        }
        let search = Need::Rights(directory, Access::EXEC_OK);
        let opened = self.credentials.act_for(caller, search, open);
        if let Ok(_) | Err(Error::NoEnt) = opened {
            access::remember(caller, directory, status, Access::EXEC_OK);
        }
        opened
    }

    /// Finds an entry as `peer` sees it, with the server's rights.
    pub fn entry_for(
        &self,
        peer: &Peer,
        directory: &Node,
        name: Name<'_>,
        may_wait: MayWait,
    ) -> Result<Node> {
        may_wait.check();
        if directory.is_virtual() {
            return self.virtual_entry(peer, directory, name, may_wait.into());
        }
        let entry = open_entry(directory, name, may_wait.into())?;
        self.node_for_entry(peer, directory, name, entry, may_wait.into())
    }

    fn node_for_entry(
        &self,
        peer: &Peer,
        directory: &Node,
        name: Name<'_>,
        entry: OwnedFd,
        wait: Wait,
    ) -> Result<Node> {
        let status = directory.fs().entry_status(entry.as_fd(), b"")?;
        if self.may_lead_elsewhere(directory, name, &status) {
            let entry = OpenEntry {
                directory,
                name,
                fd: entry.as_fd(),
                status: &status,
            };
            if let Some(node) = self.leave_subtree(peer, entry, wait)? {
                return Ok(node);
            }
        }
        if let Some(node) = self.cached_entry(directory, &status) {
            self.index_entry(directory, name, status.stx_ino);
            return Ok(node);
        }
        self.cache.make_room(directory.fs(), wait)?;
        let found = self.identify_entry(directory, name, entry, status)?;
        Ok(self.adopt_entry(directory, name, found))
    }

    /// Spares making the handle of an entry that the caller holds open.
    fn cached_entry(&self, directory: &Node, status: &Statx) -> Option<Node> {
        let fs = directory.fs();
        if !fs.has_unique_numbers() || self.permit_entry(fs, status).is_err() {
            return None;
        }
        let file_system = directory.key().file_system;
        let node = self.cache.get_by_number(file_system, status.stx_ino)?;
        (node.is_on_mount(status.stx_mnt_id)
            && node.handle().shares_subtree_with(directory.handle()))
        .then_some(node)
    }

    /// Finds a directory's parent, to which the client must be admitted as after a lookup. There is
    /// none for the client's root, nor for a directory that has been moved out of its export.
    pub fn parent(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        may_wait: MayWait,
    ) -> Result<Node> {
        may_wait.check();
        directory.require_traversable()?;
        let handle = directory.handle();
        match handle.kind() {
            HandleKind::File => {}
            HandleKind::Pseudo => {
                let table = self.table.load();
                let pseudo_node = table
                    .pseudo_nodes
                    .get(&handle.export_id())
                    .ok_or(Error::Stale)?;
                return self.parent_of_path(&caller.peer, &pseudo_node.path, may_wait);
            }
            HandleKind::Covered | HandleKind::CoveredFile => {
                let parent = self.verify(self.pseudo_fs.parent_of_covered(handle).as_bytes())?;
                return self.resolve(&parent, may_wait.into());
            }
        }
        let status = directory.status()?;
        let subtree = self.subtree_of(handle, may_wait.into())?;
        if *handle == subtree.root {
            self.require_access(
                caller,
                (directory, &status),
                Access::EXEC_OK,
                may_wait.into(),
            )?;
            return self.parent_of_path(&caller.peer, &subtree.path()?, may_wait);
        }
        self.cache.make_room(directory.fs(), may_wait.into())?;
        let search = Need::Rights(directory, Access::EXEC_OK);
        let parent = self
            .credentials
            .act_for(caller, search, || open_parent(directory.fd()))?;
        let found = match self.levels_below(&subtree, parent.as_fd())? {
            0 => subtree.open_root()?,
            _ => self.identify_parent(directory, parent)?,
        };
        Ok(self.cache.get_or_insert(found, directory.fs()))
    }

    /// Goes down from the client's root, and so reaches only what lookups would.
    fn parent_of_path(&self, peer: &Peer, path: &Path, may_wait: MayWait) -> Result<Node> {
        let table = self.table.load_full();
        let root_path = table.root_path_for(peer);
        let way = path
            .parent()
            .and_then(|parent| parent.strip_prefix(root_path).ok());
        way.ok_or(Error::NoEnt)?.iter().try_fold(
            self.root_node(peer, may_wait.into())?,
            |directory, name| {
                self.entry_for(peer, &directory, Name::new(name.as_bytes())?, may_wait)
            },
        )
    }

    /// Climbs to the root, because a directory keeps its handle when it is moved out of the export.
    fn levels_below(&self, subtree: &Subtree, start: BorrowedFd<'_>) -> Result<usize> {
        let mut reached: Option<OwnedFd> = None;
        let mut previous = None;
        let mut levels = 0;
        loop {
            let directory = reached.as_ref().map_or(start, AsFd::as_fd);
            let status = attributes::status_of(directory)?;
            let same_device = attributes::device(&status) == subtree.fs.device;
            if same_device && status.stx_ino == subtree.root_inode {
                return Ok(levels);
            }
            if !same_device || self.state_dir.is(&status) || previous == Some(status.stx_ino) {
                return Err(Error::NoEnt);
            }
            previous = Some(status.stx_ino);
            reached = Some(open_parent(directory)?);
            levels += 1;
        }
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

    pub(crate) fn identify_in(&self, subtree: &Subtree, fd: OwnedFd) -> Result<OpenedFile> {
        let status = attributes::status_of(fd.as_fd())?;
        self.identify_as(subtree.root.origin(), &subtree.fs, fd, status)
    }

    /// The handle of every real file but a branch's root is made here.
    pub(crate) fn handle_for(
        &self,
        origin: HandleOrigin,
        fs: &Filesystem,
        status: &Statx,
        kernel_handle: impl FnOnce() -> rustix::io::Result<KernelHandle>,
    ) -> Result<Handle> {
        self.permit_entry(fs, status)?;
        let kernel = kernel_handle()?;
        Ok(self
            .signer
            .sign(HandleKind::File, origin, status.stx_ino, &kernel))
    }

    pub(crate) fn identify_as(
        &self,
        origin: HandleOrigin,
        fs: &Filesystem,
        fd: OwnedFd,
        status: Statx,
    ) -> Result<OpenedFile> {
        let kernel_handle = || fs.kernel_handle(fd.as_fd(), &status);
        let handle = self.handle_for(origin, fs, &status, kernel_handle)?;
        Ok(OpenedFile {
            fd,
            read_write: false,
            status,
            handle,
        })
    }

    /// Finds an entry of the same branch with the rights of this thread, without caching it.
    pub(crate) fn find_entry(&self, directory: &Node, name: Name<'_>) -> Result<OpenedFile> {
        let entry = open_entry(directory, name, Wait::allowed())?;
        let status = directory.fs().entry_status(entry.as_fd(), b"")?;
        self.identify_entry(directory, name, entry, status)
    }

    pub(crate) fn adopt_entry(&self, directory: &Node, name: Name<'_>, found: OpenedFile) -> Node {
        self.index_entry(directory, name, found.status.stx_ino);
        self.cache.get_or_insert(found, directory.fs())
    }

    pub(crate) fn index_entry(&self, directory: &Node, name: Name<'_>, inode: u64) {
        if !directory.fs().opens_by_handle {
            let parent = directory.key();
            self.names
                .note_entry(parent.file_system, parent.inode, name, inode);
        }
    }
}

/// Only a call that may wait steps onto another mount, about which nothing is known.
pub(crate) fn open_entry(directory: &Node, name: Name<'_>, wait: Wait) -> Result<OwnedFd> {
    let how = match wait {
        Wait::Never => STAY_INSIDE | ResolveFlags::CACHED,
        Wait::Allowed(_) => NO_ESCAPE,
    };
    fs::openat2(
        directory.fd(),
        name.as_bytes(),
        ENTRY_FLAGS,
        Mode::empty(),
        how,
    )
    .map_err(|errno| match errno {
        // Kernels before 5.12 do not know the flag.
        Errno::AGAIN | Errno::INVAL | Errno::XDEV if wait == Wait::Never => Error::WouldBlock,
        _ => errno.into(),
    })
}

fn open_parent(directory: BorrowedFd<'_>) -> Result<OwnedFd> {
    fs::openat2(
        directory,
        c"..",
        ENTRY_FLAGS,
        Mode::empty(),
        ResolveFlags::NO_XDEV,
    )
    .map_err(|errno| match errno {
        Errno::XDEV => Error::NoEnt,
        _ => errno.into(),
    })
}
