//! A client's lease (RFC 8881 section 8.3), and the rule that keeps expiry from a request in flight.
//!
//! SEQUENCE renews the lease in `session/slot.rs`, and any 4.0 request that names its client in
//! `ClientTable::pin`. Neither takes a lock for it. A lease that has run out has *lapsed*: the
//! client keeps its state until it is *retired*, which shuts out all further requests.

use std::time::Duration;

use super::pins::PinShards;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, AtomicU64};
use crate::types::{Host, Time};

// A request raises a count of pins and then reads the flags. `retire_if` sets a flag and then reads
// the counts. So at least one sees the other.
/// `retire_if` is deciding. A request that arrives clears this, and so makes it fail.
const RETIRING: u32 = 1;
/// The client is retired as soon as its requests have ended.
const EVICTED: u32 = 2;
const RETIRED: u32 = 4;

pub(crate) struct Lease<H: Host> {
    flags: AtomicU32,
    /// The pins that are too rare and too brief to need a shard.
    brief_pins: AtomicU32,
    pub(super) shards: PinShards<H>,
    renewed: AtomicU64,
    duration: Duration,
}

impl<H: Host> Lease<H> {
    pub(super) fn new(duration: Duration, now: Time) -> Self {
        Self {
            flags: AtomicU32::new(0),
            brief_pins: AtomicU32::new(0),
            shards: PinShards::new(),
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
        self.while_pinned(|| self.renew(now))
    }

    /// Runs `work` unless the client is retired or evicted, and says whether it did.
    pub(super) fn while_pinned(&self, work: impl FnOnce()) -> bool {
        let is_pinned = self.pin(&self.brief_pins);
        if is_pinned {
            work();
            self.brief_pins.fetch_sub(1, Release);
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
        self.flags.fetch_or(EVICTED, SeqCst);
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.flags.load(Acquire) & EVICTED != 0
    }

    /// Adds a request to one of this lease's counts, unless the client is retired or evicted.
    #[inline]
    pub(super) fn pin(&self, count: &AtomicU32) -> bool {
        // Otherwise a stream of refused requests could keep an evicted client from being retired.
        if self.flags.load(Acquire) > RETIRING {
            return false;
        }
        count.fetch_add(1, SeqCst);
        let is_admitted = match self.flags.load(SeqCst) {
            RETIRING => self.flags.fetch_and(!RETIRING, SeqCst) <= RETIRING,
            flags => flags == 0,
        };
        if !is_admitted {
            count.fetch_sub(1, Release);
        }
        is_admitted
    }

    /// Sees every request that is in flight throughout the call.
    pub(crate) fn is_pinned(&self) -> bool {
        self.brief_pins.load(SeqCst) != 0 || self.shards.has_pins()
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.flags.load(Acquire) & RETIRED != 0
    }

    /// Shuts out all further requests, if none is in flight and `condition` holds. Call it under
    /// the name's lock.
    pub(super) fn retire_if(&self, condition: impl FnOnce() -> bool) -> bool {
        let retire = |flags: u32| (flags & RETIRING != 0).then_some(flags | RETIRED);
        let has_retired = self.flags.fetch_or(RETIRING, SeqCst) & RETIRED == 0
            && !self.is_pinned()
            && condition()
            && self.flags.fetch_update(SeqCst, SeqCst, retire).is_ok();
        self.flags.fetch_and(!RETIRING, SeqCst);
        has_retired
    }
}
