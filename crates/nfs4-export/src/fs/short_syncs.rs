//! The running syncs of metadata and small files, to which the writeback of large files gives way.
//!
//! A sync flushes the disk's cache, so it waits for all that was written back before it. If writeback
//! went on meanwhile, each sync would find the cache full. So would the first after a pause, unless the
//! cache is flushed ahead of it.

use crate::sys::monotonic_micros;
use event_listener::{Event, Listener};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// After this, one slow sync no longer holds up the writeback.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// In microseconds. Writeback goes on while the writers wait for it, and renew nothing.
const EXPECTED_FOR: u64 = 2_000_000;

#[derive(Default)]
pub(crate) struct ShortSyncs {
    begun: AtomicU64,
    ended: AtomicU64,
    /// Writeback no longer waits for the syncs up to this one.
    overdue: AtomicU64,
    one_ended: Event,
    /// The bytes written back since a sync last began.
    unflushed: AtomicU64,
    expected_until: AtomicU64,
}

impl ShortSyncs {
    /// `sync` must not panic.
    pub(crate) fn run<T>(&self, sync: impl FnOnce() -> T) -> T {
        self.begun.fetch_add(1, SeqCst);
        self.unflushed.store(0, SeqCst);
        let outcome = sync();
        self.ended.fetch_add(1, SeqCst);
        self.one_ended.notify(usize::MAX);
        outcome
    }

    pub(crate) fn expect_one(&self) {
        let now = monotonic_micros();
        // Most writes leave the cache line alone.
        if self.expected_until.load(SeqCst) < now + EXPECTED_FOR / 2 {
            self.expected_until.store(now + EXPECTED_FOR, SeqCst);
        }
    }

    /// Counts bytes that were written back. Returns whether the caller must start a sync, because an
    /// expected one would wait for `limit` bytes.
    pub(crate) fn is_flush_due(&self, bytes: u64, limit: u64) -> bool {
        self.unflushed.fetch_add(bytes, SeqCst) + bytes >= limit
            && monotonic_micros() < self.expected_until.load(SeqCst)
            && self.unflushed.swap(0, SeqCst) >= limit
    }

    /// Waits until as many have ended as are running now, so writeback gets a step for each sync.
    /// Returns how long to pause after that step: a request that has waited for a slow sync is often
    /// followed by another.
    pub(crate) fn give_way(&self) -> Duration {
        let (begun, since) = (self.begun.load(SeqCst), Instant::now());
        let is_running = || self.ended.load(SeqCst).max(self.overdue.load(SeqCst)) < begun;
        let mut waited = Duration::ZERO;
        while is_running() {
            let one_ended = self.one_ended.listen();
            if is_running() && one_ended.wait_deadline(since + LONGEST_WAIT).is_none() {
                self.overdue.fetch_max(begun, SeqCst);
            }
            waited = since.elapsed();
        }
        LONGEST_PAUSE.min(waited / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_flushed_ahead_only_of_an_expected_sync() {
        let syncs = ShortSyncs::default();
        assert!(!syncs.is_flush_due(10, 10));
        syncs.expected_until.store(u64::MAX, SeqCst);
        assert_eq!([1, 1].map(|it| syncs.is_flush_due(it, 10)), [true, false]);
        syncs.run(|| ());
        assert_eq!([9, 1].map(|it| syncs.is_flush_due(it, 10)), [false, true]);
    }

    #[test]
    fn writeback_gives_way_only_once_to_a_sync_that_hangs() {
        let syncs = ShortSyncs::default();
        assert_eq!(syncs.give_way(), Duration::ZERO);
        let pauses = syncs.run(|| [syncs.give_way(), syncs.give_way()]);
        assert_eq!(pauses, [LONGEST_PAUSE, Duration::ZERO]);
    }
}
