//! A client of the previous run, and what it may reclaim in this one.

use crate::sync::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use crate::types::*;

/// A client has stopped reclaiming once a whole tick has passed without a reclaim.
const QUIET_TICKS: u32 = 2;

pub(crate) struct Claimant {
    /// Tells the claimants apart. It is no client's ID in this run.
    pub(super) number: ClientId,
    pub(crate) name: ClientName,
    pub(crate) principal: Principal,
    /// Whether its record has `holdings`.
    pub(crate) lists_kinds: bool,
    pub(crate) details: RecordDetails,
    /// A planned stop has listed its state. That list then counts in place of its record's kinds.
    pub(crate) is_listed_exactly: bool,
    /// How much of that list is left.
    claims: AtomicUsize,
    /// A client with its name and principal has been confirmed.
    pub(super) has_returned: AtomicBool,
    /// The ticks since then, or since its last reclaim.
    quiet_ticks: AtomicU32,
    /// It has sent RECLAIM_COMPLETE, or its record is durably gone. Until then it could reclaim, if
    /// only after another crash.
    pub(super) is_released: AtomicBool,
}

impl Claimant {
    pub(super) fn new(number: usize, record: ClientRecord, is_listed_exactly: bool) -> Self {
        Self {
            number: ClientId(number as u64),
            details: RecordDetails::of(&record),
            lists_kinds: record.holdings.is_some(),
            name: ClientName::new(record.sessions, record.name.into()),
            principal: record.principal,
            is_listed_exactly,
            claims: AtomicUsize::new(0),
            has_returned: AtomicBool::new(false),
            quiet_ticks: AtomicU32::new(0),
            is_released: AtomicBool::new(false),
        }
    }

    pub(super) fn is_released(&self) -> bool {
        self.is_released.load(SeqCst)
    }

    /// Notes that some of its claims, which were `before`, are now `after`.
    pub(super) fn count_claims(&self, before: usize, after: usize) {
        self.claims.fetch_add(after.wrapping_sub(before), SeqCst);
    }

    /// Whether it is known to have got all its state back.
    pub(super) fn has_reclaimed_all(&self) -> bool {
        self.is_listed_exactly && self.claims.load(SeqCst) == 0
    }

    /// Whether it is a 4.0 client that has nothing left to reclaim.
    pub(super) fn is_finished_silently(&self) -> bool {
        !self.name.uses_sessions && self.has_reclaimed_all()
    }

    pub(super) fn is_back_without_sessions(&self) -> bool {
        !self.name.uses_sessions && self.has_returned.load(SeqCst)
    }

    pub(super) fn note_reclaim(&self) {
        self.quiet_ticks.store(0, SeqCst);
    }

    pub(super) fn tick(&self) {
        if self.is_back_without_sessions() && self.quiet_ticks.load(SeqCst) < QUIET_TICKS {
            self.quiet_ticks.fetch_add(1, SeqCst);
        }
    }

    /// The kinds of its state that conflict with a request of `requester`.
    ///
    /// Linux drops the delegations of closed files without a word, so in 4.0 those claims outlast
    /// its recovery. But a client that is back caches no name under them, and one that has stopped
    /// reclaiming has brought back the opens that it had made by itself.
    pub(super) fn conflicting_kinds(
        &self,
        requester: Option<&Self>,
        access: Access<'_>,
    ) -> Holdings {
        let spares_delegations = requester.is_some_and(|it| it.number == self.number)
            || match access {
                Access::Name => self.is_back_without_sessions(),
                Access::Rights(_) => self.quiet_ticks.load(SeqCst) >= QUIET_TICKS,
                Access::Share(_) | Access::Lock(..) | Access::Deletion => false,
            };
        match spares_delegations {
            true => access.conflicting_kinds() - Holdings::DELEGATIONS,
            false => access.conflicting_kinds(),
        }
    }
}
