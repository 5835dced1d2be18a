//! A pool of threads for work that may wait for a disk. Submitting takes no lock.
//!
//! While jobs are queued, one worker is always on its way to them, unless all are busy. When it
//! arrives and leaves jobs behind, it calls the next. So the pool widens as fast as cores fall
//! free, which is at once when workers block, and hardly at all while they compute.
//!
//! A worker can leave an errand to the one that is on its way, which waits for nothing but a core.
//! So while the cores are busy, errands gather, and yet none waits for a disk.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

use async_task::Runnable;
use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use tokio::sync::Semaphore;

use super::queue::JobQueue;

thread_local! {
    /// The address of the pool that this thread works for.
    static EMPLOYER: Cell<usize> = const { Cell::new(0) };
}

/// A busy worker runs the errands this often, so that their clients have something to do.
const JOBS_BETWEEN_ERRANDS: usize = 16;

/// Short work that never blocks, and that costs less the more has gathered.
pub(crate) trait Errand: Send + Sync {
    fn run(&self);
}

pub(crate) struct Pool {
    name: String,
    queue: Box<dyn JobQueue>,
    errands: SegQueue<Arc<dyn Errand>>,
    workers: Box<[Worker]>,
    /// A bit for each worker that sleeps or has no thread yet. Low bits go first: they are warm.
    idle: Box<[CachePadded<AtomicU64>]>,
    worker_on_its_way: CachePadded<AtomicBool>,
    /// Set only once the worker on its way is sure to arrive.
    takes_errands: CachePadded<AtomicBool>,
    stopping: AtomicBool,
    pub(super) long_job_turns: Semaphore,
}

#[derive(Default)]
struct Worker {
    thread: OnceLock<Thread>,
    called: AtomicBool,
}

