//! How many descriptors and pins are taken, and which file system or client may take another.
//!
//! Neither can always be taken back: a descriptor on a stalled disk cannot be flushed or closed,
//! and only its client can release a lock. So part of each limit is a reserve for those that hold
//! little, and nobody gets all that is left of it.

mod descriptor_count;

pub(crate) use descriptor_count::DescriptorPermit;

use crossbeam_utils::CachePadded;
use descriptor_count::DescriptorCount;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

/// A pinned file has its base descriptor, and the descriptor that carries its locks and its lease.
const DESCRIPTORS_PER_PIN: usize = 2;

pub(crate) struct Budget {
    limit: usize,
    descriptors: DescriptorCount,
    pinned: CachePadded<AtomicUsize>,
    /// By the file system's index, which the subvolumes of a btrfs share.
    pinned_by_file_system: Box<[AtomicU32]>,
}

#[derive(Clone, Copy, Debug)]
pub enum PinUse {
    /// State that has been granted already, perhaps before a restart.
    Granted,
    /// A lock or a removed open file, for a client that has `held` such pins.
    Required {
        held: usize,
    },
    Delegation,
    /// A removed file that a client may yet reclaim.
    Precaution,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            descriptors: DescriptorCount::new(limit),
            pinned: CachePadded::default(),
            pinned_by_file_system: (0..=u16::MAX).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    fn pinned_on(&self, file_system: u16) -> &AtomicU32 {
        &self.pinned_by_file_system[usize::from(file_system)]
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Not for a request's path.
    pub(crate) fn descriptors(&self) -> usize {
        self.descriptors.exact()
    }

    pub(super) fn add_descriptor(&self, file_system: u16) -> DescriptorPermit {
        self.descriptors.add(file_system)
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.descriptors.all() >= self.limit / 2
    }

    pub(crate) fn descriptors_of(&self, file_system: u16) -> usize {
        self.descriptors.of(file_system)
    }

    /// Pins are shared out by rules of their own, and do not count against a file system's share.
    pub(crate) fn unpinned_of(&self, file_system: u16) -> usize {
        let pinned = self.pinned_on(file_system).load(Relaxed) as usize;
        (self.descriptors_of(file_system)).saturating_sub(DESCRIPTORS_PER_PIN * pinned)
    }

    pub(crate) fn usage(&self, file_system: u16) -> BudgetUsage {
        BudgetUsage {
            limit: self.limit,
            total: self.descriptors.all(),
            own: self.unpinned_of(file_system),
        }
    }

    /// Whether a file that has no pin may get one.
    pub(super) fn permits_pin(&self, file_system: u16, purpose: PinUse) -> bool {
        let (shared, reserve) = (self.limit / 4, self.limit / 8);
        let pinned = self.pinned.load(Relaxed);
        // Stalled disks may have left less room than there are pins.
        let has_descriptors = self.usage(file_system).free() >= self.limit / 64;
        match purpose {
            PinUse::Granted => self.pins_left() != 0,
            PinUse::Precaution => pinned < shared / 4,
            PinUse::Delegation => has_descriptors && pinned < shared + reserve / 4,
            PinUse::Required { .. } if pinned < shared => has_descriptors,
            PinUse::Required { held } => {
                let free = (shared + reserve).saturating_sub(pinned);
                let on_file_system = self.pinned_on(file_system).load(Relaxed) as usize;
                // A client's share shrinks faster than the reserve, so many greedy clients still leave
                // some. The end of the reserve is for other file systems.
                has_descriptors
                    && (held as u64 * 4 * reserve as u64) < (free as u64).pow(2)
                    && (free > reserve / 16 || on_file_system < shared)
            }
        }
    }

    /// How many more pins there are for state that has been granted.
    pub(crate) fn pins_left(&self) -> usize {
        (self.limit * 7 / 16).saturating_sub(self.pinned.load(Relaxed))
    }

    pub(super) fn are_pins_plentiful(&self) -> bool {
        self.pinned.load(Relaxed) < self.limit / 32
    }

    pub(super) fn add_pinned(&self, file_system: u16) {
        self.pinned.fetch_add(1, Relaxed);
        self.pinned_on(file_system).fetch_add(1, Relaxed);
    }

    pub(super) fn remove_pinned(&self, file_system: u16) {
        self.pinned.fetch_sub(1, Relaxed);
        self.pinned_on(file_system).fetch_sub(1, Relaxed);
    }
}

/// The descriptors that are open, as one file system sees them.
#[derive(Clone, Copy)]
pub(crate) struct BudgetUsage {
    limit: usize,
    total: usize,
    own: usize,
}

impl BudgetUsage {
    pub(crate) fn free(self) -> usize {
        self.limit.saturating_sub(self.total)
    }

    /// Any file system may fill seven eighths. Beyond that, it may hold as many as it leaves free.
    pub(crate) fn is_within_share(self) -> bool {
        self.free() > self.limit / 8 || self.own < self.free()
    }

    /// A call that is using a cached file may go a little further to open it. Otherwise such calls
    /// could fill the share, and each wait for another to let go of its file.
    pub(crate) fn is_within_share_to_open(self) -> bool {
        let margin = self.limit / 128;
        self.is_within_share()
            || (self.free() > margin && self.after_closing(margin, true).is_within_share())
    }

    /// Many small file systems, each within its share, could use up the reserve together.
    pub(crate) fn has_room(self) -> bool {
        self.is_within_share() && self.free() > self.limit / 32
    }

    pub(crate) fn after_opening(self, count: usize) -> Self {
        Self {
            total: self.total + count,
            own: self.own + count,
            ..self
        }
    }

    pub(crate) fn after_closing(self, count: usize, are_own: bool) -> Self {
        Self {
            total: self.total.saturating_sub(count),
            own: self.own.saturating_sub(if are_own { count } else { 0 }),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `ulimit -n 4096` gives.
    const LIMIT: usize = 1638;

    fn hoard_pins(budget: &Budget, file_system: u16) -> usize {
        let mut held = 0;
        while budget.permits_pin(file_system, PinUse::Required { held }) {
            budget.add_pinned(file_system);
            held += 1;
        }
        held
    }

    #[test]
    fn dozens_of_clients_that_take_all_the_pins_they_can_each_get_some() {
        let budget = Budget::new(LIMIT);
        assert_eq!(hoard_pins(&budget, 0), LIMIT / 4);
        assert!(hoard_pins(&budget, 0) > 30);
        let others = (0..).take_while(|_| hoard_pins(&budget, 0) != 0).count();
        assert!(others > 30, "{others}");
        assert_ne!(hoard_pins(&budget, 1), 0);
        assert!(budget.permits_pin(0, PinUse::Granted));
    }

    #[test]
    fn each_disk_that_stalls_leaves_descriptors_for_the_next() {
        let mut usage = Budget::new(LIMIT).usage(0);
        let mut fill = || {
            usage.own = 0;
            while usage.is_within_share() {
                usage = usage.after_opening(1);
            }
            usage.own
        };
        assert_eq!([(); 6].map(|()| fill()), [1434, 102, 51, 26, 13, 6]);
    }
}
