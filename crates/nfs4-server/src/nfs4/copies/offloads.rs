//! The asynchronous copies that are running, or whose end their client has yet to hear of.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nfs4_state::ClientId;
use nfs4_wire::{OffloadStatusResult, StateId};
use parking_lot::Mutex;

use crate::runtime::random;

/// One client may use 1/8 of the table.
const CLIENT_DIVISOR: usize = 8;

pub(crate) struct Offload {
    pub(crate) stateid: StateId,
    pub(super) client: ClientId,
    pub(super) progress: Mutex<OffloadStatusResult>,
    /// Held while a chunk is copied.
    pub(super) writing: tokio::sync::Mutex<()>,
    cancelled: AtomicBool,
}

impl Offload {
    pub(crate) fn progress(&self) -> OffloadStatusResult {
        self.progress.lock().clone()
    }

    /// Returns once the chunk in progress is written. No other follows.
    pub(super) async fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
        drop(self.writing.lock().await);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(SeqCst)
    }
}

/// A fixed table, small enough to search, with a lock for each entry.
pub(super) struct Offloads(Box<[Mutex<Option<Arc<Offload>>>]>);

impl Offloads {
    pub(super) fn new(entries: usize) -> Self {
        Self((0..entries).map(|_| Mutex::default()).collect())
    }

    /// Returns `None` if there is no room.
    pub(super) fn register(&self, client: ClientId) -> Option<Arc<Offload>> {
        let offload = Arc::new(Offload {
            stateid: StateId {
                seqid: 1,
                other: random::bytes().ok()?,
            },
            client,
            progress: Mutex::new(OffloadStatusResult {
                count: 0,
                complete: None,
            }),
            writing: tokio::sync::Mutex::new(()),
            cancelled: AtomicBool::new(false),
        });
        let mut entries = self.0.iter().map(Mutex::lock);
        *entries.find(|entry| entry.is_none())? = Some(Arc::clone(&offload));
        // Counted afterwards, so that concurrent requests cannot all slip under the limit.
        if self.of(client).count() > self.0.len().div_ceil(CLIENT_DIVISOR) {
            self.forget(&offload);
            return None;
        }
        Some(offload)
    }

    pub(super) fn find(&self, client: ClientId, stateid: StateId) -> Option<Arc<Offload>> {
        self.of(client).find(|offload| offload.stateid == stateid)
    }

    pub(super) fn forget(&self, offload: &Arc<Offload>) {
        for entry in &self.0 {
            entry.lock().take_if(|held| Arc::ptr_eq(held, offload));
        }
    }

    fn of(&self, client: ClientId) -> impl Iterator<Item = Arc<Offload>> {
        self.0
            .iter()
            .filter_map(move |entry| entry.lock().clone().filter(|it| it.client == client))
    }
}
