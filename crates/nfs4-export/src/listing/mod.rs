//! Listing a directory whose offsets do not last, in the order of its names' hashes.
//!
//! `ListingCache` keeps the sorted names from one page to the next, under one lock for each
//! directory.

mod cookie;
mod sorted;

pub(crate) use cookie::{hash, of_offset, to_hash, to_offset};
pub(crate) use sorted::{Listed, SortedNames};

use crate::error::Result;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes for all directories. One may take half of what is left, at first about a million names.
const BUDGET: usize = 128 << 20;
/// A listing this small is read again whenever its directory has changed, and always has room.
const SMALL: usize = 128 << 10;

static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct ListingSnapshot {
    pub(crate) names: SortedNames,
    /// The directory's change attribute before the names were read.
    change: u64,
}

impl Drop for ListingSnapshot {
    fn drop(&mut self) {
        BYTES_IN_USE.fetch_sub(self.names.bytes(), Relaxed);
    }
}

/// A directory's last snapshot, while it is being listed. The lock is held while the directory is read,
/// so that an older snapshot never replaces a newer one.
#[derive(Default)]
pub(crate) struct ListingCache(Mutex<Option<Arc<ListingSnapshot>>>);

impl ListingCache {
    /// The names from `hash` on. A new listing always reads them. `read` is told how many bytes
    /// they may take.
    pub(crate) fn starting_at(
        &self,
        hash: u64,
        read_change: impl FnOnce() -> Result<u64>,
        invalidate_change: impl FnOnce(),
        read: impl FnOnce(usize) -> Result<SortedNames>,
    ) -> Result<Arc<ListingSnapshot>> {
        let mut last = self.0.lock();
        let change = read_change()?;
        let covers = |it: &&Arc<ListingSnapshot>| hash != 0 && it.names.covers(hash);
        if let Some(kept) = last.as_ref().filter(covers) {
            if kept.change == change {
                return Ok(Arc::clone(kept));
            }
            // Reading again for each page would make `rm -r` quadratic. A listing need not show
            // what was added after it began, but the client must not keep this page for the next.
            if kept.names.bytes() > SMALL {
                invalidate_change();
                return Ok(Arc::clone(kept));
            }
        }
        *last = None;
        let names = read((BUDGET.saturating_sub(BYTES_IN_USE.load(Relaxed)) / 2).max(SMALL))?;
        let in_use = BYTES_IN_USE.fetch_add(names.bytes(), Relaxed) + names.bytes();
        let snapshot = Arc::new(ListingSnapshot { names, change });
        *last = (in_use <= BUDGET).then(|| Arc::clone(&snapshot));
        Ok(snapshot)
    }

    /// Frees a snapshot that a listing has reached the end of.
    pub(crate) fn finish(&self, snapshot: &Arc<ListingSnapshot>) {
        self.0.lock().take_if(|kept| Arc::ptr_eq(kept, snapshot));
    }
}
