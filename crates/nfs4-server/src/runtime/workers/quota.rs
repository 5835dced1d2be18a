//! Quotas of one pool's workers: for each address, each of its connections, and each user of those.
//!
//! A quota admits a limited number of jobs to the pool, and queues the rest until those end. So a
//! new client's or user's job never waits behind thousands. A quota may always have one job in the pool, and
//! more only while some workers stay free for the other quotas.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Weak};

use async_task::Runnable;
use crossbeam_queue::SegQueue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Pool;
use super::window::Window;
use super::write_turns::WriteTurns;

/// A quota may have this many jobs in the pool for each worker that it leaves free.
const JOBS_PER_FREE_WORKER: usize = 15;

/// A user with no more jobs than this in the pool is *light*.
const LIGHT_USERS_JOBS: usize = 2;

/// One poll of a task, and the quota that it counts against.
pub struct Job {
    pub(super) step: Runnable,
    pub(super) quota: Option<Arc<Quota>>,
}

impl Job {
    pub(super) fn is_of_light_user(&self) -> bool {
        self.quota
            .as_ref()
            .is_some_and(|it| it.admitted() <= LIGHT_USERS_JOBS)
    }

    pub(super) fn run(self) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.step.run()));
        self.quota.iter().for_each(Quota::end);
        if let Err(panic) = outcome {
            resume_unwind(panic);
        }
    }
}

/// A node of the tree of quotas: the whole pool, an address, a connection or a user.
pub(super) struct Quota {
    pub(super) pool: Arc<Pool>,
    parent: Option<Arc<Quota>>,
    /// How many jobs this quota may have in the pool while no sibling has any.
    capacity: usize,
    /// Jobs that have been passed to the parent and have not ended.
    admitted: AtomicUsize,
    waiting: SegQueue<Job>,
    /// The child quotas that have waiting jobs.
    held_back: SegQueue<Weak<Quota>>,
    is_held_back: AtomicBool,
    long_job_permits: Arc<Semaphore>,
    pub(super) max_long_jobs: usize,
    /// Used only in a user's quota and a connection's.
    pub(super) listing_permits: Semaphore,
    /// Used only in a user's quota.
    pub(super) write_turns: WriteTurns,
    /// The same.
    pub(super) window: Window,
}

impl Quota {
    pub(super) fn child(parent: Arc<Self>) -> Self {
        let alone = (1..).find(|&jobs| !may_add(jobs, parent.capacity.saturating_sub(jobs)));
        let (pool, permits) = (Arc::clone(&parent.pool), parent.max_long_jobs);
        Self::new(pool, Some(parent), alone.unwrap_or(1), permits)
    }

    pub(super) fn new(
        pool: Arc<Pool>,
        parent: Option<Arc<Self>>,
        capacity: usize,
        permits: usize,
    ) -> Self {
        Self {
            write_turns: WriteTurns::new(parent.as_ref().map(|it| &it.write_turns)),
            window: Window::default(),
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
        }
    }

    pub(super) fn parent(&self) -> Option<&Arc<Self>> {
        self.parent.as_ref()
    }

    pub(super) fn admitted(&self) -> usize {
        self.admitted.load(SeqCst)
    }

    /// A long job takes a permit at each level, so that one user or connection has only a few jobs in line
    /// for the pool's permits.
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
        let parents_jobs = || parent.admitted() + parent.waiting.len();
        let free = || parent.capacity.saturating_sub(parents_jobs());
        let add = |jobs| (jobs == 0 || may_add(jobs, free())).then_some(jobs + 1);
        self.admitted.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    /// Returns whether any job was waiting.
    fn admit_waiting(self: &Arc<Self>, parent: &Arc<Self>) -> bool {
        // Both queuing a job and ending one pass this fence, so if the two race, one sees the
        // other.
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
        // A sibling with waiting jobs may use the free worker, and need not wait for a job of its
        // own to end.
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
    pub(super) permits: [Option<OwnedSemaphorePermit>; 4],
    pub(super) is_held: &'a AtomicBool,
}

impl Drop for LongJobPermit<'_> {
    fn drop(&mut self) {
        self.is_held.store(false, SeqCst);
    }
}
