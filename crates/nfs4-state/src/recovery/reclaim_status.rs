//! What one client may reclaim.

use crate::sync::{AtomicBool, OnceLock, Ordering};
use crate::types::Holdings;

#[derive(Default)]
pub(crate) struct ReclaimStatus {
    pub(super) uses_sessions: bool,
    /// The client has sent RECLAIM_COMPLETE.
    pub(super) is_complete: AtomicBool,
    /// The client was on record when the server started.
    pub(super) may_reclaim: AtomicBool,
    /// The kinds of state that its record listed then.
    pub(super) reclaimable: OnceLock<Holdings>,
    /// The client has the name of an awaited client of another principal, whose record it must not
    /// replace.
    pub(super) has_awaited_name: AtomicBool,
}

impl ReclaimStatus {
    pub(crate) fn new(uses_sessions: bool) -> Self {
        Self {
            uses_sessions,
            ..Self::default()
        }
    }

    pub(crate) fn may_reclaim(&self) -> bool {
        self.may_reclaim.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn owes_reclaim_complete(&self) -> bool {
        self.uses_sessions && !self.is_complete()
    }
}
