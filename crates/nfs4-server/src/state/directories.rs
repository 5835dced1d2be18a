//! Keeping the caches of clients right when directories are delegated to them.
//!
//! While Linux holds a directory's delegation, it takes any new change attribute for its own doing,
//! and keeps the names that it has cached. That includes the values in the replies that grant and
//! return the delegation. So a client gets one only if it has seen the present value, and the value
//! advances after the return if the directory has changed without a recall before it.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nfs4_export::InodeKey;
use nfs4_state::ClientId;

use super::{Backend, convert};
use crate::runtime::clock;

const ENTRIES: usize = 1 << 16;

/// The change attribute that each client was last given for each directory. It takes no lock. Pairs
/// that share an entry only cost each other a delegation.
pub(crate) struct SeenChanges {
    hasher: RandomState,
    entries: Box<[AtomicU64]>,
}

impl SeenChanges {
    pub(crate) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            entries: (0..ENTRIES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub(crate) fn note(&self, client: ClientId, directory: InodeKey, change: u64) {
        let (entry, value) = self.entry(client, directory, change);
        // Reads first, to spare the cache line the write.
        if entry.load(Relaxed) != value {
            entry.store(value, Relaxed);
        }
    }

    pub(crate) fn contains(&self, client: ClientId, directory: InodeKey, change: u64) -> bool {
        let (entry, value) = self.entry(client, directory, change);
        entry.load(Relaxed) == value
    }

    fn entry(&self, client: ClientId, directory: InodeKey, change: u64) -> (&AtomicU64, u64) {
        let hash = self.hasher.hash_one((client, directory));
        (&self.entries[hash as usize % ENTRIES], hash ^ change)
    }
}

impl Backend {
    /// Reads some of the local changes of delegated directories, and recalls those. Says whether
    /// there was anything to read.
    pub(crate) fn recall_changed_directories(&self) -> bool {
        let changed = (self.exports.directory_watcher()).and_then(|it| it.take_changed());
        changed.map(|it| self.recall_directories(it)).is_some()
    }

    pub(crate) fn recall_removed_directories(&self) {
        if let Some(watcher) = self.exports.directory_watcher() {
            self.recall_directories(watcher.find_removed());
        }
    }

    fn recall_directories(&self, directories: Vec<InodeKey>) {
        for directory in directories {
            self.state
                .recall(convert::file_key(directory), clock::now());
        }
    }
}
