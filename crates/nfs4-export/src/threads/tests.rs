use super::*;
use std::sync::{Barrier, mpsc};

fn pool(threads: &Threads, limit: usize) -> Arc<BlockingPool> {
    BlockingPool::for_closures(threads, None, limit)
}

fn limited_to(system_limit: usize) -> Threads {
    let threads = Threads::start().unwrap();
    threads.shared().system_limit.store(system_limit, SeqCst);
    threads
}

fn wait_until(threads: &Threads, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60));
        thread::sleep(Duration::from_millis(10));
        threads.tick();
    }
}

#[test]
fn a_pool_grows_to_its_limit_while_its_threads_are_blocked_and_they_end_afterwards() {
    const LIMIT: usize = 70;
    let threads = Threads::start().unwrap();
    let pool = pool(&threads, LIMIT);
    let all_running = Arc::new(Barrier::new(LIMIT));
    let (done, widths) = mpsc::channel();
    for _ in 0..3 * LIMIT {
        let (all_running, done, own) = (all_running.clone(), done.clone(), pool.clone());
        pool.submit(Box::new(move || {
            all_running.wait();
            done.send(own.threads()).unwrap();
        }));
    }
    assert_eq!(widths.iter().take(3 * LIMIT).max(), Some(LIMIT));
    wait_until(&threads, || threads.running() == KEPT_THREADS);
}

#[test]
fn pools_that_hang_leave_threads_for_the_others() {
    let threads = limited_to(48);
    let disk = Arc::new(parking_lot::RwLock::new(()));
    let hang = disk.write();
    let hung: Vec<_> = (0..6).map(|_| pool(&threads, 64)).collect();
    for pool in &hung {
        for _ in 0..100 {
            let disk = disk.clone();
            pool.submit(Box::new(move || drop(disk.read())));
        }
    }
    wait_until(&threads, || threads.tick());

    let (done, answers) = mpsc::channel();
    for pool in (0..200).map(|_| pool(&threads, 64)) {
        for done in std::iter::repeat_n(done.clone(), 10) {
            pool.submit(Box::new(move || done.send(()).unwrap()));
        }
    }
    assert_eq!(answers.iter().take(2000).count(), 2000);
    drop(hang);
    hung.iter().for_each(|pool| pool.finish());
}

#[test]
fn a_pool_that_is_never_idle_gives_its_thread_to_one_that_has_none() {
    let threads = limited_to(KEPT_THREADS);
    let is_over = Arc::new(AtomicBool::new(false));
    let again = |is_over: Arc<AtomicBool>, queue: &SegQueue<_>| {
        if !is_over.load(SeqCst) {
            thread::yield_now();
            queue.push(is_over);
        }
    };
    for _ in 0..2 * KEPT_THREADS {
        ThreadPool::new(&threads, 1, SegQueue::new(), again).submit(is_over.clone());
    }
    let last = pool(&threads, 1);
    last.submit(Box::new(move || is_over.store(true, SeqCst)));
    last.finish();
}

#[test]
fn a_job_that_panics_costs_its_pool_no_thread() {
    let pool = pool(&Threads::start().unwrap(), 1);
    let (done, finished) = mpsc::channel();
    pool.submit(Box::new(|| panic!("on purpose")));
    pool.submit(Box::new(move || done.send(()).unwrap()));
    finished.recv().unwrap();
}

impl DeferredWork for mpsc::Sender<()> {
    fn run(&self) {
        self.send(()).unwrap();
    }
}

#[test]
fn deferred_work_is_run_even_if_every_thread_then_blocks() {
    let pool = pool(&Threads::start().unwrap(), 3);
    for _ in 0..500 {
        let release = Arc::new(Barrier::new(4));
        let (work, runs) = mpsc::channel();
        for _ in 0..3 {
            let (own, work, release) = (pool.clone(), work.clone(), release.clone());
            pool.submit(Box::new(move || {
                own.defer(Arc::new(work));
                release.wait();
            }));
        }
        drop(work);
        assert_eq!(runs.iter().count(), 3);
        release.wait();
    }
}

#[test]
fn no_job_is_stranded_when_submitters_race_with_threads_falling_idle() {
    for system_limit in [KEPT_THREADS, usize::MAX] {
        let threads = limited_to(system_limit);
        let pools: Vec<_> = (0..6).map(|_| pool(&threads, 2)).collect();
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for pool in pools.iter().cycle().take(2_000) {
                        let ((done, finished), own) = (mpsc::channel(), pool.clone());
                        pool.submit(Box::new(move || {
                            done.send(own.owns_this_thread()).unwrap();
                        }));
                        assert!(finished.recv().unwrap() && !pool.owns_this_thread());
                    }
                });
            }
        });
    }
}

type Closure = Box<dyn FnOnce() + Send>;

/// Each thread submits to the shards in turn.
#[derive(Default)]
struct RoundRobin(SegQueue<Closure>);

impl Queue for RoundRobin {
    type Job = Closure;

    fn push(&self, job: Closure) {
        self.0.push(job);
    }

    fn pop(&self) -> Option<Closure> {
        self.0.pop()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn shard() -> usize {
        thread_local!(static NEXT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
        NEXT.replace(NEXT.get() + 1)
    }
}

fn sharded_pool(threads: &Threads, limit: usize) -> Arc<ThreadPool<RoundRobin>> {
    let queues = (0..5).map(|_| RoundRobin::default());
    ThreadPool::sharded(threads, limit, queues, |job, _| job())
}

#[test]
fn shards_share_the_limit_and_none_is_stranded() {
    for (system_limit, limit) in [(KEPT_THREADS, 64), (usize::MAX, 1), (usize::MAX, 3)] {
        let threads = limited_to(system_limit);
        let pools: Vec<_> = (0..2).map(|_| sharded_pool(&threads, limit)).collect();
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for pool in pools.iter().cycle().take(1_000) {
                        let ((done, finished), own) = (mpsc::channel(), pool.clone());
                        pool.submit(Box::new(move || done.send(own.threads()).unwrap()));
                        assert!(finished.recv().unwrap() <= limit);
                    }
                });
            }
        });
    }
}

#[test]
fn a_shard_that_is_never_idle_leaves_turns_for_the_others() {
    static LEFT: AtomicUsize = AtomicUsize::new(0);
    let again = |job: Closure, queue: &RoundRobin| {
        job();
        if LEFT.load(SeqCst) != 0 {
            queue.push(Box::new(thread::yield_now));
        }
    };
    // With more pools than threads, a thread leaves its pool after each job.
    for count in [1, 2 * KEPT_THREADS] {
        let threads = limited_to(KEPT_THREADS);
        let queues = || (0..2).map(|_| RoundRobin::default());
        let new_pool = |_| ThreadPool::sharded(&threads, 1, queues(), again);
        let pools: Vec<_> = (0..count).map(new_pool).collect();
        LEFT.store(count, SeqCst);
        for pool in &pools {
            pool.submit(Box::new(thread::yield_now));
            pool.submit(Box::new(|| _ = LEFT.fetch_sub(1, SeqCst)));
        }
        wait_until(&threads, || LEFT.load(SeqCst) == 0);
        pools.iter().for_each(|pool| pool.finish());
    }
}
