//! How many passes of the cache a file has gone unused.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Idleness(AtomicU8);

impl Idleness {
    pub(crate) fn note_use(&self) {
        if self.0.load(Relaxed) != 0 {
            self.0.store(0, Relaxed);
        }
    }

    /// Counts a pass of the cache, and returns how many came before it since the last use.
    pub(crate) fn age(&self) -> u8 {
        let idleness = self.0.load(Relaxed);
        self.0.store(idleness.saturating_add(1), Relaxed);
        idleness
    }

    /// Has the next pass of the cache take the file out.
    pub(crate) fn make_oldest(&self) {
        self.0.store(u8::MAX, Relaxed);
    }

    pub(crate) fn get(&self) -> u8 {
        self.0.load(Relaxed)
    }
}
