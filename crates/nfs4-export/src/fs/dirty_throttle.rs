//! Bounds the data that has been written to one file system and is not on its disk yet.

use super::{Filesystem, Node};
use crate::durability::Flush;
use crate::ops::Exports;
use crossbeam_utils::CachePadded;
use event_listener::Event;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Writers wait from when `high` bytes are unwritten until only `low` are. Writeback starts in the
/// background at half of `low`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watermarks {
    pub high: u64,
    pub low: u64,
}

impl Default for Watermarks {
    fn default() -> Self {
        Self {
            high: 256 << 20,
            low: 192 << 20,
        }
    }
}

pub(crate) struct DirtyThrottle {
    marks: Watermarks,
    counts: CachePadded<Counts>,
    congested: AtomicBool,
    uncongested: Event,
}

#[derive(Default)]
struct Counts {
    unwritten: AtomicU64,
    /// What has been added since writeback was last started for every file.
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

    /// Comes before a file counts the bytes as its own, so that the total never goes below zero.
    pub(crate) fn add(&self, bytes: u64) {
        if self.counts.unwritten.fetch_add(bytes, SeqCst) + bytes >= self.marks.high {
            self.congested.store(true, SeqCst);
            // A sync may have ended in between, and have found nobody to relieve.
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

    /// After `bytes` more were counted: whether the caller must start writeback. So what no sync is
    /// on its way to stays below the low watermark, and waiting writers are sure to be let in.
    fn is_writeback_due(&self, bytes: u64) -> bool {
        let threshold = self.marks.low / 2;
        let since = &self.counts.since_writeback;
        // One that loses the race must leave alone what has been counted after the winner.
        let claim = |count| (count > threshold).then_some(0);
        since.fetch_add(bytes, SeqCst) + bytes > threshold
            && self.unwritten() > threshold
            && since.fetch_update(SeqCst, SeqCst, claim).is_ok()
    }
}

impl Exports {
    /// Whether writers to this file's file system have to [wait](Self::wait_for_room).
    pub fn is_congested(&self, node: &Node) -> bool {
        node.fs().throttle.congested.load(SeqCst)
    }

    /// Waits, without holding a thread, until more may be written to this file's file system.
    pub async fn wait_for_room(&self, node: &Node) {
        while self.is_congested(node) {
            let uncongested = node.fs().throttle.uncongested.listen();
            if self.is_congested(node) {
                uncongested.await;
            }
        }
    }

    /// The bytes that count against the watermarks of this file's file system.
    pub fn unwritten_bytes(&self, node: &Node) -> u64 {
        node.fs().throttle.unwritten()
    }

    /// The same for all file systems together.
    pub fn all_unwritten_bytes(&self) -> u64 {
        let filesystems = self.filesystems.live();
        filesystems.iter().map(|it| it.throttle.unwritten()).sum()
    }

    /// Starts a sync of every file that has been written since its last one ended.
    pub fn flush_all(&self) -> Vec<Flush> {
        let is_unsynced = |node: &Node| !node.sync_state().is_idle();
        let flush = |node| Flush::of_data(node, node.sync_state().failures());
        let unsynced = self.cache.nodes_where(is_unsynced);
        unsynced.iter().map(flush).collect()
    }

    /// Counts a write to a file that now has `size` bytes.
    pub(crate) fn count_unwritten(&self, node: &Node, offset: u64, count: u64, size: u64) {
        const PAGE: u64 = 4096;
        let pages = (offset + count).next_multiple_of(PAGE) - offset / PAGE * PAGE;
        let (state, throttle) = (node.sync_state(), &node.fs().throttle);
        // However often it is overwritten, a file has no more unwritten pages than it has pages.
        let added = pages.min(
            size.next_multiple_of(PAGE)
                .saturating_sub(state.unwritten_bytes()),
        );
        if added == 0 {
            return;
        }
        throttle.add(added);
        state.add_unwritten(added);
        if throttle.is_writeback_due(added) {
            self.start_writeback(node.fs());
        }
    }

    fn start_writeback(&self, fs: &Filesystem) {
        let is_unwritten = |node: &Node| {
            std::ptr::eq(&**node.fs(), fs) && node.sync_state().unwritten_bytes() != 0
        };
        for node in self.cache.nodes_where(is_unwritten) {
            // Nobody waits for this: a failure reaches clients as a new write verifier.
            drop(Flush::of_data(&node, node.sync_state().failures()));
        }
    }
}
