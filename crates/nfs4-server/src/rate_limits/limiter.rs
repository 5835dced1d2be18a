//! One limit's count, and the line of requests that wait for it.

use std::num::NonZero;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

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
const LARGEST_PORTION: u64 = 64;

pub(super) struct Limiter {
    counter: DefaultDirectRateLimiter,
    portion: u64,
    /// The requests in `line`. While there are any, no other passes them.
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
            portion: (burst / PORTIONS_A_BURST).clamp(1, LARGEST_PORTION),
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
        let _waiting = Waiting::new(self);
        let _first_in_line = self.line.lock().await;
        while let Ok(Err(not_yet)) = self.counter.check_n(non_zero(counts)) {
            tokio::time::sleep(not_yet.wait_time_from(Instant::now())).await;
        }
    }

    /// Whether it was used since the last call.
    pub(super) fn take_use(&self) -> bool {
        self.was_used.swap(false, Relaxed)
    }
}

struct Waiting<'a>(&'a Limiter);

impl<'a> Waiting<'a> {
    fn new(limiter: &'a Limiter) -> Self {
        limiter.waiting.fetch_add(1, SeqCst);
        Self(limiter)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.was_used.store(true, Relaxed);
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}
