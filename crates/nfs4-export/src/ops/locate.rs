//! Where files are, for an administrator who asks about a path.

use super::*;
use crate::fs::{FileLocation, PathScope};
use crate::threads::without_waiting;
use std::path::PathBuf;

impl Exports {
    /// `None` if the path lies in no export and holds none. It has no symlinks.
    pub fn scope_of(&self, path: PathBuf) -> Option<PathScope> {
        let scope = PathScope::new(path, self.mounts.now());
        self.overlaps_an_export(&scope).then_some(scope)
    }

    fn overlaps_an_export(&self, scope: &PathScope) -> bool {
        let table = self.table.snapshot();
        (table.exports().iter()).any(|it| scope.overlaps(&it.spec.path))
    }

    /// The path of a handle's export, whether or not it is served at present.
    pub fn export_path_of(&self, handle: &Handle) -> Option<PathBuf> {
        let table = self.table.snapshot();
        Some(table.export(handle.export_id())?.spec.path.clone())
    }

    /// Where a file is, if the server has it open. It waits for no disk.
    pub fn cached_location(&self, handle: &Handle) -> Option<FileLocation> {
        let node = self.cache.peek(&handle.key())?;
        // After a lazy unmount the kernel leaves the mount point out of the path.
        let is_right = node.handle().shares_subtree_with(handle)
            && self.mounts.now().contains(node.mount_id());
        let location = is_right.then(|| FileLocation::of(&node));
        without_waiting(|| drop(node));
        location?
    }

    /// After `Searching`, ask again.
    pub fn find_location(&self, handle: &Handle, may_wait: MayWait) -> Result<FileLocation> {
        let path = self.path_of(handle, may_wait)?;
        FileLocation::at(path, &self.resolve(handle, may_wait.into())?).ok_or(Error::Stale)
    }
}
