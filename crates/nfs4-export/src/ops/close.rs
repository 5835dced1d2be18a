//! CLOSE and DELEGRETURN: closing the descriptors that a file's state no longer needs.
//!
//! An open descriptor keeps a program from running, a FUSE file from being removed, and a disk from
//! being mounted read-only.

use super::*;
use crate::fs::{Opener, RecentStatus};
use crate::threads::known_not_to_wait;

impl Exports {
    /// Call it after the end of an open or a delegation, or after a change that was made without one.
    /// The caller should have dropped its nodes of the file.
    pub fn release_descriptors(
        &self,
        file: InodeKey,
        read_state: impl FnOnce() -> OpenAccess,
        wait: Wait,
    ) -> Result<()> {
        self.release_descriptors_with(file, read_state, &RecentStatus::default(), wait)
    }

    /// Like [`Self::release_descriptors`]. The attributes in `recent` may tell whether a close can wait.
    pub fn release_descriptors_with(
        &self,
        file: InodeKey,
        read_state: impl FnOnce() -> OpenAccess,
        recent: &RecentStatus,
        wait: Wait,
    ) -> Result<()> {
        let Some(node) = self.cache.get(&file) else {
            return Ok(());
        };
        let access = node.open_state().refresh(read_state);
        if !node.descriptors().exceed(access) && !node.is_gone() {
            return Ok(());
        }
        match wait {
            Wait::Allowed(_) => self.close_beyond(node, access, wait),
            Wait::Never if node.may_wait_on_close(recent.get(&node)) => Err(Error::WouldBlock),
            Wait::Never => known_not_to_wait(|| self.close_beyond(node, access, wait)),
        }
    }

    fn close_beyond(&self, mut node: Node, access: OpenAccess, wait: Wait) -> Result<()> {
        let file = node.key();
        // Closing a new file's only descriptor costs less than exchanging it for one that cannot write.
        if access == OpenAccess::None && (node.descriptors().is_base_open() || node.is_gone()) {
            drop(node);
            if self.cache.take_unused(&file).is_some() {
                return Ok(());
            }
            let Some(in_use) = self.cache.get(&file) else {
                return Ok(());
            };
            node = in_use;
        }
        match wait {
            Wait::Allowed(_) => close_unneeded(&node, OpenAccess::Write),
            Wait::Never => Opener::try_of(&node)
                .and_then(|opener| opener.close_beyond(OpenAccess::Write, wait).ok())
                .ok_or(Error::WouldBlock),
        }
    }

    /// Closes the writer of a file whose opens have lost the right to write.
    pub fn close_writer(&self, file: InodeKey, may_wait: MayWait) -> Result<()> {
        may_wait.check();
        let node = self.cache.get(&file);
        node.map_or(Ok(()), |node| close_unneeded(&node, OpenAccess::Read))
    }

    /// Ends a file's lease by closing the descriptor that carries it, so that the local program that
    /// waits for the lease does not find the file open for writing.
    pub fn close_leased_writer(
        &self,
        node: &Node,
        may_wait: MayWait,
        read_state: impl FnOnce() -> OpenAccess,
    ) -> Result<()> {
        may_wait.check();
        if node.open_state().refresh(read_state) == OpenAccess::Write {
            return Ok(());
        }
        if !node.sync_state().is_idle() {
            Flush::of_all_data(node).wait()?;
        }
        Opener::of(node).close_leased_writer()
    }

    /// Drops a file that may have been removed, and if so frees its space at once.
    pub fn release(&self, file: Node, may_wait: MayWait) {
        may_wait.check();
        self.cache.release(file);
    }
}

/// Closes the descriptors that go beyond `at_most` and the file's open access.
pub(super) fn close_unneeded(node: &Node, at_most: OpenAccess) -> Result<()> {
    let close = || Opener::of(node).close_beyond(at_most, Wait::allowed());
    let flush = || Flush::of_all_data(node).wait();
    // On a local file system no flush is needed: a read-only descriptor can collect a writeback error.
    if !node.sync_state().is_idle() && !node.fs().is_local() {
        // A failure reaches clients as a new write verifier.
        let _ = flush();
    }
    close().or_else(|_| {
        let _ = flush();
        close()
    })
}
