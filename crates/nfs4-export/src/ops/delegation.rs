//! The file lease that backs a delegation.

use super::*;
use crate::coherence::{Excludes, FileLease};

impl Exports {
    /// Whether a lease is permitted, and would report every change. A FUSE daemon's files can change
    /// behind its mount.
    pub fn can_be_leased(&self, node: &Node) -> bool {
        self.takes_leases() && node.fs().fs_type() != FsType::Fuse
    }

    /// Whether any file can be leased.
    pub fn takes_leases(&self) -> bool {
        self.watcher.permits_leases()
    }

    /// Whether `name` is sure to be an entry of `directory` for a leased file. It checks no rights.
    pub fn is_named(
        &self,
        lease: &FileLease,
        directory: &Node,
        name: Name<'_>,
        may_wait: MayWait,
    ) -> bool {
        may_wait.check();
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let status = fs::statx(directory.fd(), name.as_bytes(), flags, fs::StatxFlags::INO);
        status.is_ok_and(|status| lease.is_of(&status))
    }

    /// Lets all local opens through. Call it before the process exits: a thread that hangs on a disk
    /// would keep the marks in force, with nobody to answer.
    pub fn stop_holding_opens(&self) {
        self.watcher.stop_holding_opens();
    }

    /// Leases a regular file. Fails where a kernel lease, a mark or an inotify watch cannot be had, if a
    /// local program has the file open in conflict, if its lease is broken, or if too many files are pinned.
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
