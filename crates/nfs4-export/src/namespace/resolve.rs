//! From a client's handle to its file, in whichever subtree that lies.
//!
//! Neither a mount nor an unmount changes the directory around the mount point, so a client would
//! keep what it has cached of that name for ever. The old handle is STALE, to make it look again.

use super::Namespace;
use crate::error::{Error, Result};
use crate::export_table::PseudoFs;
use crate::fs::{InodeLocation, Mounts, Node};
use crate::handle::{Handle, HandleKind};
use crate::sys::FileType;
use crate::threads::Wait;

impl Namespace {
    pub(crate) fn verify(&self, bytes: &[u8]) -> Result<Handle> {
        self.signer.verify(bytes, |it| self.subtrees.fs_ids_of(it))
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

    /// Fails with `Stale` for a directory that something has been mounted on or above, so that
    /// nothing is written beneath that mount.
    fn require_uncovered(&self, node: &Node, wait: Wait) -> Result<()> {
        let generation = self.mounts.generation();
        if node.file_type() != FileType::Directory || node.was_uncovered_in(generation) {
            return Ok(());
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        let subtree = self.subtrees.subtree_of(node.handle(), wait)?;
        // A directory that lies too deep to have a path, or outside its export, is not checked.
        if let (Ok(path), Ok(start)) = (subtree.path_of(node.fd()), subtree.path()) {
            let mut inside = path.ancestors().take_while(|step| step.starts_with(&start));
            let nearest = inside.find_map(|step| InodeLocation::at(step, wait));
            if nearest.is_some_and(|it| it.mount != subtree.mount_id) {
                return Err(Error::Stale);
            }
        }
        node.note_uncovered_in(generation);
        Ok(())
    }

    /// The empty stand-in for a mount that may not be entered, for as long as that mount is there.
    fn resolve_covered(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        let parent = self.verify(self.table.pseudo_fs().parent_of_covered(handle).as_bytes())?;
        let parent = self.resolve(&parent, wait)?;
        let Ok(path) = parent.fs().context().path_of(parent.fd()) else {
            return Ok(self.table.pseudo_fs().node(handle));
        };
        let name = PseudoFs::covered_name_id(handle).ok_or(Error::Stale)?;
        let is_listed = |mounts: &Mounts| mounts.has_point_in(&path, name);
        if !is_listed(&*self.mounts.current(wait)?) {
            if wait == Wait::Never {
                return Err(Error::WouldBlock);
            }
            if !is_listed(&*self.mounts.read()?) {
                return Err(Error::Stale);
            }
        }
        Ok(self.table.pseudo_fs().node(handle))
    }
}
