//! The change attributes of files that are not in the descriptor cache.

use super::{ChangeState, Monitors, Purpose, Sample};
use crate::handle::InodeKey;
use crate::sys::{self, CtimeKind};
use rustc_hash::FxHashMap;
use rustix::fs::Statx;

/// How many files each of a shard's two generations holds.
const GENERATION: usize = 4096;

/// Holds only values that do not follow from ctime. A value that is forgotten, by eviction or a
/// restart, moves forward once without cause.
pub(crate) struct ChangeMemory {
    recent: FxHashMap<InodeKey, ChangeState>,
    older: FxHashMap<InodeKey, ChangeState>,
    older_ended: u64,
    /// Values that were handed out for a ctime up to this time may have been forgotten.
    forgotten_until: u64,
}

impl ChangeMemory {
    pub(crate) fn new() -> Self {
        let started = sys::now().as_nanoseconds();
        Self {
            recent: FxHashMap::default(),
            older: FxHashMap::default(),
            older_ended: started,
            forgotten_until: started,
        }
    }

    /// Removes the file's state. A copy would be out of date if the file's node never handed its state
    /// back.
    pub(crate) fn recall(&mut self, key: &InodeKey) -> ChangeState {
        let known = self.recent.remove(key).or_else(|| self.older.remove(key));
        known.unwrap_or_else(|| ChangeState::new(self.forgotten_until))
    }

    /// The change attribute of a file that has no node. `clock` is the file clock before `status`.
    pub(crate) fn read(
        &mut self,
        key: InodeKey,
        kind: CtimeKind,
        status: &Statx,
        clock: u64,
    ) -> u64 {
        let mut state = self.recall(&key);
        let sample = Sample::new(kind, status, clock, sys::now().as_nanoseconds());
        let value = state.read(sample, Monitors::default(), Purpose::Attribute);
        self.store(key, state);
        value
    }

    pub(crate) fn store(&mut self, key: InodeKey, state: ChangeState) {
        if !state.is_worth_remembering() {
            return;
        }
        self.recent.insert(key, state);
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
            self.forgotten_until = self.forgotten_until.max(self.older_ended);
            self.older_ended = sys::now().as_nanoseconds();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;

    #[test]
    fn memory_is_bounded_and_a_forgotten_value_does_not_go_back() {
        let key = |inode| InodeKey::new(1, inode, &[]);
        for kind in [CtimeKind::Coarse, CtimeKind::Unreliable] {
            let mut memory = ChangeMemory::new();
            let file = tempfile::tempfile().unwrap();
            let status = sys::status_of(file.as_fd()).unwrap();
            let within_tick = sys::ctime(&status);
            let first = memory.read(key(0), kind, &status, within_tick);
            for inode in 1..3 * GENERATION as u64 {
                memory.read(key(inode), kind, &status, within_tick);
            }
            assert!(memory.recent.len() + memory.older.len() < 2 * GENERATION);
            assert!(memory.read(key(0), kind, &status, u64::MAX) > first);
        }
    }
}
