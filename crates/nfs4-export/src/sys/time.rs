//! The clocks that stamp files, in nanoseconds.

use rustix::time::{ClockId, clock_gettime};

pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;
/// No file system rounds a time of change by more than this.
pub(crate) const LONGEST_TICK: u64 = 2 * SECOND;

/// A time since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl Timestamp {
    pub(crate) fn of(stamp: rustix::fs::StatxTimestamp) -> Self {
        Self {
            seconds: stamp.tv_sec,
            nanoseconds: stamp.tv_nsec,
        }
    }

    pub(crate) fn as_nanoseconds(self) -> u64 {
        let whole = (self.seconds as u64).wrapping_mul(SECOND);
        whole.wrapping_add(self.nanoseconds.into())
    }
}

fn read_clock(clock: ClockId) -> Timestamp {
    let now = clock_gettime(clock);
    Timestamp {
        seconds: now.tv_sec,
        nanoseconds: now.tv_nsec as u32,
    }
}

/// The time of day. No file changed so far has a later ctime.
pub(crate) fn now() -> Timestamp {
    read_clock(ClockId::Realtime)
}

/// The coarse clock that stamps files, in nanoseconds. No file changed from now on gets an earlier
/// ctime, before rounding.
pub(crate) fn file_clock() -> u64 {
    read_clock(ClockId::RealtimeCoarse).as_nanoseconds()
}

pub(crate) fn monotonic_micros() -> u64 {
    read_clock(ClockId::Monotonic).as_nanoseconds() / 1000
}
