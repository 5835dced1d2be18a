//! One file's part in group commit: who waits for its next sync, and what it has unsynced.
//!
//! `queue` and `unwritten` are leaf locks, and are never held during a sync.

use super::{Error, Node, Result};
use crate::fs::unwritten::{PiecesBefore, Unwritten};
use atomic_waker::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

#[derive(Debug)]
pub(crate) struct SyncWaiter {
    syncs_left: AtomicUsize,
    error: OnceLock<Error>,
    waker: AtomicWaker,
}

impl SyncWaiter {
    pub(crate) fn new(syncs: usize) -> Arc<Self> {
        Arc::new(Self {
            syncs_left: AtomicUsize::new(syncs),
            error: OnceLock::new(),
            waker: AtomicWaker::new(),
        })
    }

    pub(crate) fn report(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.error.get_or_init(|| error);
        }
        if self.syncs_left.fetch_sub(1, SeqCst) == 1 {
            self.waker.wake();
        }
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Result<()>> {
        self.waker.register(waker);
        match self.syncs_left.load(SeqCst) {
            0 => Poll::Ready(self.error.get().copied().map_or(Ok(()), Err)),
            _ => Poll::Pending,
        }
    }
}

/// A file has one sync at a time, because of two only one would see a writeback error.
#[derive(Default)]
pub(crate) struct SyncState {
    queue: Mutex<SyncQueue>,
    unsynced_data: AtomicBool,
    /// The file's part of the dirty throttle's count.
    unwritten: Mutex<Unwritten>,
    writing_back: Mutex<()>,
    creation_is_durable: AtomicBool,
    failures: AtomicU64,
}

#[derive(Default)]
struct SyncQueue {
    waiting: Vec<Arc<SyncWaiter>>,
    /// Whether the file is queued in a pool or being synced.
    scheduled: bool,
    last_error: Option<Error>,
}

impl SyncState {
    pub(crate) fn note_write(&self) {
        self.unsynced_data.store(true, SeqCst);
    }

    pub(crate) fn unwritten(&self) -> MutexGuard<'_, Unwritten> {
        self.unwritten.lock()
    }

    /// Held while a piece is written back, until its error is recorded. A sync takes it before it
    /// answers, since that piece may have been told of an error in the sync's data.
    pub(crate) fn lock_for_writeback(&self) -> MutexGuard<'_, ()> {
        self.writing_back.lock()
    }

    pub(crate) fn unwritten_bytes(&self) -> u64 {
        self.unwritten().bytes()
    }

    pub(crate) fn has_unsynced_data(&self) -> bool {
        self.unsynced_data.load(SeqCst)
    }

    /// Whether all that was written has been synced, and no sync is under way.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_unsynced_data() && !self.queue.lock().scheduled
    }

    pub(crate) fn is_creation_durable(&self) -> bool {
        self.creation_is_durable.load(SeqCst)
    }

    pub(crate) fn note_creation_durable(&self) {
        self.creation_is_durable.store(true, SeqCst);
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(SeqCst)
    }

    /// Fails with the last error, if a sync has failed since `failures` was read.
    pub(crate) fn check_since(&self, failures: u64) -> Result<()> {
        match self.failures() == failures {
            true => Ok(()),
            false => Err(self.queue.lock().last_error.unwrap_or(Error::Io)),
        }
    }

    /// Returns whether the caller must submit the file to a pool.
    pub(crate) fn add_waiter(&self, waiter: &Arc<SyncWaiter>) -> bool {
        let mut queue = self.queue.lock();
        queue.waiting.push(Arc::clone(waiter));
        !std::mem::replace(&mut queue.scheduled, true)
    }

    /// Takes the waiters and the unwritten pieces that a sync beginning now covers.
    pub(crate) fn begin_sync(&self, piece_bytes: u64) -> (Vec<Arc<SyncWaiter>>, PiecesBefore) {
        let waiting = std::mem::take(&mut self.queue.lock().waiting);
        self.unsynced_data.store(false, SeqCst);
        (waiting, self.unwritten().queue_fresh(piece_bytes))
    }

    /// Returns whether new waiters need another sync.
    pub(crate) fn end_sync(&self) -> bool {
        let mut queue = self.queue.lock();
        queue.scheduled = !queue.waiting.is_empty();
        queue.scheduled
    }
}

impl Node {
    /// Records a writeback error. The write verifier changes first, before any waiter can be answered.
    pub(crate) fn note_sync_failure(&self, error: Error) {
        self.fs().note_sync_failure(Some(self.fd()), error);
        self.0.sync.queue.lock().last_error = Some(error);
        self.0.sync.failures.fetch_add(1, SeqCst);
    }
}
