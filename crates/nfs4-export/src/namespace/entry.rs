//! Going from a directory to one of its entries, as one client sees it.

use super::crossing_locks::CrossingTarget;
use super::{Namespace, Node};
use crate::error::{Error, Result};
use crate::export_table::Export;
use crate::name::Name;
use crate::policy::Peer;
use crate::resolve::{OpenEntry, open_entry};
use crate::threads::{MayWait, Wait};
use std::hash::BuildHasher;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

impl Namespace {
    pub(crate) fn root_node(&self, peer: &Peer, wait: Wait) -> Result<Node> {
        let table = self.table.snapshot();
        for export in table.roots_for(peer) {
            if let Some(root) = self.enter(export, wait)? {
                return Ok(root);
            }
        }
        Ok(table.pseudo_root().pseudo.clone())
    }

    /// The directory at an export's path now. Fails with `Unavailable` if clients should wait.
    pub(super) fn enter(&self, export: &Export, wait: Wait) -> Result<Option<Node>> {
        match self.subtrees.root_of(export, Wait::Never) {
            Err(Error::WouldBlock) if wait != Wait::Never => {
                let path = rustc_hash::FxBuildHasher.hash_one(&export.source.spec.path);
                let enter = || self.subtrees.root_of(export, wait);
                self.crossing_locks.run(CrossingTarget::Export(path), enter)
            }
            root => root,
        }
    }

    pub(crate) fn virtual_entry(
        &self,
        peer: &Peer,
        directory: &Node,
        name: Name<'_>,
        wait: Wait,
    ) -> Result<Node> {
        let table = self.table.snapshot();
        let child = table.pseudo_child(directory.handle(), name.as_bytes());
        let child = child.ok_or(Error::NoEnt)?;
        if let Some(export) = child.export_for(peer)
            && let Some(root) = self.enter(export, wait)?
        {
            return Ok(root);
        }
        child.pseudo_for(peer).cloned().ok_or(Error::NoEnt)
    }

    /// Finds an entry as `peer` sees it, with the server's rights.
    pub(crate) fn entry_for(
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

    pub(crate) fn node_for_entry(
        &self,
        peer: &Peer,
        directory: &Node,
        name: Name<'_>,
        entry: OwnedFd,
        wait: Wait,
    ) -> Result<Node> {
        let status = directory.fs().entry_status(entry.as_fd(), b"")?;
        if self.may_leave_subtree(directory, name, &status) {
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
        let resolver = &self.resolver;
        if let Some(node) = resolver.cached_entry(directory, &status) {
            resolver.index_entry(directory, name, status.stx_ino);
            return Ok(node);
        }
        self.cache.make_room(directory.fs(), wait)?;
        let found = resolver.identify_entry(directory, name, entry, status)?;
        Ok(resolver.adopt_entry(directory, name, found))
    }

    /// Goes down from the client's root, and so reaches only what lookups would.
    pub(crate) fn parent_of_path(
        &self,
        peer: &Peer,
        path: &Path,
        may_wait: MayWait,
    ) -> Result<Node> {
        let table = self.table.snapshot_arc();
        let parent = path.parent().ok_or(Error::NoEnt)?;
        let way = parent.strip_prefix(table.root_path_for(peer));
        let mut names = way.map_err(|_| Error::NoEnt)?.iter();
        names.try_fold(self.root_node(peer, may_wait.into())?, |directory, name| {
            self.entry_for(peer, &directory, Name::new(name.as_bytes())?, may_wait)
        })
    }
}
