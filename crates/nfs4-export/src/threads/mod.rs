//! The threads for work that may wait. A [`ThreadPool`] borrows one while it has jobs, and one that
//! nobody borrows ends.
//!
//! The system may refuse a thread at any time, and a file system that hangs gives none back. So a
//! pool that has threads gets another only while spare ones are left running for the other pools,
//! and a pool that has none waits for the next one that ends a job.

mod background;
mod may_wait;
mod pool;
#[cfg(test)]
mod tests;

pub use background::{BackgroundTask, BackgroundTasks, FailOnPanic, Importance, StuckTask};
pub use may_wait::{MayWait, Wait, never_wait_on_this_thread, without_waiting};
pub(crate) use may_wait::{debug_assert_may_wait, known_not_to_wait, this_thread_may_wait};
pub use pool::{BlockingPool, DeferredWork, Queue, ThreadPool};

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How many threads never end, because other processes may take all that the system allows.
const KEPT_THREADS: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BLOCKS: usize = 512;
const BLOCK_LEN: usize = u64::BITS as usize;

/// Threads that pools share. They end with the last clone of this, which each pool holds.
#[derive(Clone)]
pub struct Threads(Arc<StopOnDrop>);

struct StopOnDrop(Arc<Shared>);

/// A pool, as its threads see it.
trait Borrower: Send + Sync {
    /// Runs jobs until there are none, or another pool needs the thread more.
    fn serve(self: Arc<Self>, shard: usize);
    fn ask_again(self: Arc<Self>);
}

/// What a thread is woken for.
struct Call {
    pool: Arc<dyn Borrower>,
    shard: usize,
}

#[derive(Default)]
struct Shared {
    blocks: Box<[OnceLock<Box<Block>>]>,
    /// The pools that have jobs and no thread.
    starved: SegQueue<Call>,
    /// Counts the pools that have left `starved`.
    served: AtomicUsize,
    /// The pools that were refused a further thread.
    refused: SegQueue<Weak<dyn Borrower>>,
    /// The most spare threads that a pool has had to leave since the last tick.
    spares: AtomicUsize,
    /// One thread starts at a time, so they multiply only as fast as cores fall free.
    is_starting: AtomicBool,
    /// Whether the system has refused a thread since the last tick.
    is_short: AtomicBool,
    is_stopping: AtomicBool,
    #[cfg(test)]
    system_limit: AtomicUsize,
}

/// The slots of 64 threads. Low bits are claimed first, so those threads stay warm and the others end.
struct Block {
    idle: CachePadded<AtomicU64>,
    running: AtomicU64,
    slots: [CachePadded<Mutex<Slot>>; BLOCK_LEN],
}

/// How often a thread has begun or ended a job, so it is odd during one.
type JobSteps = Arc<CachePadded<AtomicU64>>;

thread_local! {
    static JOB_STEPS: JobSteps = JobSteps::default();
}

fn note_job_step() {
    JOB_STEPS.with(|steps| steps.store(steps.load(Relaxed) + 1, Relaxed));
}

/// The jobs that ran at one moment.
#[derive(Default)]
pub(crate) struct RunningJobs(Vec<(u64, JobSteps)>);

impl RunningJobs {
    pub(crate) fn have_ended(&mut self) -> bool {
        (self.0).retain(|(before, now)| before % 2 == 1 && now.load(Relaxed) == *before);
        self.0.is_empty()
    }
}

/// While requests are served, only its thread locks it, and the thread that has cleared its idle bit.
#[derive(Default)]
struct Slot {
    thread: Option<Thread>,
    job_steps: JobSteps,
    is_called: bool,
    call: Option<Call>,
}

/// An idle thread that nobody else can have.
#[must_use]
struct Claim<'a>(&'a Mutex<Slot>);

impl Claim<'_> {
    fn wake(self, call: Option<Call>) {
        let mut slot = self.0.lock();
        (slot.is_called, slot.call) = (true, call);
        let thread = slot.thread.clone();
        drop(slot);
        thread.iter().for_each(Thread::unpark);
    }
}

