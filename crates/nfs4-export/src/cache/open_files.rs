//! What clients' state needs of a file, and so which of its descriptors stay open.
//!
//! A file that is open or delegated keeps its node, and so outlives a local removal. Whatever its
//! state no longer needs is closed: an open descriptor keeps a program from running, a FUSE file
//! from being removed, and a disk from being mounted read-only.

use crate::durability::Flush;
use crate::error::{Error, Result};
use crate::fs::{Node, Opener};
use crate::handle::InodeKey;
use crate::ops::Exports;
use crate::sys::FsType;
use crate::threads::{MayWait, Wait, found_not_to_wait};
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

/// The most that any open or delegation of a file may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OpenAccess {
    None,
    Read,
    Write,
}

/// A node's copy of its file's [`OpenAccess`].
#[derive(Default)]
pub(crate) struct OpenState {
    value: AtomicU8,
    /// Zero until one is noted.
    client: AtomicU64,
    /// Keeps an older reading of the state from replacing a newer one. It comes before state locks.
    updating: Mutex<()>,
}

impl OpenState {
    pub(crate) fn get(&self) -> OpenAccess {
        [OpenAccess::None, OpenAccess::Read, OpenAccess::Write]
            [usize::from(self.value.load(SeqCst))]
    }

    fn raise(&self, access: OpenAccess) {
        let _updating = self.updating.lock();
        self.value.fetch_max(access as u8, SeqCst);
    }

    fn refresh(&self, read_state: impl FnOnce() -> OpenAccess) -> OpenAccess {
        let _updating = self.updating.lock();
        let access = read_state();
        self.value.store(access as u8, SeqCst);
        if access == OpenAccess::None {
            self.client.store(0, Relaxed);
        }
        access
    }
}

impl Node {
    /// Stands for the holder of a file that has several, or none that is known.
    pub(crate) const NO_SINGLE_CLIENT: u64 = u64::MAX;

    /// Tells whose state holds the file. Whoever holds the most files loses descriptors first.
    pub fn note_client(&self, client: u64) {
        let cell = &self.open_state().client;
        match cell.load(Relaxed) {
            0 => cell.store(client, Relaxed),
            known if known == client || known == Self::NO_SINGLE_CLIENT => {}
            _ => cell.store(Self::NO_SINGLE_CLIENT, Relaxed),
        }
    }

    /// `None` unless the file is held.
    pub(crate) fn client(&self) -> Option<u64> {
        self.is_open()
            .then(|| match self.open_state().client.load(Relaxed) {
                0 => Self::NO_SINGLE_CLIENT,
                client => client,
            })
    }

    /// Follows the reservation of an open.
    pub fn raise_open_access(&self, access: OpenAccess) {
        self.open_state().raise(access);
    }

    /// For I/O through a stateid. The file may have left the cache since it was opened.
    pub fn ensure_open_access(&self, access: OpenAccess) {
        if self.open_state().get() < access {
            self.raise_open_access(access);
        }
    }

    /// Whether I/O without an open has left a descriptor that a local program could trip over: a
    /// writer, or on FUSE any. One with unsynced writes is likely to be used again.
    pub fn has_stray_descriptor(&self) -> bool {
        let needed = match self.fs().properties.fs_type {
            FsType::Fuse => self.open_state().get(),
            _ => self.open_state().get().max(OpenAccess::Read),
        };
        self.descriptors().exceed(needed) && !self.sync_state().has_unsynced_data()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open_state().get() != OpenAccess::None
    }

    pub(crate) fn refresh_open_access(
        &self,
        read_state: impl FnOnce() -> OpenAccess,
    ) -> OpenAccess {
        self.open_state().refresh(read_state)
    }

    /// Closes the descriptors that go beyond `at_most` and the file's hold.
    pub(crate) fn close_unneeded(&self, at_most: OpenAccess) -> Result<()> {
        let close = || Opener::of(self).close_beyond(at_most, Wait::allowed());
        let flush = || Flush::of_data(self, self.sync_state().failures()).wait();
        // Elsewhere a descriptor for reading can stay to collect a writeback error.
        if !self.sync_state().is_idle() && !self.fs().is_local() {
            // A failure reaches clients as a new write verifier.
            let _ = flush();
        }
        close().or_else(|_| {
            let _ = flush();
            close()
        })
    }
}

impl Exports {
    /// Opens a file for an OPEN that has been permitted, where a later open could fail or differ.
    pub fn open_descriptor(&self, node: &Node, access: OpenAccess, wait: Wait) -> Result<()> {
        let (write, descriptors) = (access == OpenAccess::Write, node.descriptors());
        let is_open = match write {
            true => descriptors.cached_writer().is_some(),
            false => descriptors.cached(false).is_some(),
        };
        // Opening a guarded file for writing would cost the client its own read delegation.
        if is_open || node.lease_state().get().is_some() || (!write && can_always_be_read(node)?) {
            return Ok(());
        }
        match (wait, write) {
            (Wait::Never, _) => Err(Error::WouldBlock),
            (Wait::Allowed(_), true) => self.writer(node).map(drop),
            (Wait::Allowed(_), false) => self.descriptor(node, false).map(drop),
        }
    }

    /// Follows the end of an open or a delegation, or a change that was made without one. The caller
    /// should have dropped its nodes of the file.
    pub fn release_descriptors(
        &self,
        file: InodeKey,
        read_state: impl FnOnce() -> OpenAccess,
        wait: Wait,
    ) -> Result<()> {
        let Some(node) = self.cache.get(&file) else {
            return Ok(());
        };
        let access = node.refresh_open_access(read_state);
        if !node.descriptors().exceed(access) && !node.is_gone() {
            return Ok(());
        }
        match wait {
            Wait::Allowed(_) => self.close_beyond(node, access, wait),
            Wait::Never if node.may_wait_on_close() => Err(Error::WouldBlock),
            Wait::Never => found_not_to_wait(|| self.close_beyond(node, access, wait)),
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
            Wait::Allowed(_) => node.close_unneeded(OpenAccess::Write),
            Wait::Never => Opener::try_of(&node)
                .and_then(|opener| opener.close_beyond(OpenAccess::Write, wait).ok())
                .ok_or(Error::WouldBlock),
        }
    }

    /// For a file whose opens have lost the right to write.
    pub fn close_writer(&self, file: InodeKey, may_wait: MayWait) -> Result<()> {
        may_wait.check();
        let node = self.cache.get(&file);
        node.map_or(Ok(()), |node| node.close_unneeded(OpenAccess::Read))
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
        if node.refresh_open_access(read_state) == OpenAccess::Write {
            return Ok(());
        }
        if !node.sync_state().is_idle() {
            Flush::of_data(node, node.sync_state().failures()).wait()?;
        }
        Opener::of(node).close_leased_writer()
    }
}

/// Whether the server can open a file whatever happens to its name and its mode.
fn can_always_be_read(node: &Node) -> Result<bool> {
    let fs = node.fs();
    // Opening by handle takes the capability that overrides modes.
    Ok(fs.is_local()
        && (fs.opens_by_handle || node.status()?.stx_uid == rustix::process::geteuid().as_raw()))
}
