//! The way from a client's handle to its file.

use crate::error::{Error, Result};
use crate::fs::{Node, OpenedFile};
use crate::handle::{Handle, HandleKind};
use crate::ops::Exports;
use crate::resolve::Subtree;
use crate::sys;
use crate::threads::Wait;
use std::os::fd::AsFd;
use std::sync::Arc;

impl Exports {
    /// Finds a handle's file. A cached one costs no system call, so if a local program has just
    /// removed it, it is the next operation that answers `Stale`.
    pub fn resolve(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        match handle.kind() {
            HandleKind::File => {}
            HandleKind::Pseudo => return Ok(self.pseudo_fs.node(handle)),
            HandleKind::Covered | HandleKind::CoveredFile => {
                return self.resolve_covered(handle, wait);
            }
        }
        let cached = match self.checked_mount(handle) {
            Some(mount) => self.cached_on(mount, handle, wait)?,
            None => None,
        };
        let node = cached.map_or_else(|| self.find(handle, wait), Ok)?;
        if node.is_gone() {
            return Err(Error::Stale);
        }
        self.require_uncovered(&node, wait)?;
        Ok(node)
    }

    /// Equal terms do not settle it, since an export can move to another mount.
    fn cached_on(&self, mount: u64, handle: &Handle, wait: Wait) -> Result<Option<Node>> {
        let node = self
            .cached(handle, wait)?
            .filter(|it| it.is_on_mount(mount));
        Ok(node.map(|node| node.known_as(handle)))
    }

    fn open_file(&self, handle: &Handle) -> Option<Node> {
        let node = self.cache.get(&handle.key())?;
        (node.is_open() && node.handle().shares_subtree_with(handle)).then_some(node)
    }

    fn find(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        let subtree = match self.subtree_of(handle, wait) {
            // An open file outlasts a mount over it, or the replacement of its export's directory.
            Err(Error::Stale) => return self.open_file(handle).ok_or(Error::Stale),
            subtree => subtree?,
        };
        // The disk may have been away when the handle was verified.
        let handle = &handle.with_fs_ids_of(&subtree.root);
        if *handle == subtree.root {
            return Ok(subtree.root_node.clone());
        }
        if let Some(node) = self.cached_on(subtree.mount_id, handle, wait)? {
            return Ok(node);
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        // An open file that has no name can be reached only through the mount that it was opened on.
        let open = self
            .open_file(handle)
            .filter(|it| Arc::ptr_eq(it.fs(), &subtree.fs));
        if let Some(node) = open.as_ref().filter(|it| it.is_known_to_be_removed()) {
            return Ok(node.clone());
        }
        match self.find_on(&subtree, handle) {
            Err(Error::Stale) => open.ok_or(Error::Stale),
            found => found,
        }
    }

    fn find_on(&self, subtree: &Subtree, handle: &Handle) -> Result<Node> {
        self.cache.make_room(&subtree.fs, Wait::allowed())?;
        let found = match subtree.fs.opens_by_handle {
            true => self.open_by_handle(subtree, handle)?,
            false => self.locate(subtree, handle)?,
        };
        let is_open = || self.cache.get(&handle.key()).is_some_and(|it| it.is_open());
        if found.handle != *handle || (found.status.stx_nlink == 0 && !is_open()) {
            return Err(Error::Stale);
        }
        Ok(self.cache.get_or_insert(found, &subtree.fs))
    }

    fn open_by_handle(&self, subtree: &Subtree, handle: &Handle) -> Result<OpenedFile> {
        let opened = sys::open_by_handle(subtree.directory.as_fd(), &handle.kernel_handle());
        let found = opened
            .map_err(Error::from)
            .and_then(|fd| self.identify_in(subtree, fd));
        found.map_err(|error| match error {
            Error::Delay | Error::Io => error,
            _ => Error::Stale,
        })
    }
}
