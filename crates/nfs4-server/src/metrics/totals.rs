//! Latencies and errors by operation, since the start.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use nfs4_wire::{OpCode, Status};
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::Finished;

/// Each upper bound is twice the one before, up to 8.4 s. The last bucket is unbounded.
const BUCKETS: usize = 21;
const FIRST_BOUND_NANOS: u64 = 16_000;
const OPERATIONS: usize = OpCode::LAST.0 as usize + 1;

/// A thread that ends leaves its shard to the next that starts.
#[derive(Default)]
pub(crate) struct OperationTotals(ThreadLocal<Box<CachePadded<Shard>>>);

struct Shard {
    latencies: [Latencies; OPERATIONS],
    /// Only a scrape contends for this lock.
    errors: Mutex<BTreeMap<(OpCode, Status), u64>>,
}

#[derive(Default)]
struct Latencies {
    nanos: AtomicU64,
    buckets: [AtomicU64; BUCKETS],
}

/// One operation's latencies, over all threads.
#[derive(Debug)]
pub(crate) struct Histogram {
    pub(crate) count: u64,
    pub(crate) seconds: f64,
    /// Each bucket's upper bound in seconds, and its count, which is not cumulative.
    pub(crate) buckets: [(f64, u64); BUCKETS],
}

impl Default for Shard {
    fn default() -> Self {
        Self {
            latencies: std::array::from_fn(|_| Latencies::default()),
            errors: Mutex::default(),
        }
    }
}

impl OperationTotals {
    pub(super) fn count(&self, operation: &Finished) {
        // With one writer, a load and a store do the work of a locked addition.
        let add = |counter: &AtomicU64, amount| {
            counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        };
        let shard = self.0.get_or_default();
        let latencies = &shard.latencies[index_of(operation.opcode)];
        add(&latencies.nanos, operation.nanos);
        add(&latencies.buckets[bucket_of(operation.nanos)], 1);
        if !operation.status.is_ok() {
            let key = (operation.opcode, operation.status);
            *shard.errors.lock().entry(key).or_default() += 1;
        }
    }

    pub(crate) fn histogram(&self, opcode: OpCode) -> Histogram {
        let mut buckets = std::array::from_fn(|bucket| (bound_of(bucket), 0));
        let mut total = Duration::ZERO;
        for shard in &self.0 {
            let latencies = &shard.latencies[index_of(opcode)];
            total += Duration::from_nanos(latencies.nanos.load(Relaxed));
            for ((_, sum), count) in buckets.iter_mut().zip(&latencies.buckets) {
                *sum += count.load(Relaxed);
            }
        }
        Histogram {
            count: buckets.iter().map(|(_, count)| count).sum(),
            seconds: total.as_secs_f64(),
            buckets,
        }
    }

    pub(crate) fn errors(&self) -> BTreeMap<(OpCode, Status), u64> {
        let mut errors = BTreeMap::new();
        for shard in &self.0 {
            for (&key, count) in shard.errors.lock().iter() {
                *errors.entry(key).or_default() += count;
            }
        }
        errors
    }
}

/// No operation has the number 0, so ILLEGAL takes its place.
fn index_of(opcode: OpCode) -> usize {
    if opcode > OpCode::LAST {
        0
    } else {
        opcode.0 as usize
    }
}

fn bucket_of(nanos: u64) -> usize {
    let multiples = nanos.saturating_sub(1) / FIRST_BOUND_NANOS;
    ((u64::BITS - multiples.leading_zeros()) as usize).min(BUCKETS - 1)
}

fn bound_of(bucket: usize) -> f64 {
    if bucket == BUCKETS - 1 {
        return f64::INFINITY;
    }
    (FIRST_BOUND_NANOS << bucket) as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_falls_in_the_first_bucket_that_bounds_it() {
        let near_bounds = [0, 16_000, 16_001, 32_000, 32_001];
        for nanos in near_bounds.into_iter().chain([1 << 32, 1 << 33, u64::MAX]) {
            let first = (0..BUCKETS).find(|&bucket| nanos as f64 / 1e9 <= bound_of(bucket));
            assert_eq!(Some(bucket_of(nanos)), first, "{nanos}");
        }
    }
}
