//! A client of the previous run, and what it may reclaim in this one.

use super::claims::ClaimCount;
use crate::sync::{AtomicBool, Ordering};
use crate::types::*;

pub(crate) struct Claimant {
    pub(crate) name: ClientName,
    pub(crate) principal: Principal,
    /// Whether its record has `holdings`.
    pub(crate) lists_kinds: bool,
    pub(crate) details: RecordDetails,
    /// Set if a planned stop has listed its state. That list then counts in place of its record's.
    pub(super) unreclaimed: Option<ClaimCount>,
    /// A client with its name and principal has been confirmed.
    pub(super) has_returned: AtomicBool,
    /// It has sent RECLAIM_COMPLETE, or its record is durably gone. Until then it could reclaim, if
    /// only after another crash.
    pub(super) is_released: AtomicBool,
}

impl Claimant {
    pub(super) fn new(record: ClientRecord, unreclaimed: Option<ClaimCount>) -> Self {
        Self {
            details: RecordDetails::of(&record),
            lists_kinds: record.holdings.is_some(),
            name: ClientName::new(record.sessions, record.name.into()),
            principal: record.principal,
            unreclaimed,
            has_returned: AtomicBool::new(false),
            is_released: AtomicBool::new(false),
        }
    }

    pub(super) fn is_released(&self) -> bool {
        self.is_released.load(Ordering::SeqCst)
    }

    pub(crate) fn is_listed_exactly(&self) -> bool {
        self.unreclaimed.is_some()
    }

    /// Whether it is known to have got all its state back.
    pub(super) fn has_reclaimed_all(&self) -> bool {
        self.unreclaimed.as_ref().is_some_and(ClaimCount::is_zero)
    }

    /// Whether it is a 4.0 client that has nothing left to reclaim.
    pub(super) fn is_finished_silently(&self) -> bool {
        !self.name.uses_sessions && self.has_reclaimed_all()
    }

    /// A 4.0 client that has come back has stopped caching under its delegations, and Linux then
    /// drops those of closed files without a word.
    pub(super) fn is_back_without_sessions(&self) -> bool {
        !self.name.uses_sessions && self.has_returned.load(Ordering::SeqCst)
    }

    /// The kinds of its state that conflict with a request of `requester`.
    pub(super) fn conflicting_kinds(&self, requester: Option<&Self>, access: Access) -> Holdings {
        let is_own = requester.is_some_and(|it| std::ptr::eq(it, self));
        let only_needs_recall = matches!(access, Access::Name | Access::Rights);
        match is_own || (only_needs_recall && self.is_back_without_sessions()) {
            true => access.conflicting_kinds() - Holdings::DELEGATIONS,
            false => access.conflicting_kinds(),
        }
    }
}
