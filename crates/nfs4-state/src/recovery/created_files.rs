//! The files that were made during the grace period, which no reclaim can name.

use std::collections::HashSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::sync::{Mutex, Rank, spread};
use crate::types::FileKey;

const STRIPES: usize = spread(256);
/// Half a million in all, in 26 MB. A file that does not fit is treated like an older file.
const FILES_PER_STRIPE: usize = 2048;

pub(super) struct CreatedFiles {
    hasher: FixedState,
    stripes: Box<[Mutex<HashSet<FileKey>>]>,
}

impl CreatedFiles {
    pub(super) fn new(hasher: FixedState) -> Self {
        let stripe = |_| Mutex::new(Rank::Leaf, HashSet::new());
        Self {
            hasher,
            stripes: (0..STRIPES).map(stripe).collect(),
        }
    }

    fn stripe(&self, file: FileKey) -> &Mutex<HashSet<FileKey>> {
        &self.stripes[self.hasher.hash_one(file) as usize % STRIPES]
    }

    pub(super) fn add(&self, file: FileKey) {
        let mut stripe = self.stripe(file).lock();
        if stripe.len() < FILES_PER_STRIPE {
            stripe.insert(file);
        }
    }

    pub(super) fn includes(&self, file: FileKey) -> bool {
        self.stripe(file).lock().contains(&file)
    }

    pub(super) fn forget_all(&self) {
        for stripe in &self.stripes {
            *stripe.lock() = HashSet::new();
        }
    }
}
