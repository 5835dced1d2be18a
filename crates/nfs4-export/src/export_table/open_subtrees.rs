//! The branches of one export that are in use. An idle export has none, so it holds no descriptor
//! and its disks can be unmounted.

use crate::fs::{DeferredDrop, InodeLocation, Node};
use crate::handle::SubtreeId;
use crate::resolve::Subtree;
use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// For how many microseconds a branch that was found at its path is taken to be there. Looking for
/// each request would add three system calls to a GETATTR's one.
pub(crate) const CHECK_INTERVAL: u64 = 1000;
/// After how many microseconds without a use a branch is closed.
const IDLE_TIME: u64 = 1_000_000;
/// Requests that are spread over many branches come to each less often.
const IDLE_TIME_PER_SUBTREE: u64 = 500;
/// For how many microseconds a check of the directory above stands in for a mount's own. From
/// another mount namespace, its mount point can be renamed after all.
const OWN_CHECK_INTERVAL: u64 = 1_000_000;
const SHARDS: usize = 64;

pub(crate) struct OpenSubtree {
    subtree: DeferredDrop<Subtree>,
    pub(crate) root_node: Node,
    checked_at: AtomicU64,
    /// When its own path was last checked, and in which generation of the mount table.
    found_at: AtomicU64,
    found_in: AtomicU64,
}

impl OpenSubtree {
    pub(crate) fn new(subtree: Subtree, root_node: Node) -> Arc<Self> {
        subtree.fs.note_mount(subtree.mount_id);
        Arc::new(Self {
            subtree: DeferredDrop::new(subtree),
            root_node,
            checked_at: AtomicU64::new(now()),
            found_at: AtomicU64::new(0),
            found_in: AtomicU64::new(0),
        })
    }

    pub(crate) fn into_subtree(self) -> DeferredDrop<Subtree> {
        self.subtree
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.unchecked_for() < CHECK_INTERVAL
    }

    pub(crate) fn is_idle(&self, open_subtrees: usize) -> bool {
        self.unchecked_for() > IDLE_TIME + IDLE_TIME_PER_SUBTREE * open_subtrees as u64
            && self.may_be_closed()
    }

    pub(crate) fn may_be_closed(&self) -> bool {
        // A search that lost its progress between two tries would never end.
        self.search.try_lock().is_some_and(|it| !it.is_awaited())
    }

    pub(crate) fn last_use(&self) -> u64 {
        self.checked_at.load(Relaxed)
    }

    fn sort_key(&self) -> (InodeLocation, u32) {
        (self.location(), self.root.subtree_id().tag)
    }

    pub(crate) fn note_check(&self) {
        self.checked_at.store(now(), Relaxed);
    }

    pub(crate) fn note_own_check(&self, generation: u64) {
        self.note_check();
        self.found_at.store(self.last_use(), Relaxed);
        self.found_in.store(generation, Relaxed);
    }

    /// Takes a check of the directory above for its own, if nothing has been mounted or unmounted since.
    pub(crate) fn accept_parents_check(&self, at: u64, generation: u64) -> bool {
        let is_accepted = self.found_in.load(Relaxed) == generation
            && at < self.found_at.load(Relaxed) + OWN_CHECK_INTERVAL;
        if is_accepted {
            self.checked_at.fetch_max(at, Relaxed);
        }
        is_accepted
    }

    fn unchecked_for(&self) -> u64 {
        now().saturating_sub(self.checked_at.load(Relaxed))
    }
}

impl std::ops::Deref for OpenSubtree {
    type Target = Subtree;

    fn deref(&self) -> &Subtree {
        &self.subtree
    }
}

/// Requests look a branch up by its id, with no lock.
#[derive(Default)]
pub(crate) struct OpenSubtrees {
    top: ArcSwapOption<OpenSubtree>,
    /// A change copies one shard.
    others: OnceLock<Box<[Shard; SHARDS]>>,
    /// All of them, by location and tag. It is held for each change.
    by_location: Mutex<BTreeMap<(InodeLocation, u32), Arc<OpenSubtree>>>,
}

