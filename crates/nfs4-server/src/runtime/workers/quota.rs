//! Fair shares of one pool's workers: by address, and within an address by connection.
//!
//! A share lets only so many of its jobs into the pool, and keeps the rest until those end. So a
//! newcomer's job is never queued behind thousands. A share may always have one job in the pool, and
//! more only while a part of the workers stays free. That part shrinks as other shares take it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Weak};

use async_task::Runnable;
use crossbeam_queue::SegQueue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Pool;

/// A share may have this many jobs in the pool for each worker that it leaves free.
const JOBS_PER_FREE_WORKER: usize = 15;

/// One step of a task, and the share that it counts against.
pub struct Job {
    pub(super) step: Runnable,
    pub(super) quota: Option<Arc<Quota>>,
}

impl Job {
    pub(super) fn run(self) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.step.run()));
        self.quota.iter().for_each(Quota::end);
        if let Err(panic) = outcome {
            resume_unwind(panic);
        }
    }
}

/// A connection's share of its address's, an address's of the whole pool, or the whole.
pub(super) struct Quota {
    pub(super) pool: Arc<Pool>,
    parent: Option<Arc<Quota>>,
    /// The jobs that it may have in the pool if it is alone.
    capacity: usize,
    /// The jobs that it has passed on, until they end.
    admitted: AtomicUsize,
    waiting: SegQueue<Job>,
    /// The shares within it that keep jobs back.
    held_back: SegQueue<Weak<Quota>>,
    is_held_back: AtomicBool,
    long_job_permits: Arc<Semaphore>,
    max_long_jobs: usize,
    /// Only a connection's are used.
    pub(super) listing_permits: Semaphore,
}

impl Quota {
    pub(super) fn root(pool: Arc<Pool>, workers: usize, long_job_permits: usize) -> Arc<Self> {
        Self::new(pool, None, workers, long_job_permits)
    }

    pub(super) fn child(parent: Arc<Self>) -> Arc<Self> {
        let alone = (1..).find(|&jobs| !may_add(jobs, parent.capacity.saturating_sub(jobs)));
        let (pool, permits) = (Arc::clone(&parent.pool), parent.max_long_jobs);
        Self::new(pool, Some(parent), alone.unwrap_or(1), permits)
    }

    fn new(
        pool: Arc<Pool>,
        parent: Option<Arc<Self>>,
        capacity: usize,
        permits: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            pool,
            parent,
            capacity,
            admitted: AtomicUsize::new(0),
            waiting: SegQueue::new(),
            held_back: SegQueue::new(),
            is_held_back: AtomicBool::new(false),
            long_job_permits: Arc::new(Semaphore::new(permits)),
            max_long_jobs: permits,
            listing_permits: Semaphore::new(permits),
        })
    }

    pub(super) fn jobs(&self) -> usize {
        self.admitted.load(SeqCst) + self.waiting.len()
    }

    pub(super) fn admitted(&self) -> usize {
        self.admitted.load(SeqCst)
    }

    /// One turn at each level, so that a connection has only a few in line for the whole pool's.
    pub(super) fn long_job_permits(&self) -> impl Iterator<Item = Arc<Semaphore>> {
        let levels = std::iter::successors(Some(self), |quota| quota.parent.as_deref());
        levels.map(|quota| Arc::clone(&quota.long_job_permits))
    }

    pub(super) fn submit(self: &Arc<Self>, job: Job) {
        match &self.parent {
            None => {
                self.admitted.fetch_add(1, SeqCst);
                self.pool.submit(job);
            }
            Some(parent) if self.waiting.is_empty() && self.admit(parent) => parent.submit(job),
            Some(parent) => {
                self.waiting.push(job);
                self.admit_waiting(parent);
            }
        }
    }

    fn admit(&self, parent: &Self) -> bool {
        let free = || parent.capacity.saturating_sub(parent.jobs());
        let add = |jobs| (jobs == 0 || may_add(jobs, free())).then_some(jobs + 1);
        self.admitted.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    /// Says whether any job was waiting.
    fn admit_waiting(self: &Arc<Self>, parent: &Arc<Self>) -> bool {
        // Whoever keeps a job back or ends one passes this fence, so one of two that race sees the other.
        fence(SeqCst);
        let had_jobs = !self.waiting.is_empty();
        while !self.waiting.is_empty() {
            if !self.admit(parent) {
                if !self.is_held_back.load(SeqCst) && !self.is_held_back.swap(true, SeqCst) {
                    parent.held_back.push(Arc::downgrade(self));
                }
                break;
            }
            match self.waiting.pop() {
                Some(job) => parent.submit(job),
                None => drop(self.admitted.fetch_sub(1, SeqCst)),
            }
        }
        had_jobs
    }

    fn end(self: &Arc<Self>) {
        self.admitted.fetch_sub(1, SeqCst);
        let Some(parent) = &self.parent else { return };
        parent.end();
        if self.admit_waiting(parent) {
            return;
        }
        // The others must not have to wait for a job of their own to end.
        while let Some(other) = parent.held_back.pop() {
            let Some(other) = other.upgrade() else {
                continue;
            };
            other.is_held_back.store(false, SeqCst);
            if other.admit_waiting(parent) {
                return;
            }
        }
    }
}

fn may_add(jobs: usize, free_workers: usize) -> bool {
    jobs < JOBS_PER_FREE_WORKER * free_workers.saturating_sub(1)
}

/// The right to run one long job.
pub(crate) struct LongJobPermit<'a> {
    pub(super) permits: [Option<OwnedSemaphorePermit>; 3],
    pub(super) is_held: &'a AtomicBool,
}

impl Drop for LongJobPermit<'_> {
    fn drop(&mut self) {
        self.is_held.store(false, SeqCst);
    }
}