impl Pool {
    pub(crate) fn new(name: String, limit: usize, queue: Box<dyn JobQueue>) -> Arc<Self> {
        let idle = (0..limit).step_by(64).map(|first| {
            let count = (limit - first).min(64);
            CachePadded::new(AtomicU64::new(u64::MAX >> (64 - count)))
        });
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            name,
            queue,
            errands: SegQueue::new(),
            workers: (0..limit).map(|_| Worker::default()).collect(),
            idle: idle.collect(),
            worker_on_its_way: CachePadded::default(),
            takes_errands: CachePadded::default(),
            stopping: AtomicBool::new(false),
            long_job_turns: Semaphore::new((2 * cores).min(limit.div_ceil(2))),
        })
    }

    pub(crate) fn submit(self: &Arc<Self>, job: Runnable) {
        self.queue.push(job);
        self.call_worker();
    }

    /// Whether this thread is one of the pool's, and more jobs are about to end.
    pub(crate) fn is_catching_up(&self) -> bool {
        self.owns_this_thread() && self.takes_errands.load(Relaxed) && !self.queue.is_empty()
    }

    pub(crate) fn run_soon(&self, errand: Arc<dyn Errand>) {
        self.errands.push(errand);
        fence(SeqCst);
        if !self.takes_errands.load(Relaxed) {
            self.run_errands();
        }
    }

    fn run_errands(&self) {
        while let Some(errand) = self.errands.pop() {
            errand.run();
        }
    }

    pub(crate) fn owns_this_thread(&self) -> bool {
        EMPLOYER.get() == std::ptr::from_ref(self).addr()
    }

    /// Lets each thread end once nothing is queued.
    pub(crate) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        for thread in self.workers.iter().filter_map(|worker| worker.thread.get()) {
            thread.unpark();
        }
    }

    fn call_worker(self: &Arc<Self>) {
        // Whoever queues a job, falls idle or arrives passes this fence, so of two that race,
        // at least one sees what the other did.
        fence(SeqCst);
        while !self.worker_on_its_way.load(Relaxed)
            && self.idle.iter().any(|word| word.load(Relaxed) != 0)
            && !self.queue.is_empty()
            && !self.worker_on_its_way.swap(true, SeqCst)
        {
            let called = self.take_idle().map(|index| self.wake(index));
            if called == Some(true) {
                return;
            }
            self.worker_on_its_way.store(false, SeqCst);
            fence(SeqCst);
            if called == Some(false) {
                return;
            }
        }
    }

    fn take_idle(&self) -> Option<usize> {
        self.idle.iter().enumerate().find_map(|(at, word)| {
            let without_lowest = |bits: u64| (bits != 0).then(|| bits & (bits - 1));
            let bits = word.fetch_update(SeqCst, SeqCst, without_lowest).ok()?;
            Some(at * 64 + bits.trailing_zeros() as usize)
        })
    }

    fn mark_idle(&self, index: usize) {
        self.idle[index / 64].fetch_or(1 << (index % 64), SeqCst);
    }

    fn wake(self: &Arc<Self>, index: usize) -> bool {
        let worker = &self.workers[index];
        if let Some(thread) = worker.thread.get() {
            self.takes_errands.store(true, Relaxed);
            worker.called.store(true, Release);
            thread.unpark();
            return true;
        }
        let pool = Arc::clone(self);
        let builder = thread::Builder::new().name(self.name.clone());
        let spawned = builder.spawn(move || pool.work(index));
        if let Err(error) = &spawned {
            // The jobs stay queued for the busy workers, and the next submission tries again.
            crate::log_limit::limited!(error, "cannot start a worker thread: {error}");
            self.mark_idle(index);
        }
        spawned.is_ok()
    }

    fn work(self: Arc<Self>, index: usize) {
        EMPLOYER.set(Arc::as_ptr(&self).addr());
        let worker = &self.workers[index];
        worker.thread.get_or_init(thread::current);
        loop {
            let mut job = self.queue.pop();
            self.takes_errands.store(false, Relaxed);
            self.worker_on_its_way.store(false, SeqCst);
            self.call_worker();
            self.run_errands();
            let mut jobs_run = 0_usize;
            while let Some(next) = job {
                next.run();
                job = self.queue.pop();
                jobs_run += 1;
                if job.is_none() || jobs_run.is_multiple_of(JOBS_BETWEEN_ERRANDS) {
                    self.run_errands();
                }
            }
            self.mark_idle(index);
            self.call_worker();
            while !worker.called.swap(false, Acquire) {
                if self.stopping.load(SeqCst) {
                    return;
                }
                thread::park();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::{Barrier, mpsc};

    use super::*;
    use crate::workers::queue::PerCoreQueues;

    fn pool(limit: usize) -> Arc<Pool> {
        Pool::new("test".into(), limit, Box::new(PerCoreQueues::new()))
    }

    fn submit(pool: &Arc<Pool>, job: impl FnOnce() + Send + 'static) {
        let (job, task) = async_task::spawn(async { job() }, |_| unreachable!());
        task.detach();
        pool.submit(job);
    }

    #[test]
    fn the_pool_grows_to_its_limit_while_workers_are_blocked_and_no_further() {
        const LIMIT: usize = 70;
        let pool = pool(LIMIT);
        let all_running = Arc::new(Barrier::new(LIMIT));
        let (done, threads) = mpsc::channel();
        for _ in 0..3 * LIMIT {
            let (all_running, done) = (all_running.clone(), done.clone());
            submit(&pool, move || {
                all_running.wait();
                done.send(thread::current().id()).unwrap();
            });
        }
        let threads: std::collections::HashSet<_> = threads.iter().take(3 * LIMIT).collect();
        assert_eq!(threads.len(), LIMIT);
        pool.stop();
    }

    impl Errand for mpsc::Sender<()> {
        fn run(&self) {
            self.send(()).unwrap();
        }
    }

    #[test]
    fn an_errand_is_run_even_if_every_worker_then_blocks() {
        let pool = pool(3);
        for _ in 0..500 {
            let release = Arc::new(Barrier::new(4));
            let (errand, runs) = mpsc::channel();
            for _ in 0..3 {
                let (employer, errand, release) = (pool.clone(), errand.clone(), release.clone());
                submit(&pool, move || {
                    employer.run_soon(Arc::new(errand));
                    release.wait();
                });
            }
            drop(errand);
            assert_eq!(runs.iter().count(), 3);
            release.wait();
        }
        pool.stop();
    }

    #[test]
    fn no_job_is_stranded_when_submitters_race_with_workers_falling_idle() {
        let pool = pool(2);
        let ran = Arc::new(AtomicUsize::new(0));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..5_000 {
                        let (done, finished) = mpsc::channel();
                        let (ran, employer) = (ran.clone(), pool.clone());
                        submit(&pool, move || {
                            ran.fetch_add(employer.owns_this_thread().into(), SeqCst);
                            done.send(()).unwrap();
                        });
                        finished.recv().unwrap();
                    }
                });
            }
        });
        assert_eq!(ran.load(SeqCst), 20_000);
        assert!(!pool.owns_this_thread());
        pool.stop();
    }
}
