//! A client's lease (RFC 8881 section 8.3), and the pins that keep expiry from a request in flight.
//!
//! SEQUENCE renews the lease in `session/slot.rs`, and any 4.0 request that names its client in
//! `ClientTable::pin`. Neither takes a lock for it. A lease that has run out has *lapsed*: the
//! client keeps its state until it is *retired*, which shuts out all further requests.

use std::time::Duration;

use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::types::Time;

// `Lease::pins` holds the number of requests in flight, two flags, and above those a wrapping count
// of all requests, by which `retire_if` notices a request that came and went while it was deciding.
const IN_FLIGHT: u64 = EVICTED - 1;
/// The client is retired as soon as its requests have ended.
const EVICTED: u64 = 1 << 30;
const RETIRED: u64 = 1 << 31;
const ARRIVAL: u64 = 1 << 32;

pub(crate) struct Lease {
    pins: AtomicU64,
    renewed: AtomicU64,
    duration: Duration,
}

impl Lease {
    pub(super) fn new(duration: Duration, now: Time) -> Self {
        Self {
            pins: AtomicU64::new(0),
            renewed: AtomicU64::new(now.as_millis()),
            duration,
        }
    }

    #[inline]
    pub(crate) fn renew(&self, now: Time) {
        // Requests overtake each other. Most find their millisecond there, and write nothing.
        if self.renewed() < now {
            self.renewed.fetch_max(now.as_millis(), Relaxed);
        }
    }

    /// Renews the lease for a request that holds no pin, unless the client is retired or evicted.
    pub(crate) fn try_renew(&self, now: Time) -> bool {
        let is_pinned = self.pin();
        if is_pinned {
            self.renew(now);
            self.unpin();
        }
        is_pinned
    }

    #[inline]
    pub(crate) fn renewed(&self) -> Time {
        Time::from_millis(self.renewed.load(Relaxed))
    }

    pub(crate) fn has_lapsed(&self, now: Time) -> bool {
        self.has_lapsed_for(Duration::ZERO, now)
    }

    pub(crate) fn has_lapsed_for(&self, longer: Duration, now: Time) -> bool {
        self.renewed() + self.duration + longer < now || self.is_evicted()
    }

    /// Whether the client's state wins a conflict with another client's request.
    pub(crate) fn is_alive(&self, now: Time) -> bool {
        let is_leased = !self.has_lapsed(now) || (self.is_pinned() && !self.is_evicted());
        is_leased && !self.is_retired()
    }

    /// Call it under the name's lock, or it could make the retiring of an idle client fail.
    pub(crate) fn mark_evicted(&self) {
        self.pins.fetch_or(EVICTED, AcqRel);
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.pins.load(Acquire) & EVICTED != 0
    }

    /// Counts a request in, unless the client is retired or evicted.
    #[inline]
    pub(crate) fn pin(&self) -> bool {
        let add =
            |pins: u64| (pins & (RETIRED | EVICTED) == 0).then(|| pins.wrapping_add(ARRIVAL + 1));
        self.pins.fetch_update(SeqCst, Acquire, add).is_ok()
    }

    #[inline]
    pub(super) fn pin_again(&self) {
        self.pins.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn unpin(&self) {
        self.pins.fetch_sub(1, Release);
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pins.load(SeqCst) & IN_FLIGHT != 0
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.pins.load(Acquire) & RETIRED != 0
    }

    /// Shuts out all further requests, if none is in flight and `condition` holds.
    pub(super) fn retire_if(&self, condition: impl FnOnce() -> bool) -> bool {
        let pins = self.pins.load(Acquire);
        let retire = || (self.pins).compare_exchange(pins, pins | RETIRED, AcqRel, Acquire);
        pins & (IN_FLIGHT | RETIRED) == 0 && condition() && retire().is_ok()
    }
}
