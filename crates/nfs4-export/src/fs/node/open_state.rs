//! What clients' opens and delegations need of a file, and whose they are.
//!
//! This is a copy of what the server's state says. It decides which descriptors stay open.

use super::{FsType, Node};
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

#[derive(Default)]
pub(crate) struct OpenState {
    value: AtomicU8,
    /// The client that has the file open. Zero until one is noted.
    client: AtomicU64,
    /// Keeps an older reading of the state from replacing a newer one. It comes before state locks.
    updating: Mutex<()>,
}

impl OpenState {
    pub(crate) fn get(&self) -> OpenAccess {
        const ALL: [OpenAccess; 3] = [OpenAccess::None, OpenAccess::Read, OpenAccess::Write];
        ALL[usize::from(self.value.load(SeqCst))]
    }

    /// Replaces the copy with what the server's state says now.
    pub(crate) fn refresh(&self, read_state: impl FnOnce() -> OpenAccess) -> OpenAccess {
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
    /// The value of `client` for a file that several clients have open, or no known one.
    pub(crate) const NO_SINGLE_CLIENT: u64 = u64::MAX;

    /// Notes which client has the file open. The client with the most files loses descriptors first.
    pub fn note_client(&self, client: u64) {
        let cell = &self.open_state().client;
        match cell.load(Relaxed) {
            0 => cell.store(client, Relaxed),
            known if known == client || known == Self::NO_SINGLE_CLIENT => {}
            _ => cell.store(Self::NO_SINGLE_CLIENT, Relaxed),
        }
    }

    /// `None` unless the file is open or delegated.
    pub(crate) fn client(&self) -> Option<u64> {
        let client = || match self.open_state().client.load(Relaxed) {
            0 => Self::NO_SINGLE_CLIENT,
            client => client,
        };
        self.is_open().then(client)
    }

    /// Call it after an open has been reserved.
    pub fn raise_open_access(&self, access: OpenAccess) {
        let _updating = self.open_state().updating.lock();
        self.open_state().value.fetch_max(access as u8, SeqCst);
    }

    /// For I/O through a stateid. The file may have left the cache since it was opened.
    pub fn ensure_open_access(&self, access: OpenAccess) {
        if self.open_state().get() < access {
            self.raise_open_access(access);
        }
    }

    /// Whether I/O without an open has left a descriptor that could obstruct a local program: a writer,
    /// or on FUSE any. One with unsynced writes is likely to be used again, and does not count.
    pub fn has_stray_descriptor(&self) -> bool {
        let needed = match self.fs().fs_type() {
            FsType::Fuse => self.open_state().get(),
            _ => self.open_state().get().max(OpenAccess::Read),
        };
        self.descriptors().exceed(needed) && !self.sync_state().has_unsynced_data()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open_state().get() != OpenAccess::None
    }
}
