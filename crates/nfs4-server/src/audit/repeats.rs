//! Keeps a stream of READs or WRITEs to one line a minute.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::runtime::clock;

const SLOTS: usize = 4096;
const PERIOD_NANOS: u64 = 60_000_000_000;

/// The hashes of recent lines. Two that share a slot cause more lines, never fewer.
pub(crate) struct Repeats {
    hasher: RandomState,
    slots: Box<[AtomicU64]>,
    began: u64,
}

impl Repeats {
    pub(super) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            slots: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
            began: clock::nanos(),
        }
    }

    /// Whether this is the first such event in this minute.
    pub(crate) fn is_first(&self, event: impl Hash) -> bool {
        let period = (clock::nanos() - self.began) / PERIOD_NANOS;
        let hash = self.hasher.hash_one((event, period));
        let slot = &self.slots[hash as usize % SLOTS];
        slot.load(Relaxed) != hash && slot.swap(hash, Relaxed) != hash
    }
}
