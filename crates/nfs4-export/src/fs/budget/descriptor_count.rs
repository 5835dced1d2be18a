//! Counting open descriptors, without a line that every core writes while they are plentiful.
//!
//! Below half the limit, each core counts a few descriptors ahead of their use. So the counts are
//! never too low, and too high by at most 1/128 of the limit. From half the limit on they are exact.

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

const LARGEST_BATCH: usize = 16;

pub(super) struct DescriptorCount {
    totals: Arc<Totals>,
    cores: Box<[Arc<CachePadded<Core>>]>,
}

struct Totals {
    all: CachePadded<AtomicUsize>,
    /// By the file system's index, which the subvolumes of a btrfs share.
    by_file_system: Box<[AtomicU32]>,
    exact_from: usize,
    /// A core has at most twice this many spares.
    batch: u32,
    may_have_spares: AtomicBool,
}

struct Core {
    totals: Arc<Totals>,
    spares: Mutex<Spares>,
}

/// Descriptors that are counted, and not open.
#[derive(Default)]
struct Spares {
    file_system: u16,
    count: u32,
}

/// Counts one descriptor until it is dropped.
pub(crate) struct DescriptorPermit {
    core: Arc<CachePadded<Core>>,
    file_system: u16,
}

impl Totals {
    fn add(&self, file_system: u16, count: u32) {
        self.all.fetch_add(count as usize, Relaxed);
        self.by_file_system[usize::from(file_system)].fetch_add(count, Relaxed);
    }

    fn subtract(&self, file_system: u16, count: u32) {
        self.all.fetch_sub(count as usize, Relaxed);
        self.by_file_system[usize::from(file_system)].fetch_sub(count, Relaxed);
    }

    fn allows_spares(&self) -> bool {
        let is_allowed = self.batch != 0 && self.all.load(Relaxed) < self.exact_from;
        if is_allowed && !self.may_have_spares.load(Relaxed) {
            self.may_have_spares.store(true, Relaxed);
        }
        is_allowed
    }

    fn take_back(&self, spares: &mut Spares) {
        if spares.count != 0 {
            self.subtract(spares.file_system, std::mem::take(&mut spares.count));
        }
    }
}

impl DescriptorCount {
    pub(super) fn new(limit: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let totals = Arc::new(Totals {
            all: CachePadded::default(),
            by_file_system: (0..=u16::MAX).map(|_| AtomicU32::new(0)).collect(),
            exact_from: limit / 2,
            batch: (limit / 256 / cores).min(LARGEST_BATCH) as u32,
            may_have_spares: AtomicBool::new(false),
        });
        let core = |_| {
            let (totals, spares) = (Arc::clone(&totals), Mutex::default());
            Arc::new(CachePadded::new(Core { totals, spares }))
        };
        let cores = (0..cores).map(core).collect();
        Self { totals, cores }
    }

    pub(super) fn all(&self) -> usize {
        self.totals.all.load(Relaxed)
    }

    pub(super) fn of(&self, file_system: u16) -> usize {
        self.totals.by_file_system[usize::from(file_system)].load(Relaxed) as usize
    }

    /// Leaves out the spares, which takes a look at every core.
    pub(super) fn exact(&self) -> usize {
        let spares = Vec::from_iter(self.cores.iter().map(|core| core.spares.lock()));
        let spare: usize = spares.iter().map(|it| it.count as usize).sum();
        self.all() - spare
    }

    pub(super) fn add(&self, file_system: u16) -> DescriptorPermit {
        let totals = &self.totals;
        let core = Arc::clone(&self.cores[rustix::thread::sched_getcpu() % self.cores.len()]);
        if totals.allows_spares() {
            let mut spares = core.spares.lock();
            if spares.file_system != file_system || spares.count == 0 {
                totals.take_back(&mut spares);
                let count = totals.batch;
                totals.add(file_system, count);
                *spares = Spares { file_system, count };
            }
            spares.count -= 1;
        } else {
            totals.add(file_system, 1);
            if totals.may_have_spares.load(Relaxed) && totals.may_have_spares.swap(false, Relaxed) {
                (self.cores.iter()).for_each(|core| totals.take_back(&mut core.spares.lock()));
            }
        }
        DescriptorPermit { core, file_system }
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        let (totals, mut spares) = (&self.core.totals, self.core.spares.lock());
        if spares.file_system != self.file_system || !totals.allows_spares() {
            return totals.subtract(self.file_system, 1);
        }
        if spares.count == 2 * totals.batch {
            totals.subtract(self.file_system, totals.batch);
            spares.count -= totals.batch;
        }
        spares.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 1 << 16;

    #[test]
    fn the_counts_are_never_too_low_and_are_exact_when_descriptors_run_short() {
        let count = DescriptorCount::new(LIMIT);
        let check = |open: usize| {
            assert_eq!(count.exact(), open);
            assert_eq!(count.of(0) + count.of(1), count.all());
            let excess = if open > LIMIT / 2 { 0 } else { LIMIT / 128 };
            assert!((open..=open + excess).contains(&count.all()), "{open}");
        };
        let mut permits = Vec::new();
        for number in 0..LIMIT * 5 / 8 {
            permits.push(count.add((number / 100 % 2) as u16));
            check(permits.len());
        }
        while permits.pop().is_some() {
            check(permits.len());
        }
    }
}
