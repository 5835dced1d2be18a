//! Host names, netgroups, users and groups, looked up on threads of their own and remembered.
//!
//! Only a request that needs an answer for the first time waits for it. An old answer is used while
//! a new one is fetched, and is kept if the name service does not answer.

use std::ffi::CString;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwapOption;
use dashmap::DashMap;
use nfs4_export::Exports;
use nfs4_export::table::Names;
use nix::unistd::{Group, Uid, User, getgrouplist};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

const FRESH_FOR_SECONDS: u64 = 60;
const RETRY_AFTER_SECONDS: u64 = 5;
const FORGET_AFTER_SECONDS: u64 = 1800;
/// Of each kind. A client can claim any number of uids.
const MOST_ANSWERS: usize = 65_536;

pub(crate) struct NameService {
    /// By address, and by the generation of the exports table.
    hosts: Answers<(IpAddr, u64), Names>,
    /// `None` for a uid that is not known.
    groups: Answers<u32, Option<Vec<u32>>>,
    names: Answers<(Kind, u32), Option<String>>,
    ids: Answers<(Kind, String), Option<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    User,
    Group,
}

impl NameService {
    pub(crate) fn new(runtime: &Handle) -> Self {
        Self {
            hosts: Answers::new(runtime),
            groups: Answers::new(runtime),
            names: Answers::new(runtime),
            ids: Answers::new(runtime),
        }
    }

    /// `turn` is the connection's, so that one client keeps few threads waiting.
    pub(crate) async fn names(
        &self,
        address: IpAddr,
        exports: &Exports,
        turn: &Mutex<()>,
    ) -> Arc<Names> {
        let key = (address, exports.naming(|naming| naming.generation));
        let question = || {
            let netgroups = exports.naming(|naming| naming.netgroups.clone().unwrap_or_default());
            move || Names::look_up(address, &netgroups)
        };
        self.hosts.get(key, turn, question).await
    }

    pub(crate) async fn groups(&self, uid: u32, turn: &Mutex<()>) -> Arc<Option<Vec<u32>>> {
        self.groups.get(uid, turn, || move || groups_of(uid)).await
    }

    pub(crate) async fn name(&self, kind: Kind, id: u32, turn: &Mutex<()>) -> Arc<Option<String>> {
        let ask = move || match kind {
            Kind::User => Some(User::from_uid(id.into()).ok()?.map(|user| user.name)),
            Kind::Group => Some(Group::from_gid(id.into()).ok()?.map(|group| group.name)),
        };
        self.names.get((kind, id), turn, || ask).await
    }

    /// The last answer, and whether it is fresh.
    pub(crate) fn known_name(&self, kind: Kind, id: u32) -> Option<(Arc<Option<String>>, bool)> {
        self.names.known(&(kind, id))
    }

    pub(crate) async fn id(&self, kind: Kind, name: &str, turn: &Mutex<()>) -> Arc<Option<u32>> {
        let owned = name.to_owned();
        let ask = move || match kind {
            Kind::User => Some(User::from_name(&owned).ok()?.map(|user| user.uid.into())),
            Kind::Group => Some(Group::from_name(&owned).ok()?.map(|group| group.gid.into())),
        };
        self.ids.get((kind, name.into()), turn, || ask).await
    }

    pub(crate) fn known_id(&self, kind: Kind, name: &str) -> Option<Arc<Option<u32>>> {
        Some(self.ids.known(&(kind, name.into()))?.0)
    }

    pub(crate) fn forget_old_answers(&self) {
        self.names.forget_old();
        self.ids.forget_old();
        self.hosts.forget_old();
        self.groups.forget_old();
    }

    pub(crate) fn forget_users(&self) {
        self.groups.entries.clear();
        self.names.entries.clear();
        self.ids.entries.clear();
    }
}

fn groups_of(uid: u32) -> Option<Option<Vec<u32>>> {
    let Some(user) = User::from_uid(Uid::from_raw(uid)).ok()? else {
        return Some(None);
    };
    let groups = getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?;
    Some(Some(groups.into_iter().map(u32::from).collect()))
}

