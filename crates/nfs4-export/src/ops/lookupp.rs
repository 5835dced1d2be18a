//! LOOKUPP.

use super::Exports;
use crate::access::Need;
use crate::credentials::ExportCaller;
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::handle::HandleKind;
use crate::resolve::Subtree;
use crate::sys::{self, ENTRY_FLAGS};
use crate::threads::MayWait;
use rustix::fs::{Access, ResolveFlags};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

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
        let handle = directory.handle();
        match handle.kind() {
            HandleKind::File => {}
            HandleKind::Pseudo => {
                let table = self.table.snapshot();
                let pseudo_node = table
                    .pseudo_nodes
                    .get(&handle.export_id())
                    .ok_or(Error::Stale)?;
                return self
                    .namespace
                    .parent_of_path(caller.peer(), &pseudo_node.path, may_wait);
            }
            HandleKind::Covered | HandleKind::CoveredFile => {
                let parent =
                    self.verify(self.table.pseudo_fs().parent_of_covered(handle).as_bytes())?;
                return self.resolve(&parent, may_wait.into());
            }
        }
        let status = directory.status()?;
        let subtree = self.subtrees.subtree_of(handle, may_wait.into())?;
        if *handle == subtree.root {
            self.access.require_access(
                caller,
                directory,
                &status,
                Access::EXEC_OK,
                may_wait.into(),
            )?;
            return self
                .namespace
                .parent_of_path(caller.peer(), &subtree.path()?, may_wait);
        }
        self.cache.make_room(directory.fs(), may_wait.into())?;
        let search = Need::Rights(directory, Access::EXEC_OK);
        let parent = self
            .access
            .act_for(caller, search, || open_parent(directory.fd()))?;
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
}

fn open_parent(directory: BorrowedFd<'_>) -> Result<OwnedFd> {
    sys::open_at(directory, c"..", ENTRY_FLAGS, ResolveFlags::NO_XDEV).map_err(
        |errno| match errno {
            Errno::XDEV => Error::NoEnt,
            _ => errno.into(),
        },
    )
}
