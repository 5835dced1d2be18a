//! The watch that backs a directory's delegation.

use super::*;
use crate::coherence::DirectoryWatch;
use crate::fs::PinUse;

impl Exports {
    /// `None` if the server cannot use fanotify, and so can watch no directory.
    pub fn directory_watcher(&self) -> Option<&Arc<DirectoryWatcher>> {
        self.directory_watcher.as_ref()
    }

    /// Whether a watch would report every change. Other file systems can change behind their mounts.
    pub fn can_be_watched(&self, directory: &Node) -> bool {
        self.directory_watcher.is_some() && !directory.is_virtual() && directory.fs().is_local()
    }

    /// Fails if the caller may not list the directory, if too many files are pinned, if the kernel
    /// gives no mark, or if the server could not [advance its change](Self::advance_change).
    pub fn watch_directory(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        may_wait: MayWait,
    ) -> Result<DirectoryWatch> {
        may_wait.check();
        directory.require_directory()?;
        let watcher = self.directory_watcher().ok_or(Error::Delay)?;
        (self.access).require_rights(caller, directory, Access::READ_OK)?;
        if directory.is_mounted_read_only()? {
            return Err(Error::ReadOnly);
        }
        watcher.watch(directory.pin_for(PinUse::Delegation)?)
    }

    /// Moves ctime, and with it the change attribute. It needs no permission.
    pub fn advance_change(&self, directory: &Node, may_wait: MayWait) -> Result<()> {
        may_wait.check();
        let _update = directory.lock_for_update();
        fs::chownat(directory.fd(), c"", None, None, AtFlags::EMPTY_PATH)?;
        directory.note_change();
        Ok(())
    }
}
