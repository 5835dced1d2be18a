//! Tallies for `nfs4d top`, kept only while it runs.
//!
//! Each `top` has a *watch*, which counts from one sample to the next without a gap. A watch that is
//! not renewed ends by itself, so a `top` that is killed leaves no cost behind.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use nfs4_export::Handle;
use nfs4_state::ClientId;
use nfs4_wire::OpCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thread_local::ThreadLocal;

use super::busiest::Busiest;
use super::{Origin, Tally, Work};

pub(crate) const MAX_WATCHES: usize = 32;
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// How many files, and how many keys of another kind, one thread keeps for one watch.
const MAX_FILES: usize = 2048;
const MAX_KEYS: usize = 16_384;

/// What a row of `top` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grouping {
    /// One client's operations of one kind.
    Operation,
    User,
    File,
    Export,
    Client,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Operation(IpAddr, Option<ClientId>, OpCode),
    User(Option<u32>),
    Export(u64),
    Client(IpAddr, Option<ClientId>),
}

#[derive(PartialEq, Eq)]
pub(crate) struct File(pub(crate) Handle);

impl Hash for File {
    /// A handle ends in its MAC, which is a hash already.
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mac = self.0.as_bytes().last_chunk();
        state.write_u64(mac.copied().map_or(0, u64::from_ne_bytes));
    }
}

/// What a watch has counted. It has either files or other keys.
pub(crate) struct Tallies {
    pub(crate) keys: Vec<(Key, Tally)>,
    pub(crate) files: Vec<(File, Tally)>,
    /// What there was no room for.
    pub(crate) rest: Tally,
}

/// The sorted IDs of the exports whose operations count, or `None` if all operations do.
pub(crate) type Scope = Option<Arc<[u64]>>;

#[derive(Clone)]
struct Watch {
    id: u64,
    by: Grouping,
    scope: Scope,
    renewed: Instant,
    /// Only the taking of a sample contends for these locks.
    shards: Arc<ThreadLocal<CachePadded<Mutex<Shard>>>>,
}

struct Shard {
    keys: Busiest<Key>,
    files: Busiest<File>,
}

#[derive(Default)]
pub(crate) struct Samples {
    are_wanted: CachePadded<AtomicBool>,
    watches: ArcSwap<Vec<Watch>>,
    /// Held while `watches` is replaced.
    changing: Mutex<()>,
}

impl Samples {
    #[inline]
    pub(super) fn are_wanted(&self) -> bool {
        self.are_wanted.load(Relaxed)
    }

    pub(super) fn count(&self, work: &Work<'_>, origin: Origin) {
        for watch in self.watches.load().iter() {
            watch.count(work, origin);
        }
    }

    /// Returns false if there are too many watches.
    pub(crate) fn start(&self, id: u64, by: Grouping, scope: Scope) -> bool {
        self.change(|watches| {
            let has_room = watches.len() < MAX_WATCHES;
            watches.extend(has_room.then(|| Watch {
                id,
                by,
                scope,
                renewed: Instant::now(),
                shards: Arc::default(),
            }));
            has_room
        })
    }

    /// Keeps a watch going, in a scope that may have changed. Returns false if it has ended.
    pub(crate) fn renew(&self, id: u64, scope: Scope) -> bool {
        self.change(|watches| {
            let watch = watches.iter_mut().find(|it| it.id == id);
            watch
                .map(|it| (it.renewed, it.scope) = (Instant::now(), scope))
                .is_some()
        })
    }

    /// What a watch has counted since the last call, or `None` if it has ended.
    pub(crate) fn take(&self, id: u64) -> Option<Tallies> {
        let watches = self.watches.load_full();
        let shards = watches.iter().find(|it| it.id == id)?.shards.iter();
        let take = |shard: &mut Shard| (shard.keys.take(), shard.files.take());
        let (keys, files): (Vec<_>, Vec<_>) = shards.map(|it| take(&mut it.lock())).unzip();
        let (keys, mut rest) = Busiest::sum(keys.into_iter());
        let (files, other_files) = Busiest::sum(files.into_iter());
        rest += other_files;
        Some(Tallies { keys, files, rest })
    }

    pub(crate) fn stop(&self, id: u64) {
        self.change(|watches| watches.retain(|it| it.id != id));
    }

    pub(crate) fn stop_abandoned(&self, now: Instant) {
        if self.are_wanted() {
            self.change(|watches| watches.retain(|it| now < it.renewed + WATCH_TIMEOUT));
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<Watch>) -> T) -> T {
        let _changing = self.changing.lock();
        let mut watches = Vec::clone(&self.watches.load());
        let result = change(&mut watches);
        self.are_wanted.store(!watches.is_empty(), Relaxed);
        self.watches.store(Arc::new(watches));
        result
    }
}

impl Watch {
    fn count(
        &self,
        work: &Work<'_>,
        Origin {
            address,
            client,
            uid,
        }: Origin,
    ) {
        let is_in = |scope: &[u64]| {
            work.export()
                .is_some_and(|it| scope.binary_search(&it).is_ok())
        };
        if !self.scope.as_deref().is_none_or(is_in) {
            return;
        }
        let shard = || self.shards.get_or(Shard::new).lock();
        if self.by == Grouping::Operation {
            if work.tally.count != 0 {
                let key = Key::Operation(address, client, work.opcode);
                shard().keys.add(key, work.tally);
            }
            return;
        }
        let Some(tally) = work.without_framing() else {
            return;
        };
        match (self.by, work.file) {
            (Grouping::User, _) => shard().keys.add(Key::User(uid), tally),
            (Grouping::Client, _) => shard().keys.add(Key::Client(address, client), tally),
            (Grouping::Export, Some(file)) => {
                shard().keys.add(Key::Export(file.export_id()), tally)
            }
            (Grouping::File, Some(file)) => shard().files.add(File(file.clone()), tally),
            _ => {}
        }
    }
}

impl Shard {
    fn new() -> CachePadded<Mutex<Self>> {
        CachePadded::new(Mutex::new(Self {
            keys: Busiest::new(MAX_KEYS),
            files: Busiest::new(MAX_FILES),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_counted_once_the_last_watch_is_stopped_or_abandoned() {
        let samples = Samples::default();
        assert!(samples.start(1, Grouping::User, None) && samples.start(2, Grouping::File, None));
        samples.stop(1);
        samples.stop_abandoned(Instant::now());
        assert!(samples.are_wanted() && samples.renew(2, None) && !samples.renew(1, None));
        samples.stop_abandoned(Instant::now() + WATCH_TIMEOUT);
        assert!(!samples.are_wanted() && samples.take(2).is_none());
    }

    #[test]
    fn the_watches_are_limited() {
        let samples = Samples::default();
        let started = (0..100).filter(|&id| samples.start(id, Grouping::User, None));
        assert_eq!(started.count(), MAX_WATCHES);
    }
}
