//! Worker threads, and the tasks that move onto them.
//!
//! A request is one future. It starts on the network thread that read it. Before a call that may
//! wait for a disk it moves to that file system's pool, and stays there to its end. The pools are
//! nfs4-export's `ThreadPool`. [`Workers`] finds them in a sharded map, and each connection caches
//! its own under a lock of its own. Start at `task.rs`.

mod blocking;
mod queue;
mod quota;
mod task;
mod users;
mod window;
mod write_turns;

use std::net::IpAddr;
use std::num::NonZero;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use nfs4_export::{Exports, ThreadPool, Threads};
use parking_lot::Mutex;

use super::limited;
use queue::PerCoreQueues;
use quota::Quota;
use users::RecentUsers;

pub(crate) use blocking::BlockingCalls;
pub(crate) use nfs4_export::DeferredWork;
#[cfg(feature = "instruments")]
pub use queue::JobQueue;
pub(crate) use queue::QueueFactory;
pub use quota::Job;
pub(crate) use task::{Task, TaskControl, TaskOwner};

pub(crate) type Pool = ThreadPool<PerCoreQueues>;

/// The file systems that a pool's jobs may wait for, by index. A copy has a pool for its pair, so
/// that a file system that hangs does not use up the workers of the other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PoolKey {
    source: u16,
    target: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum QuotaHolder {
    Everyone,
    /// `None` for the server's own tasks.
    Address(Option<IpAddr>),
}

/// A pool for each file system in use, so that a hung file system cannot take every thread.
pub(crate) struct Workers {
    threads: Threads,
    network: tokio::runtime::Handle,
    /// Resumes tasks that waited for something other than a disk. Its jobs never block.
    general: Arc<Pool>,
    /// Read only when a connection first uses a file system.
    quotas: DashMap<(PoolKey, QuotaHolder), Weak<Quota>>,
    threads_per_pool: usize,
    cores: usize,
    queues: QueueFactory,
    stopping: tokio::sync::SetOnce<()>,
}

impl Workers {
    pub(crate) fn new(
        threads: &Threads,
        network: tokio::runtime::Handle,
        threads_per_pool: usize,
        queues: QueueFactory,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let run = |job: Job, _: &PerCoreQueues| nfs4_export::without_waiting(|| job.run());
        Self {
            threads: threads.clone(),
            network,
            general: Pool::sharded(threads, threads_per_pool, queues.shards(cores), run),
            quotas: DashMap::new(),
            threads_per_pool,
            cores,
            queues,
            stopping: tokio::sync::SetOnce::new(),
        }
    }

    /// The runtime of the network threads.
    pub(crate) fn network(&self) -> &tokio::runtime::Handle {
        &self.network
    }

    /// Works on a worker too, unlike `tokio::time::sleep`. Ends early when the server stops.
    pub(crate) async fn sleep(&self, duration: Duration) {
        let sleep = async move { tokio::time::sleep(duration).await };
        let _ = self.network.spawn(sleep).await;
    }

    /// Ends when the server stops reading, after which no client can answer a recall.
    pub(crate) async fn stopping(&self) {
        self.stopping.wait().await;
    }

    pub(crate) fn note_stopping(&self) {
        let _ = self.stopping.set(());
    }

    fn quota_of(&self, key: PoolKey, address: Option<IpAddr>) -> Arc<Quota> {
        let root = self.find_or_add((key, QuotaHolder::Everyone), || {
            let (limit, shards) = (self.threads_per_pool, self.queues.shards(self.cores));
            let pool = Pool::sharded(&self.threads, limit, shards, |job, _| job.run());
            Quota::new(pool, None, limit, (2 * self.cores).min(limit.div_ceil(2)))
        });
        self.find_or_add((key, QuotaHolder::Address(address)), || Quota::child(root))
    }

    fn find_or_add(&self, key: (PoolKey, QuotaHolder), new: impl FnOnce() -> Quota) -> Arc<Quota> {
        let mut known = self.quotas.entry(key).or_default();
        known.upgrade().unwrap_or_else(|| {
            let quota = Arc::new(new());
            *known = Arc::downgrade(&quota);
            quota
        })
    }

    /// Called once a second. Forgets unused quotas, and logs a shortage of threads or workers.
    pub(crate) fn tick(&self, exports: &Exports) {
        let is_short = self.threads.tick();
        let mut largest: Option<(usize, _, _)> = None;
        self.quotas.retain(|&(key, holder), quota| {
            let Some(quota) = quota.upgrade() else {
                return false;
            };
            let held = quota.admitted().min(quota.pool.threads());
            if let QuotaHolder::Address(address) = holder
                && largest.is_none_or(|(most, ..)| held > most)
            {
                largest = Some((held, key, address));
            }
            true
        });
        let Some((held, key, address)) = largest else {
            return;
        };
        let holder = || {
            let mut served = exports.served().into_iter();
            let export = served.find(|it| it.root.file_system_index() == usize::from(key.source));
            let holder = address.map_or("the server itself".into(), |it| it.to_string());
            let path = export.map_or("a mount".into(), |it| it.spec.path.display().to_string());
            format!("{holder} has the most, {held} for {path}")
        };
        if is_short {
            limited!(
                warn,
                "cannot start more threads, so requests wait for those there are; {}; raise `pids.max` (`TasksMax=`) or `ulimit -u`",
                holder()
            );
        } else if 4 * held > 3 * self.threads_per_pool {
            limited!(
                info,
                "requests wait for workers; {}; see the limit `workers`",
                holder()
            );
        }
    }
}

struct UserQuota {
    pool: PoolKey,
    uid: u32,
    quota: Arc<Quota>,
}

/// One connection's quotas, or those of the server's own tasks.
pub(crate) struct WorkerQuotas {
    workers: Arc<Workers>,
    address: Option<IpAddr>,
    /// The newest is last.
    by_user: Mutex<Vec<UserQuota>>,
    users: CachePadded<RecentUsers>,
}

impl WorkerQuotas {
    pub(crate) fn new(workers: Arc<Workers>, address: Option<IpAddr>) -> Self {
        Self {
            workers,
            address,
            by_user: Mutex::default(),
            users: CachePadded::default(),
        }
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.workers
    }

    fn get(&self, pool: PoolKey, uid: u32) -> Arc<Quota> {
        const MAX_UNUSED: usize = 16;
        let mut by_user = self.by_user.lock();
        if let Some(known) = by_user.iter().rfind(|it| (it.pool, it.uid) == (pool, uid)) {
            return Arc::clone(&known.quota);
        }
        let sibling = by_user.iter().rfind(|it| it.pool == pool);
        let of_connection = sibling.and_then(|it| it.quota.parent().cloned());
        let of_connection = of_connection
            .unwrap_or_else(|| Arc::new(Quota::child(self.workers.quota_of(pool, self.address))));
        if by_user.len() >= MAX_UNUSED {
            by_user.retain(|it| Arc::strong_count(&it.quota) > 1);
        }
        let quota = Arc::new(Quota::child(of_connection));
        by_user.push(UserQuota {
            pool,
            uid,
            quota: Arc::clone(&quota),
        });
        quota
    }
}
