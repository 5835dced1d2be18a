//! Bounds, without a lock, the written data of one file system that is not on its disk yet.

use crate::settings::Watermarks;
use crossbeam_utils::CachePadded;
use event_listener::Event;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

pub(crate) struct DirtyThrottle {
    marks: Watermarks,
    counts: CachePadded<Counts>,
    congested: AtomicBool,
    uncongested: Event,
}

#[derive(Default)]
struct Counts {
    unwritten: AtomicU64,
    /// The bytes added since writeback was last started for every file.
    since_writeback: AtomicU64,
}

impl DirtyThrottle {
    pub(crate) fn new(marks: Watermarks) -> Self {
        Self {
            marks,
            counts: CachePadded::default(),
            congested: AtomicBool::new(false),
            uncongested: Event::new(),
        }
    }

    pub(crate) fn unwritten(&self) -> u64 {
        self.counts.unwritten.load(SeqCst)
    }

    /// Call it before the file counts the bytes as its own, so that the total never goes below zero.
    pub(crate) fn add(&self, bytes: u64) {
        if self.counts.unwritten.fetch_add(bytes, SeqCst) + bytes >= self.marks.high {
            self.congested.store(true, SeqCst);
            // A sync may have ended in between, before `congested` was set.
            self.subtract(0);
        }
    }

    pub(crate) fn subtract(&self, bytes: u64) {
        let left = self.counts.unwritten.fetch_sub(bytes, SeqCst) - bytes;
        if left <= self.marks.low && self.congested.load(SeqCst) {
            self.congested.store(false, SeqCst);
            self.uncongested.notify(usize::MAX);
        }
    }

    /// Whether the caller must start writeback, now that `bytes` more are counted. This keeps the data
    /// that no sync will cover below the low watermark, so waiting writers are sure to be woken.
    pub(crate) fn is_writeback_due(&self, bytes: u64) -> bool {
        let threshold = self.marks.low / 2;
        let since = &self.counts.since_writeback;
        // A caller that loses the race must not reset what has been counted after the winner.
        let claim = |count| (count > threshold).then_some(0);
        since.fetch_add(bytes, SeqCst) + bytes > threshold
            && self.unwritten() > threshold
            && since.fetch_update(SeqCst, SeqCst, claim).is_ok()
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.congested.load(SeqCst)
    }

    pub(crate) async fn wait_for_room(&self) {
        while self.is_congested() {
            let uncongested = self.uncongested.listen();
            if self.is_congested() {
                uncongested.await;
            }
        }
    }
}
