//! The cache of one kind of answer from the name service.
//!
//! An old answer is used while a new one is fetched, and for as long as the name service fails,
//! across reloads too. A failure is never cached as an answer. A cache crate such as moka would
//! replace only the map and `make_room`, and would evict answers that an outage still needs.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use dashmap::DashMap;
use nfs4_export::Threads;
use nfs4_export::policy::NoAnswer;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::runtime::workers::BlockingCalls;
use crate::runtime::{clock, limited};

const FRESH_FOR_SECONDS: u64 = 60;
const RETRY_AFTER_SECONDS: u64 = 2;
/// An answer that expired this long ago is renewed before it is used again.
const IDLE_AFTER_SECONDS: u64 = 1800;
/// After this a request goes on with the cached answer, which may be enough for it.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// For each cache. A client can claim any number of uids.
const MAX_ANSWERS: usize = 65_536;

/// Lets one connection wait for one lookup at a time, so that a client cannot occupy many threads.
#[derive(Default)]
pub(crate) struct LookupQueue(Mutex<()>);

/// A lookup that asks several questions can have both a value and a failure.
pub(super) struct LookupResult<V> {
    pub(super) value: Option<V>,
    pub(super) failure: Option<NoAnswer>,
}

impl<V> From<Result<V, NoAnswer>> for LookupResult<V> {
    fn from(outcome: Result<V, NoAnswer>) -> Self {
        let (value, failure) = match outcome {
            Ok(value) => (Some(value), None),
            Err(failure) => (None, Some(failure)),
        };
        Self { value, failure }
    }
}

pub(super) struct AnswerCache<K, V> {
    entries: DashMap<K, Arc<Entry<V>>>,
    runtime: Handle,
    calls: BlockingCalls,
}

#[derive(Default)]
struct Entry<V> {
    value: ArcSwapOption<V>,
    /// Zero until the first lookup has ended.
    fresh_until: AtomicU64,
    /// The generation in which the last lookup began.
    generation: AtomicU64,
    asking: Arc<Mutex<()>>,
    /// Whether a request has timed out on the running lookup. Other requests then do not wait.
    is_overdue: AtomicBool,
}

impl<K: Hash + Eq, V: Default + Send + Sync + 'static> AnswerCache<K, V> {
    pub(super) fn new(runtime: &Handle, threads: &Threads) -> Self {
        Self {
            entries: DashMap::new(),
            runtime: runtime.clone(),
            calls: BlockingCalls::new(threads, c"name-service"),
        }
    }

    /// `question` builds the blocking lookup, which is given the last answer. The first request of
    /// a generation waits for the lookup: to its end if there is a `queue` and no last answer, and
    /// otherwise for `LOOKUP_TIMEOUT`.
    pub(super) async fn get<Ask>(
        &self,
        key: K,
        generation: u64,
        queue: Option<&LookupQueue>,
        question: impl FnOnce() -> Ask,
    ) -> Option<Arc<V>>
    where
        Ask: FnOnce(Option<&V>) -> LookupResult<V> + Send + 'static,
    {
        let known = self.entries.get(&key).map(|entry| Arc::clone(&entry));
        let entry = known.unwrap_or_else(|| Arc::clone(&self.entries.entry(key).or_default()));
        if entry.is_fresh(generation) {
            return entry.value.load_full();
        }
        let ask = |asking| {
            let (entry, ask) = (Arc::clone(&entry), question());
            self.calls.run(move || {
                entry.update(generation, ask(entry.value.load_full().as_deref()));
                drop(asking);
            })
        };
        let asking = Arc::clone(&entry.asking);
        let queue = queue.filter(|_| entry.value.load().is_none());
        if queue.is_none() && (entry.is_in_use(generation) || entry.is_overdue.load(Relaxed)) {
            drop(asking.try_lock_owned().map(ask));
            return entry.value.load_full();
        }
        let renewed = async {
            let asking = asking.lock_owned().await;
            if !entry.is_fresh(generation) {
                let _ = ask(asking).await;
            }
        };
        if let Some(queue) = queue {
            let _one_at_a_time = queue.0.lock().await;
            renewed.await;
        } else {
            let limited = {
                let _timers = self.runtime.enter();
                tokio::time::timeout(LOOKUP_TIMEOUT, renewed)
            };
            entry.is_overdue.store(limited.await.is_err(), Relaxed);
        }
        entry.value.load_full()
    }

    pub(super) fn known(&self, key: &K, generation: u64) -> Option<(Arc<V>, bool)> {
        let entry = self.entries.get(key)?;
        Some((entry.value.load_full()?, entry.is_fresh(generation)))
    }

    /// Evicts only above `MAX_ANSWERS`: first the idle answers, and if that is not enough, all that
    /// no request is using.
    pub(super) fn make_room(&self) {
        for spared_since in [now().saturating_sub(IDLE_AFTER_SECONDS), u64::MAX] {
            if self.entries.len() > MAX_ANSWERS {
                self.entries.retain(|_, entry| {
                    Arc::strong_count(entry) > 1 || entry.fresh_until.load(Relaxed) > spared_since
                });
            }
        }
    }
}

