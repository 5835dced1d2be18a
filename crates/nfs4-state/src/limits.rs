//! Enforces the limits on one client's state, which are lower while memory is short.

use crate::sync::{AtomicBool, Ordering};
use crate::types::{Error, Result};

/// While memory is short, a client that has this many owners, opens or locks gets no more.
const UNDER_PRESSURE: usize = 4096;

#[derive(Default)]
pub(crate) struct MemoryPressure(AtomicBool);

impl MemoryPressure {
    pub(crate) fn set(&self, is_short: bool) {
        self.0.store(is_short, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails unless a client that has `held` of something may have another.
    #[inline]
    pub(crate) fn check_limit(&self, held: usize, limit: usize) -> Result<()> {
        let is_full = held >= limit || (held >= UNDER_PRESSURE && self.is_on());
        (!is_full).then_some(()).ok_or(Error::Resource)
    }
}
