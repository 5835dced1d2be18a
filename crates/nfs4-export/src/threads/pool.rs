//! A queue of jobs, and a limit on the threads that run them. Submitting takes no lock.
//!
//! While jobs are queued, one thread is always on its way to them, unless the pool may have no more.
//! When it arrives and leaves jobs behind, it calls the next. So the pool widens as fast as cores
//! fall free, which is at once when its threads block, and hardly at all while they compute.
//!
//! A thread can leave deferred work to the one that is on its way, which waits for nothing but a core.
//! So while the cores are busy, deferred work gathers, and yet none of it waits for a disk.
//!
//! A pool may have several *shards*, each with its own queue and its own thread on the way. A thread
//! looks only at the shard that called it, except while some shard has been denied a thread.

use super::{Borrower, Call, Threads};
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
    static CURRENT_SHARD: Cell<usize> = const { Cell::new(0) };
}

pub trait Queue: Send + Sync + 'static {
    type Job;
    fn push(&self, job: Self::Job);
    fn pop(&self) -> Option<Self::Job>;
    fn is_empty(&self) -> bool;

    /// The shard for a job that this thread submits, modulo their number.
    fn shard() -> usize {
        0
    }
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
    shards: Box<[CachePadded<Shard<Q>>]>,
    /// Does one job, and may take more from the queue or put some on it.
    run: fn(Q::Job, &Q),
    /// The pool's threads, counting those on their way.
    thread_count: CachePadded<AtomicUsize>,
    /// Set when a shard has jobs and gets no thread. Whoever clears it calls one for each shard.
    is_short_of_threads: AtomicBool,
    was_refused: AtomicBool,
}

struct Shard<Q> {
    queue: Q,
    deferred: SegQueue<Arc<dyn DeferredWork>>,
    /// Only the caller that has set this flag may add a thread.
    thread_on_its_way: AtomicBool,
    /// Set only once the thread on its way is sure to arrive.
    takes_deferred: AtomicBool,
}

impl<Q> Shard<Q> {
    fn new(queue: Q) -> CachePadded<Self> {
        CachePadded::new(Self {
            queue,
            deferred: SegQueue::new(),
            thread_on_its_way: AtomicBool::new(false),
            takes_deferred: AtomicBool::new(false),
        })
    }

    fn run_deferred(&self) {
        while let Some(work) = self.deferred.pop() {
            work.run();
        }
    }
}

pub type BlockingPool = ThreadPool<SegQueue<Box<dyn FnOnce() + Send>>>;

impl BlockingPool {
    pub fn for_closures(threads: &Threads, name: Option<&'static CStr>, limit: usize) -> Arc<Self> {
        let pool = Self::unnamed(threads, limit, [SegQueue::new()], |job, _| job());
        Arc::new(Self { name, ..pool })
    }
}

impl<Q: Queue> ThreadPool<Q> {
    pub fn new(threads: &Threads, limit: usize, queue: Q, run: fn(Q::Job, &Q)) -> Arc<Self> {
        Self::sharded(threads, limit, [queue], run)
    }

    /// Has a shard for each of `queues`.
    pub fn sharded(
        threads: &Threads,
        limit: usize,
        queues: impl IntoIterator<Item = Q>,
        run: fn(Q::Job, &Q),
    ) -> Arc<Self> {
        Arc::new(Self::unnamed(threads, limit, queues, run))
    }

    fn unnamed(
        threads: &Threads,
        limit: usize,
        queues: impl IntoIterator<Item = Q>,
        run: fn(Q::Job, &Q),
    ) -> Self {
        Self {
            threads: threads.clone(),
            name: None,
            limit,
            shards: queues.into_iter().map(Shard::new).collect(),
            run,
            thread_count: CachePadded::default(),
            is_short_of_threads: AtomicBool::new(false),
            was_refused: AtomicBool::new(false),
        }
    }

    /// It may start a thread, which inherits the credentials of this one.
    pub fn submit(self: &Arc<Self>, job: Q::Job) {
        let index = match self.shards.len() {
            1 => 0,
            shards => Q::shard() % shards,
        };
        self.shards[index].queue.push(job);
        self.call_thread(index);
    }

    pub fn threads(&self) -> usize {
        self.thread_count.load(SeqCst)
    }

    pub fn has_queued_jobs(&self) -> bool {
        self.shards.iter().any(|shard| !shard.queue.is_empty())
    }

    pub fn owns_this_thread(&self) -> bool {
        CURRENT_POOL.get() == std::ptr::from_ref(self).addr()
    }

    /// Whether this thread is one of the pool's, and more jobs are about to end.
    pub fn is_catching_up(&self) -> bool {
        let shard = self.current_shard();
        self.owns_this_thread() && shard.takes_deferred.load(Relaxed) && !shard.queue.is_empty()
    }

    pub fn defer(&self, work: Arc<dyn DeferredWork>) {
        let shard = self.current_shard();
        shard.deferred.push(work);
        fence(SeqCst);
        if !shard.takes_deferred.load(Relaxed) {
            shard.run_deferred();
        }
    }

    /// Any shard, on a thread of another pool.
    fn current_shard(&self) -> &Shard<Q> {
        (self.shards.get(CURRENT_SHARD.get())).unwrap_or(&self.shards[0])
    }

    /// For a thread that blocks until one of the jobs is done, and so may be the only thread left to do
    /// it. Goes beyond the pool's limit. Returns whether it has run a job.
    pub(crate) fn run_one_if_short_of_threads(self: &Arc<Self>) -> bool {
        let is_short = self.threads.shared().has_starved_pools();
        let Some((index, job)) = is_short.then(|| self.pop_after(0)).flatten() else {
            return false;
        };
        (self.run)(job, &self.shards[index].queue);
        self.call_thread(index);
        true
    }

