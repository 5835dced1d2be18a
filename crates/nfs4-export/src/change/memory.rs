//! The change attributes of files that are not in the descriptor cache.

use super::ChangeState;
use super::state::{Monitors, Purpose, Sample};
use crate::fs::Node;
use crate::handle::InodeKey;
use crate::sys::{self, CtimeKind};
use rustc_hash::FxHashMap;
use rustix::fs::Statx;

/// Files in each of the two generations of one shard of the cache.
const GENERATION: usize = 4096;

/// Holds only values that do not follow from ctime. One that is forgotten, here or by a restart,
/// moves forward once without cause.
pub(crate) struct ChangeMemory {
    recent: FxHashMap<InodeKey, ChangeState>,
    older: FxHashMap<InodeKey, ChangeState>,
    older_ended: u64,
    /// What was handed out for a ctime up to this may have been forgotten.
    forgotten_until: u64,
}

impl ChangeMemory {
    pub(crate) fn new() -> Self {
        let started = sys::now_nanoseconds();
        Self {
            recent: FxHashMap::default(),
            older: FxHashMap::default(),
            older_ended: started,
            forgotten_until: started,
        }
    }

    /// Keeps no copy, which would be out of date if the file's node never handed its state back.
    pub(crate) fn recall(&mut self, key: &InodeKey) -> ChangeState {
        let known = self.recent.remove(key).or_else(|| self.older.remove(key));
        known.unwrap_or_else(|| ChangeState::new(self.forgotten_until))
    }

    /// Takes over from a node that leaves the cache, before the file can get another.
    pub(crate) fn remember(&mut self, node: &Node) {
        if node.fs().properties.ctime != CtimeKind::Fine {
            self.store(node.key(), node.retire_change_attribute());
        }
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
        let sample = Sample::new(kind, status, clock, sys::now_nanoseconds());
        let value = state.read(sample, Monitors::default(), Purpose::Attribute);
        self.store(key, state);
        value
    }

    fn store(&mut self, key: InodeKey, state: ChangeState) {
        if !state.is_worth_remembering() {
            return;
        }
        self.recent.insert(key, state);
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
            self.forgotten_until = self.forgotten_until.max(self.older_ended);
            self.older_ended = sys::now_nanoseconds();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;

    #[test]
    fn memory_is_bounded_and_a_forgotten_value_does_not_go_back() {
        let key = |inode| InodeKey {
            file_system: 1,
            inode,
            generation: 1,
        };
        for kind in [CtimeKind::Coarse, CtimeKind::Unreliable] {
            let mut memory = ChangeMemory::new();
            let file = tempfile::tempfile().unwrap();
            let status = crate::attributes::status_of(file.as_fd()).unwrap();
            let within_tick = crate::attributes::ctime(&status);
            let first = memory.read(key(0), kind, &status, within_tick);
            for inode in 1..3 * GENERATION as u64 {
                memory.read(key(inode), kind, &status, within_tick);
            }
            assert!(memory.recent.len() + memory.older.len() < 2 * GENERATION);
            assert!(memory.read(key(0), kind, &status, u64::MAX) > first);
        }
    }
}
