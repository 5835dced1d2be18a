//! The checks that a file's path has passed. A check on one mount says nothing of the path on another.

use super::Node;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct PathChecks {
    /// The generation of the exports table in which no referral was found above the file.
    clear_of_referrals: AtomicU64,
    /// The generation of the mount table in which no mount was found on or above the directory.
    uncovered: AtomicU64,
}

impl Node {
    pub(crate) fn is_clear_of_referrals(&self, generation: u64) -> bool {
        (self.path_checks()).is_some_and(|it| it.clear_of_referrals.load(Relaxed) == generation)
    }

    pub(crate) fn note_clear_of_referrals(&self, generation: u64) {
        if let Some(checks) = self.path_checks() {
            checks.clear_of_referrals.store(generation, Relaxed);
        }
    }

    pub(crate) fn was_uncovered_in(&self, generation: u64) -> bool {
        (self.path_checks()).is_some_and(|it| it.uncovered.load(Relaxed) == generation)
    }

    pub(crate) fn note_uncovered_in(&self, generation: u64) {
        if let Some(checks) = self.path_checks() {
            checks.uncovered.store(generation, Relaxed);
        }
    }

    /// `None` if the file was reached through another mount than the one that it was cached by.
    fn path_checks(&self) -> Option<&PathChecks> {
        self.is_on_first_mount().then_some(&self.0.path_checks)
    }
}
