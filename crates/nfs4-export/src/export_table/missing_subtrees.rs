//! The subtrees of one export that were searched for in vain, so that they are not searched for again at once.

use crate::handle::SubtreeId;
use crate::name_index::MISSING_FOR;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use std::time::Instant;

/// When each was found missing, and in which generation of the mount table.
type Missing = FxHashMap<SubtreeId, (Instant, u64)>;

#[derive(Default)]
pub(crate) struct MissingSubtrees(Mutex<Missing>);

/// The sole right to search an export for a subtree.
pub(crate) struct SubtreeSearch<'a> {
    missing: MutexGuard<'a, Missing>,
    generation: u64,
}

impl MissingSubtrees {
    /// Gives `None` while another search runs.
    pub(crate) fn try_search(&self, generation: u64) -> Option<SubtreeSearch<'_>> {
        let mut missing = self.0.try_lock()?;
        missing.retain(|_, (since, its)| since.elapsed() < MISSING_FOR && *its == generation);
        Some(SubtreeSearch {
            missing,
            generation,
        })
    }
}

impl SubtreeSearch<'_> {
    pub(crate) fn is_missing(&self, id: SubtreeId) -> bool {
        self.missing.contains_key(&id)
    }

    pub(crate) fn note_missing(&mut self, id: SubtreeId) {
        self.missing.insert(id, (Instant::now(), self.generation));
    }
}
