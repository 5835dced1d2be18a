//! The file lease that backs a delegation.

use super::*;
use crate::coherence::{Excludes, FileLease};

impl Exports {
    /// Whether a lease would report every change. A FUSE daemon's files can change behind its mount.
    pub fn can_be_leased(&self, node: &Node) -> bool {
        node.fs().fs_type() != FsType::Fuse
    }

    /// Leases a regular file. Fails where a kernel lease or an inotify watch cannot be had, if a local
    /// program has the file open in conflict, if its lease is broken, or if too many files are pinned.
    ///
    /// The leases of one file are all as strict as the strictest has been. While the file is
    /// [prepared](Exports::prepare_locks) for write locks, they all exclude everyone.
    pub fn take_lease(
        &self,
        node: &Node,
        excludes: Excludes,
        may_wait: MayWait,
    ) -> Result<FileLease> {
        may_wait.check();
        node.require_regular()?;
        let pin = node.pin()?;
        let watcher = self.watcher.get()?;
        self.cache.make_room(node.fs(), may_wait.into())?;
        FileLease::take(node, excludes, pin, watcher)
    }
}
