//! A connection's requests by file system, so that a hung file system cannot block the others.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;

#[derive(Default)]
pub(super) struct FileSystemLoads {
    /// The file systems that have requests, ordered by index.
    loads: Mutex<SmallVec<[FileSystemLoad; 4]>>,
    /// Whether any entry has `stuck_from`.
    is_stuck: AtomicBool,
}

#[derive(derive_more::Constructor)]
struct FileSystemLoad {
    index: usize,
    weight: usize,
    /// The file system is taken to hang until its weight falls below this.
    stuck_from: Option<usize>,
}

impl FileSystemLoads {
    pub(super) fn is_stuck(&self) -> bool {
        self.is_stuck.load(Relaxed)
    }

    /// Returns false for a file system that hangs. While any hangs, it also refuses one whose
    /// weight has reached `most`, because a second hung file system could take the rest of the
    /// room.
    pub(super) fn add(&self, index: usize, weight: usize, most: impl FnOnce() -> usize) -> bool {
        let mut loads = self.loads.lock();
        let found = loads.binary_search_by_key(&index, |load| load.index);
        match found.map(|at| &mut loads[at]) {
            Ok(load) if self.is_stuck() && (load.stuck_from.is_some() || load.weight >= most()) => {
                return false;
            }
            Ok(load) => load.weight += weight,
            Err(at) => loads.insert(at, FileSystemLoad::new(index, weight, None)),
        }
        true
    }

    pub(super) fn subtract(&self, index: usize, weight: usize) {
        let mut loads = self.loads.lock();
        let Ok(at) = loads.binary_search_by_key(&index, |load| load.index) else {
            return;
        };
        let load = &mut loads[at];
        load.weight -= weight;
        let left = load.weight;
        let has_recovered = load.stuck_from.take_if(|from| left < *from).is_some();
        if left == 0 {
            loads.remove(at);
        }
        if has_recovered {
            let is_stuck = loads.iter().any(|load| load.stuck_from.is_some());
            self.is_stuck.store(is_stuck, Relaxed);
        }
    }

    /// The connection has been blocked for long. Marks as hung each file system that has an equal
    /// part of `heavy`, so that any number of hung file systems are found.
    pub(super) fn note_blocked(&self, heavy: usize) {
        let mut loads = self.loads.lock();
        let part = heavy.div_ceil(loads.len().max(1));
        for load in loads.iter_mut().filter(|load| load.weight >= part) {
            load.stuck_from = Some(part);
            self.is_stuck.store(true, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_file_systems_can_hang_and_no_other_is_refused() {
        let loads = FileSystemLoads::default();
        let add = |index| loads.add(index, 10, || 250);
        assert!((0..100).all(add));
        loads.note_blocked(250);
        assert!(!(0..100).any(add));
        assert!((100..5000).all(add));
        (0..100).for_each(|index| loads.subtract(index, 10));
        assert!(!loads.is_stuck() && (0..100).all(add));
    }
}
