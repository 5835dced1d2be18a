//! A future that chooses the pool that it runs on.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use async_task::Runnable;
use futures_lite::future::yield_now;
use nfs4_export::MayWait;
use parking_lot::Mutex;

use super::quota::{LongJobPermit, Quota};
use super::{Job, Pool, PoolKey, WorkerQuotas};

/// A connection, or the server itself. Tasks reach the workers through their owner, because a
/// direct `Arc` would have every request write one shared reference count.
pub(crate) trait TaskOwner: Send + Sync + 'static {
    fn quotas(&self) -> &WorkerQuotas;
}

/// A running future, with its owner.
pub(crate) struct Task<O> {
    pub(crate) owner: Arc<O>,
    placement: Placement,
}

/// Lets a task move between pools. It hides the owner's type, and costs no reference count.
#[derive(Clone, Copy)]
pub(crate) struct TaskControl<'a> {
    placement: &'a Placement,
    quotas: &'a WorkerQuotas,
}

struct Placement {
    /// Without a quota, the task resumes on the general pool.
    quota: Mutex<Option<Arc<Quota>>>,
    /// The key of the pool that the task is running on, or `NO_POOL`.
    pool: AtomicU64,
    /// The user whose quotas the task counts against.
    uid: AtomicU32,
    /// Other clients wait for the permit, so its holder bypasses its own client's queue.
    has_long_job_permit: AtomicBool,
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.quota.get_mut().iter().for_each(|it| it.window.end());
    }
}

const NO_POOL: u64 = u64::MAX;

impl PoolKey {
    fn new(source: usize, target: usize) -> Self {
        let (source, target) = (source as u16, target as u16);
        Self { source, target }
    }

    fn bits(self) -> u64 {
        u64::from(self.source) << u16::BITS | u64::from(self.target)
    }
}

impl<O: TaskOwner> Task<O> {
    /// Polls a future on this thread until it first waits, and afterwards on workers.
    pub(crate) fn start<F>(owner: Arc<O>, future: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = Arc::new(Self {
            owner,
            placement: Placement {
                quota: Mutex::new(None),
                pool: AtomicU64::new(NO_POOL),
                uid: AtomicU32::new(0),
                has_long_job_permit: AtomicBool::new(false),
            },
        });
        // Allocated first, so that a large future is made in place and not copied.
        let future = Box::into_pin(Box::write(Box::new_uninit(), future(Arc::clone(&task))));
        let schedule = move |step| task.control().schedule(step);
        let (first_step, handle) = async_task::spawn(future, schedule);
        handle.detach();
        first_step.run();
    }

    pub(crate) fn control(&self) -> TaskControl<'_> {
        TaskControl {
            placement: &self.placement,
            quotas: self.owner.quotas(),
        }
    }
}

impl<'a> TaskControl<'a> {
    fn schedule(&self, step: Runnable) {
        let quota = self.placement.quota.lock().clone();
        match quota {
            None => self.quotas.workers().general.submit(Job { step, quota }),
            Some(quota) if self.placement.has_long_job_permit.load(SeqCst) => {
                quota.pool.submit(Job { step, quota: None });
            }
            Some(quota) => quota.submit(Job {
                step,
                quota: Some(Arc::clone(&quota)),
            }),
        }
    }

    pub(crate) fn set_user(&self, uid: u32) {
        self.placement.uid.store(uid, Relaxed);
    }

    /// For each request of a connection.
    #[inline]
    pub(crate) fn begin_request(&self, uid: u32) {
        self.set_user(uid);
        self.quotas.users.note_request(uid);
    }

    /// Whether several users have sent requests on the task's connection lately.
    pub(crate) fn is_connection_shared(&self) -> bool {
        self.quotas.users.are_several()
    }

    pub(crate) fn user(&self) -> u32 {
        self.placement.uid.load(Relaxed)
    }

    fn quota(&self, key: PoolKey) -> Arc<Quota> {
        self.quotas.get(key, self.user())
    }

    pub(crate) async fn sleep(&self, duration: Duration) {
        self.quotas.workers().sleep(duration).await;
    }

