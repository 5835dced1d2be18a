//! Sharing the limit on delegations among clients.

use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, AtomicUsize, CachePadded, Ordering};

/// The last eighth of the limit is a reserve, for clients that hold less than their share.
const RESERVE: usize = 8;

pub(super) struct DelegationBudget {
    limit: usize,
    /// Offers count too.
    count: CachePadded<AtomicUsize>,
    /// How many clients held a delegation when the reserve was last in use.
    holders: AtomicUsize,
    /// Since the last tick, a client has been refused a delegation.
    has_refused: AtomicBool,
    /// Since the last tick, a client with less than its share has needed the reserve.
    is_share_wanted: AtomicBool,
}

/// What the tick should do about the client that holds the most.
pub(super) struct Excess<T> {
    pub(super) client: T,
    pub(super) held: usize,
    pub(super) must_report: bool,
    pub(super) to_recall: usize,
}

/// Reads first, to spare a busy cache line the write.
fn set(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

impl DelegationBudget {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            count: CachePadded::new(AtomicUsize::new(0)),
            holders: AtomicUsize::new(1),
            has_refused: AtomicBool::new(false),
            is_share_wanted: AtomicBool::new(false),
        }
    }

    pub(super) fn add(&self) {
        self.count.fetch_add(1, Ordering::AcqRel);
    }

    pub(super) fn remove(&self) {
        self.count.fetch_sub(1, Ordering::AcqRel);
    }

    #[inline]
    pub(super) fn is_in_use(&self) -> bool {
        self.count.load(Ordering::Acquire) > 0
    }

    /// How much of the reserve is in use. `None` until the rest of the limit is taken.
    fn reserve_used(&self) -> Option<usize> {
        (self.count.load(Relaxed)).checked_sub(self.limit - self.limit / RESERVE)
    }

    /// One client's share, which leaves a share for one more client.
    fn share(&self) -> usize {
        (self.limit / (self.holders.load(Relaxed) + 1)).max(1)
    }

    /// Whether a client that has `held` delegations may have another.
    pub(super) fn allows(&self, held: impl FnOnce() -> usize) -> bool {
        let Some(used) = self.reserve_used() else {
            return true;
        };
        let is_within_share = held() < self.share();
        if is_within_share {
            set(&self.is_share_wanted);
        }
        let allows = is_within_share && used < self.limit / RESERVE;
        if !allows {
            set(&self.has_refused);
        }
        allows
    }

    /// Whether a client that has `held` delegations should be asked to return some.
    pub(super) fn is_exceeded_by(&self, held: impl FnOnce() -> usize) -> bool {
        self.reserve_used().is_some() && held() >= self.share()
    }

    /// Looks at each client's count, if the reserve has been needed since the last call.
    pub(super) fn review<T: Copy>(
        &self,
        counts: impl Iterator<Item = (T, usize)>,
    ) -> Option<Excess<T>> {
        let must_report = self.has_refused.swap(false, Relaxed);
        let is_share_wanted = self.is_share_wanted.swap(false, Relaxed);
        if !must_report && !is_share_wanted {
            return None;
        }
        let holders = Vec::from_iter(counts.filter(|&(_, held)| held > 0));
        let &(client, held) = holders.iter().max_by_key(|&&(_, held)| held)?;
        self.holders.store(holders.len(), Relaxed);
        let to_refill = self.reserve_used().filter(|_| is_share_wanted).unwrap_or(0);
        Some(Excess {
            client,
            held,
            must_report,
            to_recall: held.saturating_sub(self.share()).min(to_refill),
        })
    }
}
