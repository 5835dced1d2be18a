//! What some operations add up to.

use std::ops::AddAssign;

/// In a [load](Tally::load), this much data weighs as much as one operation.
const BYTES_PER_OPERATION: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    pub(crate) errors: u64,
    /// The sum of the latencies, without the waits for rate limits.
    pub(crate) nanos: u64,
    pub(crate) throttled_nanos: u64,
    pub(crate) bytes_read: u64,
    pub(crate) bytes_written: u64,
}

impl Tally {
    /// How busy they kept the server, in bytes. Latency is no measure of that: it also rises for
    /// those who wait behind a heavy user.
    pub(crate) fn load(&self) -> u64 {
        self.count * BYTES_PER_OPERATION + self.bytes_read + self.bytes_written
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.errors += other.errors;
        // Many requests wait at once, so these grow much faster than the clock.
        self.nanos = self.nanos.wrapping_add(other.nanos);
        self.throttled_nanos = self.throttled_nanos.wrapping_add(other.throttled_nanos);
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
    }
}
