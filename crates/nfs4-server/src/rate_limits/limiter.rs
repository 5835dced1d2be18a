//! One limit's count, and the line of requests that wait for it.

use std::num::NonZero;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use nfs4_export::policy::{Rate, Unit};
use tokio::sync::Mutex;

/// Bytes are counted in these, since the limiter's time for one count is whole nanoseconds.
const BYTES_PER_COUNT: u64 = 1024;
/// After a pause, this part of a second's worth passes at once.
const BURSTS_A_SECOND: u64 = 10;
/// A request that waits takes a burst in so many portions. A late timer then loses nothing, and a
/// small request need not wait for the whole of a large one.
const PORTIONS_A_BURST: u64 = 4;

pub(super) struct Limiter {
    counter: DefaultDirectRateLimiter,
    portion: u64,
    /// While any request waits, no other passes it.
    waiting: AtomicUsize,
    line: Mutex<()>,
    was_used: AtomicBool,
}

pub(super) fn counts(unit: Unit, amount: u64) -> u64 {
    match unit {
        Unit::Bytes => amount.div_ceil(BYTES_PER_COUNT),
        Unit::Operations => amount,
    }
}

fn non_zero(counts: u64) -> NonZero<u32> {
    NonZero::new(counts.try_into().unwrap_or(u32::MAX)).unwrap_or(NonZero::<u32>::MIN)
}

impl Limiter {
    pub(super) fn new(rate: Rate) -> Self {
        let per_second = counts(rate.unit(), rate.per_second());
        let burst = per_second / BURSTS_A_SECOND;
        let quota = Quota::per_second(non_zero(per_second)).allow_burst(non_zero(burst));
        Self {
            counter: RateLimiter::direct(quota),
            portion: (burst / PORTIONS_A_BURST).max(1),
            waiting: AtomicUsize::new(0),
            line: Mutex::new(()),
            was_used: AtomicBool::new(true),
        }
    }

    pub(super) fn portion(&self) -> u64 {
        self.portion
    }

    /// Takes all the counts or none, and no lock.
    pub(super) fn try_take(&self, counts: u64) -> bool {
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
        self.waiting.load(SeqCst) == 0
            && matches!(self.counter.check_n(non_zero(counts)), Ok(Ok(())))
    }

    /// Waits in line for at most a [portion](Self::portion).
    pub(super) async fn take(&self, counts: u64) {
        let _first_in_line = self.line.lock().await;
        while let Ok(Err(not_yet)) = self.counter.check_n(non_zero(counts)) {
            let left: Duration = not_yet.wait_time_from(Instant::now());
            tokio::time::sleep(left).await;
        }
    }

    pub(super) fn begin_waiting(&self) {
        self.waiting.fetch_add(1, SeqCst);
    }

    pub(super) fn end_waiting(&self) {
        self.was_used.store(true, Relaxed);
        self.waiting.fetch_sub(1, SeqCst);
    }

    /// Whether it was used since the last call.
    pub(super) fn take_use(&self) -> bool {
        self.was_used.swap(false, Relaxed)
    }
}