struct Answers<K, V> {
    entries: DashMap<K, Arc<Entry<V>>>,
    runtime: Handle,
}

#[derive(Default)]
struct Entry<V> {
    value: ArcSwapOption<V>,
    fresh_until: AtomicU64,
    asking: Arc<Mutex<()>>,
}

impl<K: Hash + Eq, V: Default + Send + Sync + 'static> Answers<K, V> {
    fn new(runtime: &Handle) -> Self {
        Self {
            entries: DashMap::new(),
            runtime: runtime.clone(),
        }
    }

    /// `question` makes the call that waits. That gives `None` if it got no answer.
    async fn get<Ask>(&self, key: K, turn: &Mutex<()>, question: impl FnOnce() -> Ask) -> Arc<V>
    where
        Ask: FnOnce() -> Option<V> + Send + 'static,
    {
        let known = self.entries.get(&key).map(|entry| Arc::clone(&entry));
        let entry = known.unwrap_or_else(|| Arc::clone(&self.entries.entry(key).or_default()));
        let ask = |asking| {
            let (entry, ask) = (Arc::clone(&entry), question());
            self.runtime.spawn_blocking(move || {
                entry.update(ask());
                drop(asking);
            })
        };
        if let Some(value) = entry.value.load_full() {
            if entry.fresh_until.load(Relaxed) < now()
                && let Ok(asking) = Arc::clone(&entry.asking).try_lock_owned()
            {
                drop(ask(asking));
            }
            return value;
        }
        let _turn = turn.lock().await;
        let asking = Arc::clone(&entry.asking).lock_owned().await;
        if entry.value.load().is_none() {
            let _ = ask(asking).await;
        }
        entry.value.load_full().unwrap_or_default()
    }

    fn known(&self, key: &K) -> Option<(Arc<V>, bool)> {
        let entry = self.entries.get(key)?;
        Some((
            entry.value.load_full()?,
            entry.fresh_until.load(Relaxed) >= now(),
        ))
    }

    fn forget_old(&self) {
        let (is_full, now) = (self.entries.len() > MOST_ANSWERS, now());
        self.entries.retain(|_, entry| {
            Arc::strong_count(entry) > 1
                || (!is_full && now < entry.fresh_until.load(Relaxed) + FORGET_AFTER_SECONDS)
        });
    }
}

impl<V: Default> Entry<V> {
    fn update(&self, answer: Option<V>) {
        let lifetime = if answer.is_some() {
            FRESH_FOR_SECONDS
        } else {
            RETRY_AFTER_SECONDS
        };
        self.fresh_until.store(now() + lifetime, Relaxed);
        if answer.is_some() || self.value.load().is_none() {
            self.value.store(Some(Arc::new(answer.unwrap_or_default())));
        }
    }
}

fn now() -> u64 {
    clock_gettime(ClockId::MonotonicCoarse).tv_sec as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_answer_holds_up_only_those_who_need_it() {
        let answers = Answers::<u32, u32>::new(&Handle::current());
        let (release, released) = std::sync::mpsc::channel();
        let (slow_turn, other_turn) = (Mutex::new(()), Mutex::new(()));
        let slow = answers.get(1, &slow_turn, || move || released.recv().ok());
        let other = async {
            assert_eq!(*answers.get(2, &other_turn, || || Some(20)).await, 20);
            release.send(10).unwrap();
            answers.get(1, &other_turn, || || Some(99)).await
        };
        let (first, second) = tokio::join!(biased; slow, other);
        assert_eq!((*first, *second), (10, 10));
    }

    #[test]
    fn an_old_answer_outlasts_a_failure() {
        let entry = Entry::<u32>::default();
        entry.update(Some(7));
        entry.update(None);
        assert_eq!(entry.value.load_full().as_deref(), Some(&7));
    }
}
