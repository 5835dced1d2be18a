//! How many clients may yet reclaim each kind of state in any file. The counts only fall, so a
//! request reads them without a lock.

use super::Claimant;
use crate::sync::{AtomicUsize, Ordering::SeqCst};
use crate::types::{Access, Holdings};

#[derive(Default)]
pub(super) struct AnyFileClaims {
    /// Opens that deny nothing, which no client record lists.
    opens: AtomicUsize,
    /// By [`Holdings::index`].
    kinds: [AtomicUsize; 4],
    /// Those with delegations, less the 4.0 clients that have come back.
    caching: AtomicUsize,
}

/// None if a planned stop has listed the client's state.
fn kinds_of(claimant: &Claimant) -> Holdings {
    match claimant.is_listed_exactly {
        true => Holdings::NONE,
        false => claimant.details.kinds.any_file,
    }
}

impl AnyFileClaims {
    fn counts_of(&self, claimant: &Claimant) -> impl Iterator<Item = &AtomicUsize> {
        let kinds = kinds_of(claimant).iter().map(|it| &self.kinds[it.index()]);
        let opens = (!claimant.is_listed_exactly).then_some(&self.opens);
        kinds.chain(opens).chain(self.caching_count_of(claimant))
    }

    fn caching_count_of(&self, claimant: &Claimant) -> Option<&AtomicUsize> {
        let is_caching = kinds_of(claimant).intersects(Holdings::DELEGATIONS)
            && !claimant.is_back_without_sessions();
        is_caching.then_some(&self.caching)
    }

    pub(super) fn add(&self, claimant: &Claimant) {
        for count in self.counts_of(claimant) {
            count.fetch_add(1, SeqCst);
        }
    }

    /// Call it while the client is on the reclaim list, under that list's mutex.
    pub(super) fn note_return(&self, claimant: &Claimant) {
        let before = self.caching_count_of(claimant);
        claimant.has_returned.store(true, SeqCst);
        if let (Some(count), None) = (before, self.caching_count_of(claimant)) {
            count.fetch_sub(1, SeqCst);
        }
    }

    /// Call it once, when the client has left the reclaim list.
    pub(super) fn release(&self, claimant: &Claimant) {
        claimant.is_released.store(true, SeqCst);
        for count in self.counts_of(claimant) {
            count.fetch_sub(1, SeqCst);
        }
    }

    pub(super) fn conflict_with(&self, requester: Option<&Claimant>, access: Access<'_>) -> bool {
        let is_held = |kind: Holdings| {
            let holders = self.kinds[kind.index()].load(SeqCst);
            match access {
                _ if !Holdings::DELEGATIONS.contains(kind) => holders > 0,
                Access::Name => self.caching.load(SeqCst) > 0,
                // A client's own delegation is no conflict. It is released before it leaves the
                // count, so the count is read first.
                _ => {
                    let own = requester.filter(|it| kinds_of(it).contains(kind));
                    holders > usize::from(own.is_some_and(|it| !it.is_released()))
                }
            }
        };
        (access.conflicts_with_plain_opens() && self.opens.load(SeqCst) > 0)
            || access.conflicting_kinds().iter().any(is_held)
    }
}