impl<V> Entry<V> {
    fn is_fresh(&self, generation: u64) -> bool {
        self.lasts(generation, 0)
    }

    fn is_in_use(&self, generation: u64) -> bool {
        self.lasts(generation, IDLE_AFTER_SECONDS)
    }

    fn lasts(&self, generation: u64, extra_seconds: u64) -> bool {
        let is_current = self.generation.load(Acquire) >= generation;
        let until = self.fresh_until.load(Acquire);
        is_current && until != 0 && now() < until + extra_seconds
    }

    fn update(&self, generation: u64, LookupResult { value, failure }: LookupResult<V>) {
        if let Some(value) = value {
            self.value.store(Some(Arc::new(value)));
        }
        let lifetime = failure.map_or(FRESH_FOR_SECONDS, |failure| {
            limited!(
                warn,
                "{failure}; the last answer stands, and without one a client that needs it waits"
            );
            RETRY_AFTER_SECONDS
        });
        self.fresh_until.store(now() + lifetime, Release);
        self.generation.store(generation, Release);
        self.is_overdue.store(false, Relaxed);
    }
}

fn now() -> u64 {
    clock::now().as_millis() / 1000
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;

    use super::*;

    type Cache = AnswerCache<u32, u32>;

    async fn get(answers: &Cache, key: u32, generation: u64, reply: Option<u32>) -> Option<u32> {
        let ask = move |_: Option<&_>| reply.ok_or(NoAnswer::new(key, Errno::EAGAIN)).into();
        let queue = LookupQueue::default();
        Some(*answers.get(key, generation, Some(&queue), || ask).await?)
    }

    #[tokio::test]
    async fn a_slow_answer_holds_up_only_those_who_need_it() {
        let answers = Cache::new(&Handle::current(), &Threads::start().unwrap());
        let (release, released) = std::sync::mpsc::channel();
        let queue = LookupQueue::default();
        let ask = move |_: Option<&_>| Ok(released.recv().unwrap()).into();
        let slow = answers.get(1, 0, Some(&queue), || ask);
        let other = async {
            assert_eq!(get(&answers, 2, 0, Some(20)).await, Some(20));
            release.send(10).unwrap();
            get(&answers, 1, 0, Some(99)).await
        };
        let (first, second) = tokio::join!(biased; slow, other);
        assert_eq!((first.as_deref(), second), (Some(&10), Some(10)));
    }

    #[tokio::test]
    async fn a_failure_is_no_answer_and_leaves_the_last_one() {
        let answers = AnswerCache::new(&Handle::current(), &Threads::start().unwrap());
        assert_eq!(get(&answers, 1, 0, None).await, None);
        assert_eq!(get(&answers, 1, 1, Some(7)).await, Some(7));
        assert_eq!(get(&answers, 1, 2, None).await, Some(7));
        assert_eq!(get(&answers, 1, 3, Some(8)).await, Some(8));
    }
}
