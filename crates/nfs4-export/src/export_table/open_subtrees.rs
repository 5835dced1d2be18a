//! The subtrees of one export that are in use. An idle export has none, so it holds no descriptor
//! and its disks can be unmounted.

use crate::fs::InodeLocation;
use crate::handle::SubtreeId;
use crate::resolve::OpenSubtree;
use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock};

const SHARDS: usize = 64;

/// Requests look a subtree up by its id, with no lock.
#[derive(Default)]
pub(crate) struct OpenSubtrees {
    top: ArcSwapOption<OpenSubtree>,
    /// A change copies one shard.
    others: OnceLock<Box<[Shard; SHARDS]>>,
    /// All the subtrees, by location and tag. Locked for each change.
    by_location: Mutex<std::collections::BTreeMap<(InodeLocation, u32), Arc<OpenSubtree>>>,
}

type Shard = ArcSwap<FxHashMap<SubtreeId, Arc<OpenSubtree>>>;

impl OpenSubtrees {
    pub(crate) fn get(&self, id: SubtreeId) -> Option<Arc<OpenSubtree>> {
        self.read(id, |subtree| Some(Arc::clone(subtree)))
    }

    /// The mount of a subtree that needs no check now. It writes nothing that threads share.
    pub(crate) fn checked_mount(&self, id: SubtreeId) -> Option<u64> {
        self.read(id, |it| it.is_checked().then_some(it.mount_id))
    }

    pub(super) fn contains(&self, subtree: &Arc<OpenSubtree>) -> bool {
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

    pub(super) fn insert(&self, subtree: &Arc<OpenSubtree>) {
        let mut all = self.by_location.lock();
        let old = self.replace(subtree.root.subtree_id(), Some(Arc::clone(subtree)));
        if let Some(old) = &old {
            all.remove(&sort_key(old));
        }
        all.insert(sort_key(subtree), Arc::clone(subtree));
        // Closing the old subtree may wait, so it happens after the unlock.
        drop(all);
    }

    pub(crate) fn remove(&self, subtree: &Arc<OpenSubtree>) {
        let mut all = self.by_location.lock();
        if self.contains(subtree) {
            self.replace(subtree.root.subtree_id(), None);
            all.remove(&sort_key(subtree));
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

fn sort_key(subtree: &OpenSubtree) -> (InodeLocation, u32) {
    (subtree.location(), subtree.root.subtree_id().tag)
}

fn shard_of(id: SubtreeId) -> usize {
    // The tag's low bits are flags.
    (id.tag >> 8) as usize % SHARDS
}
