//! What one client may reclaim.

use super::Claimant;
use crate::sync::{Arc, AtomicBool, OnceLock, Ordering};

#[derive(Default)]
pub(crate) struct ReclaimStatus {
    pub(super) uses_sessions: bool,
    /// The client has sent RECLAIM_COMPLETE.
    pub(super) is_complete: AtomicBool,
    /// Set if the client was on record when the server started.
    pub(super) claimant: OnceLock<Arc<Claimant>>,
    /// An awaited client of another principal that has this name. Its record must not be replaced.
    pub(super) namesake: OnceLock<Arc<Claimant>>,
}

impl ReclaimStatus {
    pub(crate) fn new(uses_sessions: bool) -> Self {
        Self {
            uses_sessions,
            ..Self::default()
        }
    }

    pub(crate) fn claimant(&self) -> Option<&Claimant> {
        self.claimant.get().map(Arc::as_ref)
    }

    pub(crate) fn may_reclaim(&self) -> bool {
        self.claimant().is_some()
    }

    /// Whether the client may have state of the previous run left to reclaim.
    pub(crate) fn is_unfinished(&self) -> bool {
        !self.is_complete() && self.claimant().is_some_and(|it| !it.has_reclaimed_all())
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
