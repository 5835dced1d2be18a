//! What a scan has read of each directory, and which of them the next round must go to.

use super::watches::Watches;
use crate::name_index::ParentAndName;
use crate::sys::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// A smaller tree costs less to go over than to watch.
const MIN_WATCHED: usize = 256;
/// The cost of opening an entry, where reading one costs 1.
pub(super) const OPEN_COST: usize = 4;
/// Searching this many listings in memory costs 1.
const LISTINGS_PER_COST: usize = 8;

#[derive(Default)]
pub(super) struct Listing {
    /// The root is its own parent.
    pub(super) parent_and_name: ParentAndName,
    /// The ctime from before the directory was read. `None` if a change might not have altered it.
    pub(super) ctime: Option<Timestamp>,
    pub(super) digest: u64,
    pub(super) subdirectories: Vec<Arc<[u8]>>,
    /// The [`fingerprint`] of each other entry, sorted.
    pub(super) files: Vec<u32>,
    /// Whether the listing can go out of date without an event, as by a chmod that lets it be read.
    pub(super) needs_ctime: bool,
    /// Whether a watch is enough to keep the listing up to date, and each subdirectory has a listing.
    pub(super) is_complete: bool,
}

/// Half the size of an inode number. A collision costs the reading of one directory.
pub(super) fn fingerprint(inode: u64) -> u32 {
    (inode ^ inode >> 32) as u32
}

/// The directories that one round visits. No other directory can hold a wanted file.
#[derive(Default)]
pub(super) struct RoundPlan {
    /// Each directory to visit, with the names of its subdirectories to visit.
    due: FxHashMap<u64, Vec<Arc<[u8]>>>,
    to_read: FxHashSet<u64>,
    entered: FxHashSet<u64>,
    /// The most that the round costs, unless directories have grown.
    pub(super) cost: usize,
}

impl RoundPlan {
    pub(super) fn must_read(&self, number: u64) -> bool {
        self.to_read.contains(&number)
    }

    pub(super) fn is_due(&self, number: u64) -> bool {
        self.due.contains_key(&number)
    }

    /// Gives the subdirectories that are due.
    pub(super) fn enter(&mut self, number: u64) -> &[Arc<[u8]>] {
        self.entered.insert(number);
        self.due.get(&number).map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
pub(super) struct Listings {
    /// By the number in the directory's handle.
    all: FxHashMap<u64, Listing>,
    watches: Watches,
    /// About how much memory the listings took at the last plan.
    bytes: usize,
}

impl Listings {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Listing> {
        self.all.get_mut(&number)
    }

    pub(super) fn insert(&mut self, number: u64, listing: Listing) {
        self.all.insert(number, listing);
    }

    /// Whether a directory's listing has every file that the directory had when the round began.
    pub(super) fn is_current(&self, number: u64) -> bool {
        self.watches.contains(number) && self.all.get(&number).is_some_and(|it| it.is_complete)
    }

    /// Returns whether a watch has begun.
    pub(super) fn watch(&mut self, directory: BorrowedFd<'_>, number: u64) -> bool {
        self.all.len() >= MIN_WATCHED
            && !self.watches.contains(number)
            && self.watches.add(directory, number)
    }

    /// Plans a round in search of these inode numbers, or with `None` one that reads everything.
    pub(super) fn plan(&mut self, inodes: Option<Vec<u64>>) -> RoundPlan {
        const BYTES_PER_LISTING: usize = 256;
        self.watches.read_events();
        let reads_all = inodes.is_none();
        let mut wanted: Vec<_> = inodes.into_iter().flatten().map(fingerprint).collect();
        wanted.sort_unstable();
        let mut plan = RoundPlan {
            cost: self.all.len() / LISTINGS_PER_COST,
            ..RoundPlan::default()
        };
        self.bytes = 0;
        for (&number, listing) in &self.all {
            self.bytes += BYTES_PER_LISTING + size_of_val(&*listing.files);
            if reads_all || intersect(&wanted, &listing.files) {
                plan.to_read.insert(number);
            } else if listing.is_complete
                && self.watches.contains(number)
                && self.all.contains_key(&listing.parent_and_name.parent)
                && !intersect(&wanted, &[fingerprint(number)])
            {
                continue;
            }
            plan.cost += listing.files.len() + OPEN_COST * listing.subdirectories.len();
            self.make_due(number, &mut plan);
        }
        plan
    }

    /// Adds a directory to the plan, with the directories above it.
    fn make_due(&self, mut number: u64, plan: &mut RoundPlan) {
        let mut is_new = !plan.is_due(number);
        plan.due.entry(number).or_default();
        while is_new
            && let Some(listing) = self.all.get(&number)
            && let ParentAndName { parent, name } = &listing.parent_and_name
            && *parent != number
        {
            is_new = !plan.is_due(*parent);
            plan.due.entry(*parent).or_default().push(Arc::clone(name));
            number = *parent;
        }
    }

    /// Forgets the directories that a round was to go to and did not find.
    pub(super) fn end_round(&mut self, plan: RoundPlan) {
        for number in plan.due.keys().filter(|it| !plan.entered.contains(it)) {
            self.all.remove(number);
            self.watches.remove(*number);
        }
    }
}

/// Whether two sorted lists share an element.
fn intersect(one: &[u32], other: &[u32]) -> bool {
    let (short, long) = match one.len() < other.len() {
        true => (one, other),
        false => (other, one),
    };
    short.iter().any(|it| long.binary_search(it).is_ok())
}
