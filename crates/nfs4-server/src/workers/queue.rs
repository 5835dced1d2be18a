//! Where jobs wait for a worker.

use std::cell::Cell;
use std::num::NonZero;

use async_task::Runnable;
use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;

pub trait JobQueue: Send + Sync {
    fn push(&self, job: Runnable);
    fn pop(&self) -> Option<Runnable>;
    fn is_empty(&self) -> bool;
}

/// A lock-free queue for each core. A worker serves its own core's, then steals.
pub(crate) struct PerCoreQueues(Box<[CachePadded<SegQueue<Runnable>>]>);

/// A worker starts at another core's queue this often, so that a busy core starves no other.
const FAIRNESS_INTERVAL: usize = 4;

thread_local! {
    static POPS: Cell<usize> = const { Cell::new(0) };
}

impl PerCoreQueues {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self((0..cores).map(|_| CachePadded::default()).collect())
    }
}

impl JobQueue for PerCoreQueues {
    fn push(&self, job: Runnable) {
        self.0[rustix::thread::sched_getcpu() % self.0.len()].push(job);
    }

    fn pop(&self) -> Option<Runnable> {
        let pops = POPS.replace(POPS.get().wrapping_add(1));
        let first = if pops.is_multiple_of(FAIRNESS_INTERVAL) {
            pops / FAIRNESS_INTERVAL
        } else {
            rustix::thread::sched_getcpu()
        };
        let (before, after) = self.0.split_at(first % self.0.len());
        after.iter().chain(before).find_map(|queue| queue.pop())
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(|queue| queue.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_steals_from_every_other_core_even_while_its_own_has_jobs() {
        const CORES: usize = 4;
        let queues = PerCoreQueues((0..CORES).map(|_| CachePadded::default()).collect());
        let job = || async_task::spawn(async {}, |_| {}).0;
        let backlog = CORES * FAIRNESS_INTERVAL;
        for queue in &queues.0 {
            (0..backlog).for_each(|_| queue.push(job()));
        }
        (0..backlog).for_each(|_| drop(queues.pop().unwrap()));
        assert!(queues.0.iter().all(|queue| queue.len() < backlog));

        let rest = std::iter::from_fn(|| queues.pop()).count();
        assert_eq!(rest, (CORES - 1) * backlog);
        assert!(queues.is_empty());
    }
}
