//! What an asynchronous copy shares with OFFLOAD_STATUS and OFFLOAD_CANCEL.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nfs4_export::Handle;
use nfs4_state::ClientId;
use nfs4_wire::{OffloadStatusResult, StateId};
use parking_lot::Mutex;

use crate::runtime::random;

pub(crate) struct Offload {
    pub(crate) stateid: StateId,
    pub(super) client: ClientId,
    /// The source and the target, once it has started.
    pub(super) files: OnceLock<[Handle; 2]>,
    pub(super) progress: Mutex<OffloadStatusResult>,
    /// Held while a chunk is copied.
    pub(super) writing: tokio::sync::Mutex<()>,
    cancelled: AtomicBool,
}

impl Offload {
    pub(super) fn new(client: ClientId) -> Option<Self> {
        let (other, complete) = (random::bytes().ok()?, None);
        Some(Self {
            stateid: StateId { seqid: 1, other },
            client,
            files: OnceLock::new(),
            progress: Mutex::new(OffloadStatusResult { count: 0, complete }),
            writing: tokio::sync::Mutex::new(()),
            cancelled: AtomicBool::new(false),
        })
    }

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