    /// Waits for the jobs so far, unless it is called from one of them.
    pub(crate) fn finish(&self) {
        while !self.owns_this_thread() && (self.has_queued_jobs() || self.threads() != 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// A job of any shard, with that shard. The shard `last` is tried last.
    fn pop_after(&self, last: usize) -> Option<(usize, Q::Job)> {
        let mut order = (last + 1..self.shards.len()).chain(0..=last);
        order.find_map(|index| Some((index, self.shards[index].queue.pop()?)))
    }

    fn call_thread(self: &Arc<Self>, index: usize) {
        let shard = &self.shards[index];
        // A thread that queues a job, arrives or leaves passes this fence, so of two that race, at
        // least one sees what the other did.
        fence(SeqCst);
        while !shard.thread_on_its_way.load(Relaxed) && !shard.queue.is_empty() {
            let has_room = self.threads() < self.limit;
            if has_room {
                if shard.thread_on_its_way.swap(true, SeqCst) || self.add_thread(index) {
                    return;
                }
                shard.thread_on_its_way.store(false, SeqCst);
            }
            if !self.is_short_of_threads.load(SeqCst) {
                self.is_short_of_threads.store(true, SeqCst);
            }
            // Each thread that is counted after this fence will see the flag when it leaves.
            fence(SeqCst);
            match self.threads() {
                threads if threads >= self.limit => return,
                threads if threads == 0 || !has_room => {}
                _ if self.was_refused.swap(true, SeqCst) => return,
                _ => {
                    let pool = Arc::<Self>::downgrade(self);
                    return self.threads.shared().wait_for_further_thread(pool);
                }
            }
        }
    }

    /// Returns whether a thread is on its way to the shard. The caller has set that shard's flag.
    fn add_thread(self: &Arc<Self>, shard: usize) -> bool {
        let shared = self.threads.shared();
        let call = || Call {
            pool: Arc::<Self>::clone(self),
            shard,
        };
        // The count rises only for a thread that will come, because others leave their jobs to it.
        let count_one_below = |limit| {
            let add = |threads| (threads < limit).then_some(threads + 1);
            self.thread_count.fetch_update(SeqCst, SeqCst, add).is_ok()
        };
        if let Some(thread) = shared.claim((2 * self.threads()).min(MAX_SPARES)) {
            let has_room = count_one_below(self.limit);
            self.shards[shard].takes_deferred.store(has_room, Relaxed);
            thread.wake(has_room.then(call));
            return has_room;
        }
        let is_first = count_one_below(1);
        if is_first {
            shared.wait_for_first_thread(call());
        }
        is_first
    }

    fn call_threads_for_all_shards(self: &Arc<Self>) {
        self.is_short_of_threads.store(false, SeqCst);
        // The shard that this thread has served comes last, in case there is a thread for only one.
        let (next, shards) = (CURRENT_SHARD.get() + 1, self.shards.len());
        (next..next + shards).for_each(|index| self.call_thread(index % shards));
    }

    fn run_jobs(self: &Arc<Self>, mut index: usize) {
        let shard = &self.shards[index];
        let mut job = shard.queue.pop();
        shard.takes_deferred.store(false, Relaxed);
        shard.thread_on_its_way.store(false, SeqCst);
        self.call_thread(index);
        shard.run_deferred();
        job = job.or_else(|| self.next_job(&mut index));
        let mut jobs_run = 0_usize;
        while let Some(next) = job {
            let shard = &self.shards[index];
            super::note_job_step();
            (self.run)(next, &shard.queue);
            super::note_job_step();
            let is_needed_elsewhere = self.threads.shared().has_starved_pools();
            job = (!is_needed_elsewhere)
                .then(|| self.next_job(&mut index))
                .flatten();
            jobs_run += 1;
            if job.is_none() || jobs_run.is_multiple_of(JOBS_BETWEEN_DEFERRED) {
                shard.run_deferred();
            }
        }
    }

    /// While the pool is short of threads, each serves the shards in turn.
    fn next_job(self: &Arc<Self>, index: &mut usize) -> Option<Q::Job> {
        if !self.is_short_of_threads.load(Relaxed) {
            return self.shards[*index].queue.pop();
        }
        let (next, job) = self.pop_after(*index)?;
        if next != *index {
            // The last job may have queued others.
            self.call_thread(std::mem::replace(index, next));
            CURRENT_SHARD.set(next);
        }
        Some(job)
    }
}

impl<Q: Queue> Borrower for ThreadPool<Q> {
    fn serve(self: Arc<Self>, shard: usize) {
        CURRENT_POOL.set(Arc::as_ptr(&self).addr());
        CURRENT_SHARD.set(shard);
        let is_renamed = (self.name).is_some_and(|name| rustix::thread::set_name(name).is_ok());
        if catch_unwind(AssertUnwindSafe(|| self.run_jobs(shard))).is_err() {
            tracing::error!("a job on a worker thread has panicked");
            self.current_shard().run_deferred();
        }
        if is_renamed {
            let _ = rustix::thread::set_name(USUAL_NAME);
        }
        CURRENT_POOL.set(0);
        self.thread_count.fetch_sub(1, SeqCst);
        match self.is_short_of_threads.load(SeqCst) {
            true => self.call_threads_for_all_shards(),
            false => self.call_thread(CURRENT_SHARD.get()),
        }
    }

    fn ask_again(self: Arc<Self>) {
        self.was_refused.store(false, SeqCst);
        self.call_threads_for_all_shards();
    }
}
