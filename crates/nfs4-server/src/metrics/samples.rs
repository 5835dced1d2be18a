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
use super::scope::{Extent, Scope};
use super::{Origin, Tally, Work};

pub(crate) const MAX_WATCHES: usize = 32;
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// How many files, and how many keys of another kind, one thread keeps for one watch.
const MAX_FILES: usize = 512;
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
pub(crate) struct FileUse {
    pub(crate) file: Handle,
    /// The key that it counts for if the file's path is in the scope. `None` if rows are files.
    pub(crate) by: Option<Key>,
}

impl Hash for FileUse {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // A handle ends in its MAC, which is a hash already.
        let mac = self.file.as_bytes().last_chunk();
        state.write_u64(mac.copied().map_or(0, u64::from_ne_bytes));
        self.by.hash(state);
    }
}

/// What a watch has counted.
pub(crate) struct Tallies {
    pub(crate) by: Grouping,
    pub(crate) keys: Vec<(Key, Tally)>,
    pub(crate) files: Vec<(FileUse, Tally)>,
    /// What there was no room for.
    pub(crate) rest: Tally,
}

#[derive(Clone)]
struct Watch {
    id: u64,
    by: Grouping,
    /// `None` if all operations count.
    scope: Option<Arc<Scope>>,
    renewed: Instant,
    /// Only the taking of a sample contends for these locks.
    shards: Arc<ThreadLocal<CachePadded<Mutex<Shard>>>>,
}

struct Shard {
    keys: Busiest<Key>,
    files: Busiest<FileUse>,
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
    pub(crate) fn start(&self, id: u64, by: Grouping, scope: Option<Scope>) -> bool {
        self.change(|watches| {
            let has_room = watches.len() < MAX_WATCHES;
            watches.extend(has_room.then(|| Watch {
                id,
                by,
                scope: scope.map(Arc::new),
                renewed: Instant::now(),
                shards: Arc::default(),
            }));
            has_room
        })
    }

    pub(crate) fn scope(&self, id: u64) -> Option<Arc<Scope>> {
        let watches = self.watches.load();
        watches.iter().find(|it| it.id == id)?.scope.clone()
    }

    /// Keeps a watch going, in a scope that may have changed. Returns false if it has ended.
    pub(crate) fn renew(&self, id: u64, scope: Option<Scope>) -> bool {
        self.change(|watches| {
            let Some(watch) = watches.iter_mut().find(|it| it.id == id) else {
                return false;
            };
            (watch.renewed, watch.scope) = (Instant::now(), scope.map(Arc::new));
            true
        })
    }

    /// What a watch has counted since the last call, or `None` if it has ended.
    pub(crate) fn take(&self, id: u64) -> Option<Tallies> {
        let watches = self.watches.load_full();
        let watch = watches.iter().find(|it| it.id == id)?;
        let (by, shards) = (watch.by, watch.shards.iter());
        let take = |shard: &mut Shard| (shard.keys.take(), shard.files.take());
        let (keys, files): (Vec<_>, Vec<_>) = shards.map(|it| take(&mut it.lock())).unzip();
        let (keys, mut rest) = Busiest::sum(keys.into_iter());
        let (files, other_files) = Busiest::sum(files.into_iter());
        rest += other_files;
        Some(Tallies {
            by,
            keys,
            files,
            rest,
        })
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
    /// Returns `None` if the work is none of its concern.
    fn count(&self, work: &Work<'_>, origin: Origin) -> Option<()> {
        let extent = match &self.scope {
            Some(scope) => scope.extent_of(work.export()?)?,
            None => Extent::Whole,
        };
        let tally = match self.by {
            Grouping::Operation => Some(work.tally).filter(|it| it.count != 0)?,
            _ => work.without_framing()?,
        };
        let key = match self.by {
            Grouping::Operation => Some(Key::Operation(origin.address, origin.client, work.opcode)),
            Grouping::User => Some(Key::User(origin.uid)),
            Grouping::Client => Some(Key::Client(origin.address, origin.client)),
            Grouping::Export => Some(Key::Export(work.export()?)),
            Grouping::File => None,
        };
        let mut shard = self.shards.get_or(Shard::new).lock();
        match (key, extent) {
            (Some(key), Extent::Whole) => shard.keys.add(key, tally),
            (by, _) => {
                let file = work.file?.clone();
                shard.files.add(FileUse { file, by }, tally);
            }
        }
        Some(())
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