type Shard = ArcSwap<FxHashMap<SubtreeId, Arc<OpenSubtree>>>;

impl OpenSubtrees {
    pub(crate) fn get(&self, id: SubtreeId) -> Option<Arc<OpenSubtree>> {
        self.read(id, |subtree| Some(Arc::clone(subtree)))
    }

    /// The mount of a branch that needs no check now. It writes nothing that threads share.
    pub(crate) fn checked_mount(&self, id: SubtreeId) -> Option<u64> {
        self.read(id, |subtree| {
            subtree.is_checked().then_some(subtree.mount_id)
        })
    }

    pub(crate) fn contains(&self, subtree: &Arc<OpenSubtree>) -> bool {
        let is_it = |it: &Arc<OpenSubtree>| Arc::ptr_eq(it, subtree).then_some(());
        self.read(subtree.root.subtree_id(), is_it).is_some()
    }

    fn read<T>(&self, id: SubtreeId, read: impl Fn(&Arc<OpenSubtree>) -> Option<T>) -> Option<T> {
        if id.is_top() {
            let top = self.top.load();
            return read(top.as_ref().filter(|it| it.root.subtree_id() == id)?);
        }
        read(self.others.get()?[shard_of(id)].load().get(&id)?)
    }

    pub(crate) fn all(&self) -> Vec<Arc<OpenSubtree>> {
        self.by_location.lock().values().cloned().collect()
    }

    pub(crate) fn at(&self, location: InodeLocation) -> Option<Arc<OpenSubtree>> {
        self.first_from(location, |it| it == location)
    }

    pub(crate) fn on_mount(&self, mount: u64) -> Option<Arc<OpenSubtree>> {
        let (device, inode) = Default::default();
        let first = InodeLocation {
            mount,
            device,
            inode,
        };
        self.first_from(first, |it| it.mount == mount)
    }

    fn first_from(
        &self,
        start: InodeLocation,
        fits: impl Fn(InodeLocation) -> bool,
    ) -> Option<Arc<OpenSubtree>> {
        let all = self.by_location.lock();
        let (&(location, _), subtree) = all.range((start, 0)..).next()?;
        fits(location).then(|| Arc::clone(subtree))
    }

    pub(crate) fn insert(&self, subtree: &Arc<OpenSubtree>) {
        let mut all = self.by_location.lock();
        let old = self.replace(subtree.root.subtree_id(), Some(Arc::clone(subtree)));
        if let Some(old) = &old {
            all.remove(&old.sort_key());
        }
        all.insert(subtree.sort_key(), Arc::clone(subtree));
        // Closing the old one may wait.
        drop(all);
    }

    pub(crate) fn remove(&self, subtree: &Arc<OpenSubtree>) {
        let mut all = self.by_location.lock();
        if self.contains(subtree) {
            self.replace(subtree.root.subtree_id(), None);
            all.remove(&subtree.sort_key());
        }
    }

    fn replace(&self, id: SubtreeId, new: Option<Arc<OpenSubtree>>) -> Option<Arc<OpenSubtree>> {
        if id.is_top() {
            return self.top.swap(new);
        }
        let shards = || Box::new(std::array::from_fn(|_| Shard::default()));
        let shard = &self.others.get_or_init(shards)[shard_of(id)];
        let mut subtrees = FxHashMap::clone(&shard.load());
        let old = match new {
            Some(new) => subtrees.insert(id, new),
            None => subtrees.remove(&id),
        };
        shard.store(Arc::new(subtrees));
        old
    }
}

fn shard_of(id: SubtreeId) -> usize {
    // The tag's low bits are flags.
    (id.tag >> 8) as usize % SHARDS
}

pub(crate) fn now() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}
