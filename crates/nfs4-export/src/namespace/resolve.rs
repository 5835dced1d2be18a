//! From a client's handle to its file, in whichever subtree that lies.

use super::Namespace;
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::handle::{Handle, HandleKind};
use crate::threads::Wait;

impl Namespace {
    pub(crate) fn verify(&self, bytes: &[u8]) -> Result<Handle> {
        self.signer
            .verify(bytes, |handle| self.subtrees.fs_ids_of(handle))
    }

    pub(crate) fn resolve(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        match handle.kind() {
            HandleKind::File => {}
            HandleKind::Pseudo => return Ok(self.table.pseudo_fs().node(handle)),
            HandleKind::Covered | HandleKind::CoveredFile => {
                return self.resolve_covered(handle, wait);
            }
        }
        let cached = match self.subtrees.checked_mount(handle) {
            Some(mount) => self.resolver.cached_on(mount, handle, wait)?,
            None => None,
        };
        let node = cached.map_or_else(|| self.find(handle, wait), Ok)?;
        if node.is_gone() {
            return Err(Error::Stale);
        }
        self.require_uncovered(&node, wait)?;
        Ok(node)
    }

    fn find(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        let subtree = match self.subtrees.subtree_of(handle, wait) {
            // An open file outlasts a mount over it, or the replacement of its export's directory.
            Err(Error::Stale) => return self.resolver.open_file(handle).ok_or(Error::Stale),
            subtree => subtree?,
        };
        self.resolver.find_in(&subtree, handle, wait)
    }
}