impl Threads {
    /// A thread inherits its credentials and signal mask from the thread that starts it. So call this,
    /// and submit jobs, only with the server's own.
    pub fn start() -> io::Result<Self> {
        let threads = Self(Arc::new(StopOnDrop(Arc::new(Shared {
            blocks: (0..MAX_BLOCKS).map(|_| OnceLock::new()).collect(),
            #[cfg(test)]
            system_limit: AtomicUsize::new(usize::MAX),
            ..Shared::default()
        }))));
        let shared = threads.shared();
        for _ in 0..KEPT_THREADS {
            shared.spawn()?;
        }
        while shared.idle_threads() < KEPT_THREADS {
            thread::sleep(Duration::from_micros(100));
        }
        Ok(threads)
    }

    /// Call it about once a second. It tries again for the pools that wait, and says whether the
    /// system has refused a thread since the last call.
    pub fn tick(&self) -> bool {
        let shared = self.shared();
        let was_short = shared.is_short.swap(false, SeqCst);
        shared.spares.store(0, Relaxed);
        shared.serve_waiting_pools();
        was_short
    }

    /// Whether all the jobs that run now end in time. Later ones do not count.
    pub fn jobs_end_within(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        let mut running = self.running_jobs();
        while !running.have_ended() {
            if Instant::now() >= deadline {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        true
    }

    pub(crate) fn running_jobs(&self) -> RunningJobs {
        let slots = self.shared().blocks().flat_map(|block| &block.slots);
        let steps = slots.map(|slot| Arc::clone(&slot.lock().job_steps));
        RunningJobs(steps.map(|it| (it.load(Relaxed), it)).collect())
    }

    #[cfg(test)]
    pub(crate) fn refuse_new_threads(&self) {
        self.shared().system_limit.store(KEPT_THREADS, SeqCst);
    }

    #[cfg(test)]
    pub(crate) fn running(&self) -> usize {
        self.shared().running_threads()
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.is_stopping.store(true, SeqCst);
        for slot in self.0.blocks().flat_map(|block| &block.slots) {
            slot.lock().thread.iter().for_each(Thread::unpark);
        }
    }
}

impl Shared {
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().map_while(|block| Some(&**block.get()?))
    }

    fn idle_threads(&self) -> usize {
        let counts = self.blocks().map(|it| it.idle.load(SeqCst).count_ones());
        counts.sum::<u32>() as usize
    }

    fn has_starved_pools(&self) -> bool {
        !self.starved.is_empty()
    }

    /// An idle thread, if no pool waits for its first thread and `spares` other threads are left.
    fn claim(&self, spares: usize) -> Option<Claim<'_>> {
        if spares > self.spares.load(Relaxed) {
            self.spares.store(spares, Relaxed);
        }
        let is_allowed = !self.has_starved_pools() && (spares == 0 || self.idle_threads() > spares);
        is_allowed.then(|| self.claim_any())?
    }

