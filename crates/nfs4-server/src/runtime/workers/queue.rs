//! The queue in which jobs wait for a worker.

use std::cell::Cell;

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use nfs4_export::Queue;

use super::Job;

/// A queue that a benchmark puts in place of the per-core queues.
#[cfg(feature = "instruments")]
pub trait JobQueue: Send + Sync {
    fn push(&self, job: Job);
    fn pop(&self) -> Option<Job>;
    fn is_empty(&self) -> bool;
}

/// Chooses the queue of each new pool.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueFactory {
    #[cfg(feature = "instruments")]
    pub(crate) replacement: Option<fn() -> Box<dyn JobQueue>>,
}

/// The cores whose jobs go to one shard of a pool. With fewer, a worker would more often sleep while
/// another is woken for a neighbour's job.
const CORES_PER_SHARD: usize = 4;

/// A lock-free queue for each core of a shard. A worker serves its own core's, then steals.
pub(crate) struct PerCoreQueues {
    /// The jobs of users who have few in the pool. They go first, so they wait behind no flood.
    of_light_users: Queues,
    queues: Queues,
    #[cfg(feature = "instruments")]
    replacement: Option<Box<dyn JobQueue>>,
}

type Queues = Box<[CachePadded<SegQueue<Job>>]>;

/// A worker starts at another core's queue this often, so that a busy core starves no other. It
/// leaves the light users for last nearly as often.
const FAIRNESS_INTERVAL: usize = 4;

thread_local! {
    static POPS: Cell<usize> = const { Cell::new(0) };
}

impl QueueFactory {
    /// The queues of one pool's shards.
    pub(super) fn shards(self, cores: usize) -> impl Iterator<Item = PerCoreQueues> {
        let shards = cores.div_ceil(CORES_PER_SHARD);
        #[cfg(feature = "instruments")]
        let shards = self.replacement.map_or(shards, |_| 1);
        (0..shards).map(move |_| self.make(cores.min(CORES_PER_SHARD)))
    }

    fn make(self, cores: usize) -> PerCoreQueues {
        let queues = || (0..cores).map(|_| CachePadded::default()).collect();
        PerCoreQueues {
            of_light_users: queues(),
            queues: queues(),
            #[cfg(feature = "instruments")]
            replacement: self.replacement.map(|new| new()),
        }
    }
}

impl Queue for PerCoreQueues {
    type Job = Job;

    fn push(&self, job: Job) {
        #[cfg(feature = "instruments")]
        if let Some(queue) = &self.replacement {
            return queue.push(job);
        }
        let queues = match job.is_of_light_user() {
            true => &self.of_light_users,
            false => &self.queues,
        };
        queues[rustix::thread::sched_getcpu() % queues.len()].push(job);
    }

    fn pop(&self) -> Option<Job> {
        #[cfg(feature = "instruments")]
        if let Some(queue) = &self.replacement {
            return queue.pop();
        }
        let pops = POPS.replace(POPS.get().wrapping_add(1));
        // The count drifts, or a worker that serves shards in turn could always skip the same ones.
        let pops = pops.wrapping_add(pops / 251);
        let first = if pops.is_multiple_of(FAIRNESS_INTERVAL) {
            pops / FAIRNESS_INTERVAL
        } else {
            rustix::thread::sched_getcpu()
        };
        let pop = |queues: &Queues| {
            let (before, after) = queues.split_at(first % queues.len());
            let mut with_jobs = after.iter().chain(before).filter(|queue| !queue.is_empty());
            with_jobs.find_map(|queue| queue.pop())
        };
        // Five and four have no common divisor, so each order meets each first queue.
        match pops.is_multiple_of(FAIRNESS_INTERVAL + 1) {
            true => pop(&self.queues).or_else(|| pop(&self.of_light_users)),
            false => pop(&self.of_light_users).or_else(|| pop(&self.queues)),
        }
    }

    fn is_empty(&self) -> bool {
        #[cfg(feature = "instruments")]
        if let Some(queue) = &self.replacement {
            return queue.is_empty();
        }
        self.queues
            .iter()
            .chain(&self.of_light_users)
            .all(|queue| queue.is_empty())
    }

    fn shard() -> usize {
        rustix::thread::sched_getcpu() / CORES_PER_SHARD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_steals_from_every_other_core_even_while_its_own_has_jobs() {
        const CORES: usize = 4;
        let queues = QueueFactory::default().make(CORES);
        let job = || Job {
            step: async_task::spawn(async {}, |_| {}).0,
            quota: None,
        };
        let backlog = CORES * FAIRNESS_INTERVAL;
        for queue in &queues.queues {
            (0..backlog).for_each(|_| queue.push(job()));
        }
        (0..backlog).for_each(|_| drop(queues.pop().unwrap()));
        assert!(queues.queues.iter().all(|queue| queue.len() < backlog));

        let rest = std::iter::from_fn(|| queues.pop()).count();
        assert_eq!(rest, (CORES - 1) * backlog);
        assert!(queues.is_empty());
    }
}
