//! The clocks that requests read.

use nfs4_state::Time;
use rustix::time::{ClockId, clock_gettime};

/// The time that leases run on. The coarse clock is the cheapest to read.
pub(crate) fn now() -> Time {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Time::from_millis(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
}

/// For timing operations. An `Instant` costs several times as many instructions to read and subtract.
#[inline]
pub(crate) fn nanos() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
