//! LOOKUPP.

use super::*;
use crate::resolve::Subtree;
use crate::sys::ENTRY_FLAGS;
use rustix::fs::ResolveFlags;
use std::path::Path;

impl Exports {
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
        let (handle, wait) = (directory.handle(), may_wait.into());
        let parent_of = |path: &Path| self.namespace.parent_of_path(caller.peer(), path, may_wait);
        match handle.kind() {
            HandleKind::File => {}
            HandleKind::Pseudo => {
                let table = self.table.snapshot();
                return parent_of(&table.pseudo_node(handle).ok_or(Error::Stale)?.path);
            }
            HandleKind::Covered | HandleKind::CoveredFile => {
                let parent = self.table.pseudo_fs().parent_of_covered(handle);
                return self.resolve(&self.verify(parent.as_bytes())?, wait);
            }
        }
        let status = directory.status()?;
        let subtree = self.subtrees.subtree_of(handle, wait)?;
        if *handle == subtree.root {
            (self.access).require_access(caller, directory, &status, Access::EXEC_OK, wait)?;
            return parent_of(&subtree.path()?);
        }
        self.cache.make_room(directory.fs(), wait)?;
        let search = Need::Rights(directory, Access::EXEC_OK);
        let open = || open_parent(directory.fd());
        let parent = self.access.act_for(caller, search, open)?;
        let found = match self.levels_below(&subtree, parent.as_fd())? {
            0 => subtree.open_root()?,
            _ => self.resolver.identify_parent(directory, parent)?,
        };
        Ok(self.cache.get_or_insert(found, directory.fs()))
    }

    /// Climbs to the root, because a directory keeps its handle when it is moved out of the export.
    fn levels_below(&self, subtree: &Subtree, start: BorrowedFd<'_>) -> Result<usize> {
        let mut reached: Option<OwnedFd> = None;
        let mut previous = None;
        let mut levels = 0;
        loop {
            let directory = reached.as_ref().map_or(start, AsFd::as_fd);
            let status = sys::status_of(directory)?;
            let same_device = sys::device(&status) == subtree.fs.device();
            if same_device && status.stx_ino == subtree.location().inode {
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
}

fn open_parent(directory: BorrowedFd<'_>) -> Result<OwnedFd> {
    match sys::open_at(directory, c"..", ENTRY_FLAGS, ResolveFlags::NO_XDEV) {
        Err(Errno::XDEV) => Err(Error::NoEnt),
        opened => Ok(opened?),
    }
}
