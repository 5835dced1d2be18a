//! A queue of jobs, and a limit on the threads that run them. Submitting takes no lock.
//!
//! While jobs are queued, one thread is always on its way to them, unless the pool may have no more.
//! When it arrives and leaves jobs behind, it calls the next. So the pool widens as fast as cores
//! fall free, which is at once when its threads block, and hardly at all while they compute.
//!
//! A thread can leave deferred work to the one that is on its way, which waits for nothing but a core.
//! So while the cores are busy, deferred work gathers, and yet none of it waits for a disk.

use super::{Borrower, Threads};
use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::time::Duration;

pub(super) const USUAL_NAME: &CStr = c"worker";
/// A busy thread runs the deferred work this often, so that its clients have something to do.
const JOBS_BETWEEN_DEFERRED: usize = 16;
/// A pool leaves two spare threads for each that it has, up to this many.
const MAX_SPARES: usize = 16;

thread_local! {
    /// The address of the pool that this thread serves.
    static CURRENT_POOL: Cell<usize> = const { Cell::new(0) };
}

pub trait Queue: Send + Sync + 'static {
    type Job;
    fn push(&self, job: Self::Job);
    fn pop(&self) -> Option<Self::Job>;
    fn is_empty(&self) -> bool;
}

impl<J: Send + 'static> Queue for SegQueue<J> {
    type Job = J;

    fn push(&self, job: J) {
        self.push(job);
    }

    fn pop(&self) -> Option<J> {
        self.pop()
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

/// Short work that never blocks, and that is cheaper in batches, such as sending replies.
pub trait DeferredWork: Send + Sync {
    fn run(&self);
}

/// A queue of jobs that has threads only while it has jobs.
pub struct ThreadPool<Q: Queue> {
    threads: Threads,
    /// The name of its threads while they serve it. Renaming costs two system calls.
    name: Option<&'static CStr>,
    limit: usize,
    queue: Q,
    /// Does one job, and may take more from the queue or put some on it.
    run: fn(Q::Job, &Q),
    deferred: SegQueue<Arc<dyn DeferredWork>>,
    calls: CachePadded<Calls>,
}

#[derive(Default)]
struct Calls {
    /// The pool's threads, counting the one on its way.
    threads: AtomicUsize,
    /// Only the caller that has set this flag may add a thread.
    thread_on_its_way: AtomicBool,
    /// Set only once the thread on its way is sure to arrive.
    takes_deferred: AtomicBool,
    was_refused: AtomicBool,
}

pub type BlockingPool = ThreadPool<SegQueue<Box<dyn FnOnce() + Send>>>;

impl BlockingPool {
    pub fn for_closures(threads: &Threads, name: Option<&'static CStr>, limit: usize) -> Arc<Self> {
        let pool = Self::unnamed(threads, limit, SegQueue::new(), |job, _| job());
        Arc::new(Self { name, ..pool })
    }
}

impl<Q: Queue> ThreadPool<Q> {
    pub fn new(threads: &Threads, limit: usize, queue: Q, run: fn(Q::Job, &Q)) -> Arc<Self> {
        Arc::new(Self::unnamed(threads, limit, queue, run))
    }

    fn unnamed(threads: &Threads, limit: usize, queue: Q, run: fn(Q::Job, &Q)) -> Self {
        Self {
            threads: threads.clone(),
            name: None,
            limit,
            queue,
            run,
            deferred: SegQueue::new(),
            calls: CachePadded::default(),
        }
    }

    /// It may start a thread, which inherits the credentials of this one.
    pub fn submit(self: &Arc<Self>, job: Q::Job) {
        self.queue.push(job);
        self.call_thread();
    }

    pub fn threads(&self) -> usize {
        self.calls.threads.load(SeqCst)
    }

    pub fn has_queued_jobs(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn owns_this_thread(&self) -> bool {
        CURRENT_POOL.get() == std::ptr::from_ref(self).addr()
    }

    /// Whether this thread is one of the pool's, and more jobs are about to end.
    pub fn is_catching_up(&self) -> bool {
        self.owns_this_thread() && self.calls.takes_deferred.load(Relaxed) && self.has_queued_jobs()
    }

    pub fn defer(&self, work: Arc<dyn DeferredWork>) {
        self.deferred.push(work);
        fence(SeqCst);
        if !self.calls.takes_deferred.load(Relaxed) {
            self.run_deferred();
        }
    }

    /// For a thread that blocks until one of the jobs is done, and so may be the only thread left to do
    /// it. Goes beyond the pool's limit. Returns whether it has run a job.
    pub(crate) fn run_one_if_short_of_threads(self: &Arc<Self>) -> bool {
        let is_short = self.threads.shared().has_starved_pools();
        let Some(job) = is_short.then(|| self.queue.pop()).flatten() else {
            return false;
        };
        (self.run)(job, &self.queue);
        self.call_thread();
        true
    }

    /// Waits for the jobs so far, unless it is called from one of them.
    pub(crate) fn finish(&self) {
        while !self.owns_this_thread() && (self.has_queued_jobs() || self.threads() != 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn run_deferred(&self) {
        while let Some(work) = self.deferred.pop() {
            work.run();
        }
    }

    fn call_thread(self: &Arc<Self>) {
        let (calls, shared) = (&self.calls, self.threads.shared());
        // A thread that queues a job, arrives or leaves passes this fence, so of two that race, at
        // least one sees what the other did.
        fence(SeqCst);
        while !calls.thread_on_its_way.load(Relaxed)
            && self.threads() < self.limit
            && self.has_queued_jobs()
            && !calls.thread_on_its_way.swap(true, SeqCst)
        {
            let threads = self.threads();
            let has_room = threads < self.limit;
            let spares = (2 * threads).min(MAX_SPARES);
            if has_room && let Some(thread) = shared.claim(spares) {
                calls.threads.fetch_add(1, SeqCst);
                calls.takes_deferred.store(true, Relaxed);
                return thread.wake(Some(Arc::<Self>::clone(self)));
            }
            if threads == 0 {
                calls.threads.fetch_add(1, SeqCst);
                return shared.wait_for_first_thread(Arc::<Self>::clone(self));
            }
            calls.thread_on_its_way.store(false, SeqCst);
            fence(SeqCst);
            if has_room && self.threads() != 0 {
                if !calls.was_refused.swap(true, SeqCst) {
                    shared.wait_for_further_thread(Arc::<Self>::downgrade(self));
                }
                return;
            }
        }
    }

    fn run_jobs(self: &Arc<Self>) {
        let mut job = self.queue.pop();
        self.calls.takes_deferred.store(false, Relaxed);
        self.calls.thread_on_its_way.store(false, SeqCst);
        self.call_thread();
        self.run_deferred();
        let mut jobs_run = 0_usize;
        while let Some(next) = job {
            (self.run)(next, &self.queue);
            let is_needed_elsewhere = self.threads.shared().has_starved_pools();
            job = (!is_needed_elsewhere).then(|| self.queue.pop()).flatten();
            jobs_run += 1;
            if job.is_none() || jobs_run.is_multiple_of(JOBS_BETWEEN_DEFERRED) {
                self.run_deferred();
            }
        }
    }
}

impl<Q: Queue> Borrower for ThreadPool<Q> {
    fn serve(self: Arc<Self>) {
        CURRENT_POOL.set(Arc::as_ptr(&self).addr());
        let is_renamed = (self.name).is_some_and(|name| rustix::thread::set_name(name).is_ok());
        if catch_unwind(AssertUnwindSafe(|| self.run_jobs())).is_err() {
            tracing::error!("a job on a worker thread has panicked");
            self.run_deferred();
        }
        if is_renamed {
            let _ = rustix::thread::set_name(USUAL_NAME);
        }
        CURRENT_POOL.set(0);
        self.calls.threads.fetch_sub(1, SeqCst);
        self.call_thread();
    }

    fn ask_again(self: Arc<Self>) {
        self.calls.was_refused.store(false, SeqCst);
        self.call_thread();
    }
}
