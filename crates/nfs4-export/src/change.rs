//! The change attribute: ctime in nanoseconds, plus an offset smaller than a clock tick.
//!
//! Where ctime is fine-grained the offset is always [`SETTLED`]. Where it only ticks, the offset
//! counts the changes made through the server since the tick. A count that was lost, to a restart
//! or to the bound on memory, is taken as [`SETTLED`], which is above any real count: the attribute
//! then moves forward once without cause, but never back.

use crate::FileKey;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

/// Half of the shortest tick, and more changes than fit in the longest.
pub(crate) const SETTLED: u64 = 500_000;
const REMEMBERED_PER_SHARD: usize = 4096;
/// No file system that keeps a ctime rounds it by more than this.
const LONGEST_TICK: u64 = 2_000_000_000;

/// A directory's change attribute just before and after a change, with no other made through
/// the server in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeInfo {
    pub before: u64,
    pub after: u64,
}

/// The changes that one file has had at one ctime.
#[derive(Clone, Copy)]
pub(crate) struct ChangeCount {
    ctime: u64,
    count: u64,
}

impl ChangeCount {
    pub(crate) fn attribute(&mut self, ctime: u64) -> u64 {
        if ctime != self.ctime {
            *self = Self { ctime, count: 0 };
        }
        ctime.wrapping_add(self.count)
    }

    pub(crate) fn note_change(&mut self) {
        self.count += 1;
    }
}

/// The counts of files that have left the descriptor cache.
pub(crate) struct ChangeMemory {
    counts: FxHashMap<FileKey, ChangeCount>,
    /// Counts up to this ctime may have been lost.
    horizon: u64,
    prune_at: usize,
}

impl ChangeMemory {
    pub(crate) fn new(horizon: u64) -> Self {
        Self {
            counts: FxHashMap::default(),
            horizon,
            prune_at: REMEMBERED_PER_SHARD,
        }
    }

    pub(crate) fn recall(&self, key: &FileKey, ctime: u64) -> ChangeCount {
        let count = match self.counts.get(key) {
            Some(known) if known.ctime == ctime => known.count,
            _ if ctime <= self.horizon => SETTLED,
            _ => 0,
        };
        ChangeCount { ctime, count }
    }

    pub(crate) fn remember(&mut self, key: FileKey, changes: ChangeCount, now: u64) {
        if self.recall(&key, changes.ctime).count == changes.count {
            return;
        }
        self.counts.insert(key, changes);
        if self.counts.len() >= self.prune_at {
            let horizon = self.horizon.max(now.saturating_sub(LONGEST_TICK));
            self.counts.retain(|_, known| known.ctime > horizon);
            self.horizon = horizon;
            self.prune_at = REMEMBERED_PER_SHARD.max(2 * self.counts.len());
        }
    }
}

/// The clock that stamps files.
pub(crate) fn file_clock() -> u64 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    crate::Time {
        seconds: now.tv_sec,
        nanoseconds: now.tv_nsec as u32,
    }
    .as_nanoseconds()
}

/// Waits out the current tick and returns its time, so that no ctime is shared by a change of an
/// earlier run and one of this run.
pub(crate) fn end_current_tick() -> u64 {
    let tick = file_clock();
    while file_clock() == tick {
        std::thread::sleep(Duration::from_millis(1));
    }
    tick
}
