//! A lock-free counting filter of inode numbers. It has false positives, but no false negatives.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

const BUCKETS: usize = 16381;

pub(crate) struct InodeFilter(Arc<[AtomicU32]>);

/// Keeps an inode number in the filter.
pub(crate) struct FilterEntry(Arc<[AtomicU32]>, usize);

impl InodeFilter {
    pub(crate) fn new() -> Self {
        Self((0..BUCKETS).map(|_| AtomicU32::new(0)).collect())
    }

    pub(crate) fn mark(&self, inode: u64) -> FilterEntry {
        self.0[bucket(inode)].fetch_add(1, SeqCst);
        FilterEntry(Arc::clone(&self.0), bucket(inode))
    }

    pub(crate) fn may_contain(&self, inode: u64) -> bool {
        self.0[bucket(inode)].load(SeqCst) != 0
    }
}

impl Drop for FilterEntry {
    fn drop(&mut self) {
        self.0[self.1].fetch_sub(1, SeqCst);
    }
}

fn bucket(inode: u64) -> usize {
    (inode % BUCKETS as u64) as usize
}
