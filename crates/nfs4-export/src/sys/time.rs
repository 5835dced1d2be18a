//! The clocks that stamp files, in nanoseconds.

use crate::attributes::{self, Timestamp};
use rustix::time::{ClockId, clock_gettime};

pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;
/// No file system rounds a time of change by more than this.
pub(crate) const LONGEST_TICK: u64 = 2 * SECOND;

/// No file changed from now on gets an earlier ctime than this, before rounding.
pub(crate) fn file_clock() -> u64 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    Timestamp {
        seconds: now.tv_sec,
        nanoseconds: now.tv_nsec as u32,
    }
    .as_nanoseconds()
}

/// No file changed so far has a later ctime than this.
pub(crate) fn now_nanoseconds() -> u64 {
    attributes::now().as_nanoseconds()
}
