//! The way from a client's handle to its file.

use crate::handle::Kind;
use crate::namespace::Branch;
use crate::node::Found;
use crate::{Error, Exports, Handle, Node, Result, Wait, sys};
use std::os::fd::AsFd;
use std::sync::Arc;

impl Exports {
    /// Finds a handle's file. A cached one costs no system call, so if a local program has just
    /// removed it, it is the next operation that answers `Stale`.
    pub fn resolve(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        match handle.kind() {
            Kind::File => {}
            Kind::Pseudo => return Ok(self.stage.node(handle)),
            Kind::Covered | Kind::CoveredFile => return self.resolve_covered(handle, wait),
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
        (node.is_held() && node.handle().shares_subtree_with(handle)).then_some(node)
    }

    fn find(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        let branch = match self.branch_of(handle, wait) {
            // An open file outlasts a mount over it, or the replacement of its export's directory.
            Err(Error::Stale) => return self.open_file(handle).ok_or(Error::Stale),
            branch => branch?,
        };
        // The disk may have been away when the handle was verified.
        let handle = &handle.placed_like(&branch.root);
        if *handle == branch.root {
            return Ok(branch.root_node.clone());
        }
        if let Some(node) = self.cached_on(branch.mount_id, handle, wait)? {
            return Ok(node);
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        // An open file that has no name can be reached only through the mount that it was opened on.
        let open = self
            .open_file(handle)
            .filter(|it| Arc::ptr_eq(it.volume(), &branch.volume));
        if let Some(node) = open.as_ref().filter(|it| it.is_known_to_be_removed()) {
            return Ok(node.clone());
        }
        match self.find_on(&branch, handle) {
            Err(Error::Stale) => open.ok_or(Error::Stale),
            found => found,
        }
    }

    fn find_on(&self, branch: &Branch, handle: &Handle) -> Result<Node> {
        self.cache.make_room(&branch.volume, Wait::allowed())?;
        let found = match branch.volume.opens_by_handle {
            true => self.open_by_handle(branch, handle)?,
            false => self.locate(branch, handle)?,
        };
        let is_open = || self.cache.get(&handle.key()).is_some_and(|it| it.is_held());
        if found.handle != *handle || (found.status.stx_nlink == 0 && !is_open()) {
            return Err(Error::Stale);
        }
        Ok(self.cache.adopt(found, &branch.volume))
    }

    fn open_by_handle(&self, branch: &Branch, handle: &Handle) -> Result<Found> {
        let opened = sys::open_by_handle(branch.directory.as_fd(), &handle.kernel_handle());
        let found = opened
            .map_err(Error::from)
            .and_then(|fd| self.identify_in(branch, fd));
        found.map_err(|error| match error {
            Error::Delay | Error::Io => error,
            _ => Error::Stale,
        })
    }
}