    fn claim_any(&self) -> Option<Claim<'_>> {
        self.blocks().find_map(|block| {
            let without_lowest = |bits: u64| (bits != 0).then(|| bits & (bits - 1));
            let bits = block.idle.fetch_update(SeqCst, SeqCst, without_lowest);
            Some(Claim(&block.slots[bits.ok()?.trailing_zeros() as usize]))
        })
    }

    fn wait_for_first_thread(self: &Arc<Self>, call: Call) {
        self.starved.push(call);
        self.serve_starved_pools();
    }

    fn wait_for_further_thread(self: &Arc<Self>, pool: Weak<dyn Borrower>) {
        self.refused.push(pool);
        if !self.is_short.load(Relaxed) {
            self.start_thread();
        }
    }

    fn serve_starved_pools(self: &Arc<Self>) {
        // A thread that lists a pool or falls idle passes this fence, so one of two that race sees the
        // other.
        fence(SeqCst);
        while self.has_starved_pools() {
            let Some(thread) = self.claim_any() else {
                return self.start_thread();
            };
            self.served.fetch_add(1, Relaxed);
            thread.wake(self.starved.pop());
        }
    }

    fn serve_waiting_pools(self: &Arc<Self>) {
        self.serve_starved_pools();
        if !self.refused.is_empty() {
            for pool in (0..self.refused.len()).map_while(|_| self.refused.pop()) {
                pool.upgrade().into_iter().for_each(Borrower::ask_again);
            }
        }
    }

    fn start_thread(self: &Arc<Self>) {
        if !self.is_starting.swap(true, SeqCst) && self.spawn().is_err() {
            self.is_short.store(true, SeqCst);
            self.is_starting.store(false, SeqCst);
        }
    }

    fn spawn(self: &Arc<Self>) -> io::Result<()> {
        let index = self.take_slot().ok_or(io::ErrorKind::QuotaExceeded)?;
        let shared = Arc::clone(self);
        let builder = thread::Builder::new().name(pool::USUAL_NAME.to_string_lossy().into());
        let spawned = builder.spawn(move || shared.work(index));
        spawned.map(drop).inspect_err(|_| self.free_slot(index))
    }

    fn take_slot(&self) -> Option<usize> {
        #[cfg(test)]
        if self.running_threads() >= self.system_limit.load(SeqCst) {
            return None;
        }
        (0..MAX_BLOCKS).find_map(|at| {
            let with_lowest = |bits: u64| Some(bits | bits.checked_add(1)?);
            let (block, _) = self.block_and_bit(at * BLOCK_LEN);
            let bits = block.running.fetch_update(SeqCst, SeqCst, with_lowest);
            Some(at * BLOCK_LEN + bits.ok()?.trailing_ones() as usize)
        })
    }

    fn free_slot(&self, index: usize) {
        let (block, bit) = self.block_and_bit(index);
        block.running.fetch_and(!bit, SeqCst);
    }

    fn block_and_bit(&self, index: usize) -> (&Block, u64) {
        let block = self.blocks[index / BLOCK_LEN].get_or_init(|| {
            Box::new(Block {
                idle: CachePadded::default(),
                running: AtomicU64::new(0),
                slots: std::array::from_fn(|_| CachePadded::default()),
            })
        });
        (block, 1 << (index % BLOCK_LEN))
    }

    fn work(self: Arc<Self>, index: usize) {
        let (block, bit) = self.block_and_bit(index);
        let mut slot = block.slots[index % BLOCK_LEN].lock();
        (slot.thread, slot.job_steps) = (Some(thread::current()), JOB_STEPS.with(Arc::clone));
        drop(slot);
        self.pause_while_pools_get_served();
        block.idle.fetch_or(bit, SeqCst);
        self.is_starting.store(false, SeqCst);
        loop {
            self.serve_waiting_pools();
            let Some(call) = self.wait_for_call(index) else {
                return self.free_slot(index);
            };
            if let Some(Call { pool, shard }) = call {
                pool.serve(shard);
            }
            block.idle.fetch_or(bit, SeqCst);
        }
    }

    /// A new thread pauses while the others keep serving pools. Short jobs for thousands of pools need
    /// no more threads.
    fn pause_while_pools_get_served(&self) {
        const LONGEST_PAUSE_MS: usize = 20;
        const FEW_POOLS: usize = 4;
        for _ in (0..LONGEST_PAUSE_MS).take_while(|_| self.starved.len() > FEW_POOLS) {
            let before = self.served.load(Relaxed);
            thread::sleep(Duration::from_millis(1));
            if self.served.load(Relaxed) == before {
                return;
            }
        }
    }

    /// Gives `None` if the thread should end.
    fn wait_for_call(&self, index: usize) -> Option<Option<Call>> {
        let (block, bit) = self.block_and_bit(index);
        let mut deadline = (index >= KEPT_THREADS).then(|| Instant::now() + IDLE_TIMEOUT);
        loop {
            let mut slot = block.slots[index % BLOCK_LEN].lock();
            if std::mem::take(&mut slot.is_called) {
                return Some(slot.call.take());
            }
            drop(slot);
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            let is_due = left == Some(Duration::ZERO);
            if is_due && self.idle_threads() <= self.spares.load(Relaxed) + 1 {
                deadline = Some(Instant::now() + IDLE_TIMEOUT / 4);
            } else if is_due || self.is_stopping.load(SeqCst) {
                if block.idle.fetch_and(!bit, SeqCst) & bit != 0 {
                    return None;
                }
                // This thread has been claimed, and is about to be woken.
                thread::park();
            } else {
                left.map_or_else(thread::park, thread::park_timeout);
            }
        }
    }

    #[cfg(test)]
    fn running_threads(&self) -> usize {
        let counts = self.blocks().map(|it| it.running.load(SeqCst).count_ones());
        counts.sum::<u32>() as usize
    }
}