    /// Whether this thread may wait for `file_system`.
    pub(crate) fn may_wait_for(&self, file_system: usize) -> Option<MayWait> {
        self.may_wait_on(PoolKey::new(file_system, file_system))
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "this is where requests get the token"
    )]
    fn may_wait_on(&self, key: PoolKey) -> Option<MayWait> {
        (self.placement.pool.load(Relaxed) == key.bits()).then(MayWait::here)
    }

    /// This thread's pool, if it has other jobs that are about to end.
    pub(crate) fn busy_pool(&self) -> Option<Arc<Pool>> {
        let quota = self.placement.quota.lock();
        let general = &self.quotas.workers().general;
        let pool = quota.as_ref().map_or(general, |quota| &quota.pool);
        pool.is_catching_up().then(|| Arc::clone(pool))
    }

    /// Limits the long jobs on `file_system`, so that a short job is not queued behind many.
    pub(crate) async fn long_job_permit(&self, file_system: usize) -> LongJobPermit<'a> {
        let quota = self.quota(PoolKey::new(file_system, file_system));
        let mut permit = LongJobPermit {
            permits: Default::default(),
            is_held: &self.placement.has_long_job_permit,
        };
        for (level, permits) in quota.long_job_permits().enumerate() {
            if level == 0 && permits.available_permits() == 0 {
                self.quotas.users.note_heavy(self.user());
            }
            // Beside a light user, one at a time leaves the cores to read the connection.
            let count = match level == 0 && self.quotas.users.has_light_user() {
                true => quota.max_long_jobs as u32,
                false => 1,
            };
            permit.permits[level] = permits.acquire_many_owned(count).await.ok();
            self.placement.has_long_job_permit.store(true, SeqCst);
        }
        permit
    }

    /// Whether several users share the connection, and one of them sends little.
    pub(crate) fn is_beside_light_user(&self) -> bool {
        self.quotas.users.had_light_user_lately()
    }

    /// Counts a write to a file system whose writers are paced. Returns whether it may go ahead of
    /// the writes that wait.
    pub(crate) fn is_light_write(&self, file_system: usize, bytes: u64) -> bool {
        let quota = self.quota(PoolKey::new(file_system, file_system));
        quota.write_turns.is_light(bytes)
    }

    /// Lets only a few writes of a user wait for their turns, so that another user's turn comes soon.
    pub(crate) async fn in_write_order(&self, file_system: usize, turn: impl Future<Output = ()>) {
        let quota = self.quota(PoolKey::new(file_system, file_system));
        let _permit = quota.write_turns.permit().await;
        turn.await;
    }

    /// Runs one page of a READDIR. A connection runs only a few at a time, because a worker that
    /// computes for that long is preempted and looks blocked: the pool would then add threads until
    /// they fill the cores. `list` is told whether all the permits are taken.
    pub(crate) async fn with_listing_permit<T>(
        &self,
        file_system: usize,
        list: impl FnOnce(bool) -> T,
    ) -> T {
        let quota = self.quota(PoolKey::new(file_system, file_system));
        let _users_permit = quota.listing_permits.acquire().await;
        let permits = &quota
            .parent()
            .expect("a user has a connection")
            .listing_permits;
        let _connections_permit = permits.acquire().await;
        list(permits.available_permits() == 0)
    }

    /// Continues on a thread that may wait for `file_system`.
    pub(crate) async fn move_to(&self, file_system: usize) -> MayWait {
        self.move_to_both(file_system, file_system).await
    }

    /// Continues on a thread that may wait for both ends of a copy.
    pub(crate) async fn move_to_both(&self, source: usize, target: usize) -> MayWait {
        let key = PoolKey::new(source, target);
        loop {
            if let Some(may_wait) = self.may_wait_on(key) {
                return may_wait;
            }
            self.placement.pool.store(NO_POOL, Relaxed);
            let quota = self.quota(key);
            // After its first move a task may hold locks, and must not wait.
            let is_first_move = self.placement.quota.lock().is_none();
            let (workers, users) = (self.quotas.workers(), &self.quotas.users);
            let is_heavy = is_first_move && quota.window.is_closed(workers);
            if is_heavy {
                users.note_heavy(self.user());
            }
            match is_heavy && users.has_light_user() {
                true => Box::pin(quota.window.wait_and_begin(workers, users)).await,
                false => quota.window.begin(),
            }
            let left = self.placement.quota.lock().replace(quota);
            left.inspect(|it| it.window.end());
            yield_now().await;
            let quota = self.placement.quota.lock();
            if quota.as_ref().is_some_and(|it| it.pool.owns_this_thread()) {
                self.placement.pool.store(key.bits(), Relaxed);
            }
        }
    }
}
