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
pub(crate) const LONGEST_TICK: u64 = 2_000_000_000;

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
            // Since Linux 6.13 other file systems can nudge a coarse clock by as little as 1 ns.
            let step = ctime.wrapping_sub(self.ctime);
            let count = (self.count + 1).saturating_sub(step);
            *self = Self { ctime, count };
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

fn read(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    crate::Time {
        seconds: now.tv_sec,
        nanoseconds: now.tv_nsec as u32,
    }
    .as_nanoseconds()
}

/// No file changed from now on gets an earlier ctime than this.
pub(crate) fn file_clock() -> u64 {
    read(ClockId::RealtimeCoarse)
}

/// Returns a time that no earlier ctime exceeds, once all later ones are sure to exceed it by
/// [`SETTLED`]. Since Linux 6.13 even a coarse ctime can be ahead of the coarse clock.
pub(crate) fn end_current_tick() -> u64 {
    let now = read(ClockId::Realtime);
    // A clock that has been set back is not waited for.
    while (now.saturating_sub(LONGEST_TICK)..=now + SETTLED).contains(&file_clock()) {
        std::thread::sleep(Duration::from_millis(1));
    }
    now
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_ctime_smaller_than_the_count_still_moves_forward() {
        let mut changes = ChangeCount {
            ctime: 1000,
            count: 50,
        };
        assert_eq!(changes.attribute(1000), 1050);
        assert_eq!(changes.attribute(1010), 1051);
        assert_eq!(changes.attribute(2000), 2000);
    }

    #[test]
    fn a_count_that_is_forgotten_does_not_go_back() {
        let key = |inode| FileKey {
            file_system: 1,
            inode,
            generation: 1,
        };
        let mut memory = ChangeMemory::new(0);
        let changes = ChangeCount {
            ctime: 1000,
            count: 50,
        };
        memory.remember(key(0), changes, 1000);
        assert_eq!(memory.recall(&key(0), 1000).count, 50);
        for inode in 1..REMEMBERED_PER_SHARD as u64 {
            memory.remember(key(inode), changes, 1000 + LONGEST_TICK);
        }
        assert!(memory.counts.is_empty());
        assert_eq!(memory.recall(&key(0), 1000).count, SETTLED);
    }
}
