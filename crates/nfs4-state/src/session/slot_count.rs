//! How many slots a session has: those of CREATE_SESSION, or more for a while (RFC 8881 section
//! 2.10.6.1).

use std::time::Duration;

use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU32, AtomicU64};
use crate::types::Time;

/// The target stays raised for this long after it was last raised.
const RAISED_FOR: Duration = Duration::from_secs(10);
/// The time is written at most this often, since all the session's requests read it.
const PRECISION: Duration = Duration::from_secs(1);
const NOT_RAISED: u64 = 0;

pub(crate) struct SlotCount {
    granted: u32,
    most: u32,
    /// It never falls, since a client may go on using a slot beyond the target.
    accepted: AtomicU32,
    /// In milliseconds.
    raised_until: AtomicU64,
}

impl SlotCount {
    pub(super) fn new(granted: u32, most: u32) -> Self {
        Self {
            granted,
            most: most.max(granted),
            accepted: AtomicU32::new(granted),
            raised_until: AtomicU64::new(NOT_RAISED),
        }
    }

    #[inline]
    pub(crate) fn accepted(&self) -> u32 {
        self.accepted.load(Relaxed)
    }

    /// How many slots the client is asked to keep to.
    #[inline]
    pub(crate) fn target(&self) -> u32 {
        match self.raised_until.load(Relaxed) {
            NOT_RAISED => self.granted,
            _ => self.most,
        }
    }

    /// Goes straight to the most, because Linux takes a new highest slot only from a reply that
    /// leaves the target as it was.
    pub(super) fn raise(&self, now: Time) {
        if self.raised_until.load(Relaxed) < (now + (RAISED_FOR - PRECISION)).as_millis() {
            self.accepted.store(self.most, Relaxed);
            self.raised_until
                .store((now + RAISED_FOR).as_millis(), Relaxed);
        }
    }

    /// The target falls by itself only while no added slot is in use. Otherwise the client could use
    /// no slot again until its requests in the added ones were answered.
    #[inline]
    pub(crate) fn note_use(&self, highest_in_use: u32, now: Time) {
        if highest_in_use < self.granted {
            self.lower_if_due(now);
        }
    }

    #[inline]
    pub(super) fn lower_if_due(&self, now: Time) {
        if (1..now.as_millis()).contains(&self.raised_until.load(Relaxed)) {
            self.raised_until.store(NOT_RAISED, Relaxed);
        }
    }
}
