//! The time that leases run on.

use nfs4_state::Time;
use rustix::time::{ClockId, clock_gettime};

/// The coarse clock is the cheapest to read.
pub(crate) fn now() -> Time {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Time::from_millis(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
}
