//! Where jobs wait for a worker.

use std::cell::Cell;

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;

use super::Job;

pub trait JobQueue: Send + Sync {
    fn push(&self, job: Job);
    fn pop(&self) -> Option<Job>;
    fn is_empty(&self) -> bool;
}

pub(crate) struct Jobs(pub(super) Box<dyn JobQueue>);

impl nfs4_export::Queue for Jobs {
    type Job = Job;

    fn push(&self, job: Job) {
        self.0.push(job);
    }

    fn pop(&self) -> Option<Job> {
        self.0.pop()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A lock-free queue for each core. A worker serves its own core's, then steals.
pub(crate) struct PerCoreQueues(Box<[CachePadded<SegQueue<Job>>]>);

/// A worker starts at another core's queue this often, so that a busy core starves no other.
const FAIRNESS_INTERVAL: usize = 4;

thread_local! {
    static POPS: Cell<usize> = const { Cell::new(0) };
}

impl PerCoreQueues {
    pub(crate) fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| CachePadded::default()).collect())
    }
}

impl JobQueue for PerCoreQueues {
    fn push(&self, job: Job) {
        self.0[rustix::thread::sched_getcpu() % self.0.len()].push(job);
    }

    fn pop(&self) -> Option<Job> {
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
        let queues = PerCoreQueues::new(CORES);
        let job = || Job {
            step: async_task::spawn(async {}, |_| {}).0,
            quota: None,
        };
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
