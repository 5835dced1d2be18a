//! The cache of nodes, and so of descriptors: sharded, bounded, and evicting by second chance.
//!
//! Each shard of `NodeCache` has its own lock. A node leaves only when nothing else refers to it,
//! so descriptors are closed here, on threads that may wait, and not by a request that drops a
//! node. A file with unsynced writes is flushed first, since the kernel forgets a writeback error
//! along with the inode. A file that clients have open leaves only when such files fill the cache
//! (`eviction.rs`). A cache crate would not do: none keeps an entry for as long as it is in use or
//! unsynced.

mod descriptors;
mod eviction;
mod writeback;

pub use eviction::DescriptorShortage;

use crate::change::{ChangeMemory, ChangeState, of_fine_ctime};
use crate::durability::start_sync;
use crate::error::Result;
use crate::fs::{Budget, Filesystem, Node, OpenedFile};
use crate::handle::InodeKey;
use crate::sys::CtimeKind;
use crate::threads::Wait;
use crossbeam_utils::CachePadded;
use eviction::Evictor;
use indexmap::{Equivalent, IndexMap};
use parking_lot::{Mutex, RwLock};
use rustix::fs::Statx;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A cache has a shard for every `SCAN_LENGTH` descriptors, within these bounds. Even a reader writes a
/// shard's lock, so few of the files in use should share one. But each sweep visits them all.
const FEWEST_SHARDS: usize = 64;
const MOST_SHARDS: usize = 4096;
/// How many sweeps a file may go unused before the next one closes it.
const IDLE_SWEEPS: u8 = 1;
/// How many files one visit to a shard looks at, which bounds how long its lock is held.
const SCAN_LENGTH: usize = 32;

pub(crate) struct NodeCache {
    shards: Box<[CachePadded<RwLock<Shard>>]>,
    budget: Arc<Budget>,
    evictor: Evictor,
}

struct Shard {
    nodes: IndexMap<Key, Node, rustc_hash::FxBuildHasher>,
    hand: usize,
    /// One of `FEWEST_SHARDS`. It is locked after the shard, and not for a file with a fine ctime.
    changes: Arc<Mutex<ChangeMemory>>,
}

/// Hashes like its [`Number`], so that a file can be found by either.
#[derive(PartialEq, Eq)]
struct Key(InodeKey);

#[derive(PartialEq, Hash)]
struct Number {
    file_system: u64,
    inode: u64,
}

impl Number {
    fn of(key: &InodeKey) -> Self {
        let (file_system, inode) = (key.file_system, key.inode);
        Self { file_system, inode }
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Number::of(&self.0).hash(state);
    }
}

impl Equivalent<Key> for Number {
    fn equivalent(&self, key: &Key) -> bool {
        *self == Self::of(&key.0)
    }
}

/// Work that is put off until the shard is unlocked.
#[derive(Default)]
struct Evictions {
    to_close: Vec<Node>,
    to_flush: Vec<Node>,
}

impl Evictions {
    fn run(self) {
        // This thread serves other file systems too, so slow closes go to the disk's own pool.
        let slow = (self.to_close.into_iter()).filter(|it| it.may_wait_on_close(None));
        slow.for_each(close_later);
        self.to_flush.iter().for_each(start_sync);
    }
}

fn close_later(node: Node) {
    let closers = node.fs().pools().closers();
    closers.submit(Box::new(move || drop(node)));
}

impl Shard {
    /// The file's node, unless its name is gone and the file may be found by another.
    fn usable(&self, key: InodeKey) -> Option<Node> {
        let is_lost = |node: &Node| node.fs().has_nodes_per_name() && node.is_gone();
        self.nodes.get(&Key(key)).filter(|it| !is_lost(it)).cloned()
    }

    /// Takes a node out if no client has it open and it has been idle for `passes` passes.
    fn evict(&mut self, position: usize, passes: u8, evictions: &mut Evictions) -> bool {
        let node = &self.nodes[position];
        let is_due = !node.is_in_use() && (node.is_gone() || node.idleness().age() >= passes);
        is_due && !node.is_open() && self.take_out(position, evictions)
    }

    fn take_out(&mut self, position: usize, evictions: &mut Evictions) -> bool {
        let node = &self.nodes[position];
        if node.is_in_use() {
            return false;
        }
        if !node.is_gone() {
            if node.sync_state().has_unsynced_data() {
                evictions.to_flush.push(node.clone());
                return false;
            }
            remember_change(&self.changes, node);
        }
        let removed = self.nodes.swap_remove_index(position);
        evictions.to_close.extend(removed.map(|(_, node)| node));
        true
    }

    fn advance_hand(&mut self, of_file_system: impl Fn(u16) -> bool) -> Evictions {
        let mut evictions = Evictions::default();
        for _ in 0..self.nodes.len().min(SCAN_LENGTH) {
            self.hand = (self.hand + 1) % self.nodes.len();
            let file_system = self.nodes[self.hand].fs().index();
            if of_file_system(file_system) && self.evict(self.hand, 1, &mut evictions) {
                break;
            }
        }
        evictions
    }
}

impl NodeCache {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        let wanted = (budget.limit() / SCAN_LENGTH).next_power_of_two();
        let memories: [_; FEWEST_SHARDS] =
            std::array::from_fn(|_| Arc::new(Mutex::new(ChangeMemory::new())));
        let shard = |index: usize| {
            CachePadded::new(RwLock::new(Shard {
                nodes: IndexMap::default(),
                hand: 0,
                changes: Arc::clone(&memories[index % FEWEST_SHARDS]),
            }))
        };
        Self {
            shards: (0..wanted.clamp(FEWEST_SHARDS, MOST_SHARDS))
                .map(shard)
                .collect(),
            budget,
            evictor: Evictor::new(),
        }
    }

    fn shard(&self, inode: u64) -> &RwLock<Shard> {
        // File systems hand out numbers in strides of powers of two.
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let spare_bits = u64::BITS - self.shards.len().trailing_zeros();
        &self.shards[(inode.wrapping_mul(GOLDEN_RATIO) >> spare_bits) as usize]
    }

    /// The cached file with an inode number. The file is open, so no other file can get that number.
    pub(crate) fn get_by_number(&self, file_system: u64, inode: u64) -> Option<Node> {
        let number = Number { file_system, inode };
        let node = self.shard(inode).read().nodes.get(&number)?.clone();
        node.idleness().note_use();
        Some(node)
    }

    pub(crate) fn get(&self, key: &InodeKey) -> Option<Node> {
        self.peek(key).inspect(|node| node.idleness().note_use())
    }

    /// Like `get`, but does not count as a use of the file.
    pub(crate) fn peek(&self, key: &InodeKey) -> Option<Node> {
        self.shard(key.inode).read().nodes.get(&Key(*key)).cloned()
    }

    /// The file's one node: the cached one if there is any, otherwise a new one.
    pub(crate) fn get_or_insert(&self, found: OpenedFile, fs: &Arc<Filesystem>) -> Node {
        let key = found.handle.key();
        let mut shard = self.shard(key.inode).write();
        if let Some(node) = shard.usable(key) {
            // The node holds the inode, so closing the spare descriptor frees nothing on disk.
            drop(shard);
            node.idleness().note_use();
            return node.with_alias_of(found);
        }
        let lost = shard.nodes.swap_remove(&Key(key));
        // A request that still uses the old node can hold its change attribute's lock while waiting for
        // the FUSE daemon.
        if let Some(lost) = lost.as_ref().filter(|lost| !lost.is_in_use()) {
            remember_change(&shard.changes, lost);
        }
        let change = match fs.properties().ctime {
            CtimeKind::Fine => ChangeState::new(0),
            _ => shard.changes.lock().recall(&key),
        };
        let node = Node::new(found, fs, change);
        shard.nodes.insert(Key(key), node.clone());
        drop(shard);
        node
    }

    /// The attributes of a file, without bringing it into the cache. `effective` is `status` with the
    /// times that best show changes, and `clock` the file clock from before either was read.
    pub(crate) fn status_and_change(
        &self,
        key: InodeKey,
        fs: &Filesystem,
        [status, effective]: [&Statx; 2],
        clock: u64,
    ) -> Result<(Statx, u64)> {
        let kind = fs.properties().ctime;
        if kind == CtimeKind::Fine {
            return Ok((*status, of_fine_ctime(status)));
        }
        let shard = self.shard(key.inode).read();
        let Some(node) = shard.usable(key) else {
            let change = shard.changes.lock().read(key, kind, effective, clock);
            return Ok((*status, change));
        };
        drop(shard);
        node.status_and_change_attribute(Wait::allowed())
    }

    /// None of the nodes can be evicted until the result is dropped.
    pub(crate) fn nodes_where(&self, wanted: impl Fn(&Node) -> bool) -> Vec<Node> {
        self.filter_map(|node| wanted(node).then(|| node.clone()))
    }

    pub(crate) fn filter_map<T>(&self, pick: impl Fn(&Node) -> Option<T>) -> Vec<T> {
        let mut found = Vec::new();
        for shard in &self.shards {
            found.extend(shard.read().nodes.values().filter_map(&pick));
        }
        found
    }

    fn with_position(
        &self,
        key: &InodeKey,
        evict: impl FnOnce(&mut Shard, usize, &mut Evictions) -> bool,
    ) -> Evictions {
        let mut evictions = Evictions::default();
        let mut shard = self.shard(key.inode).write();
        if let Some(position) = shard.nodes.get_index_of(&Key(*key)) {
            evict(&mut shard, position, &mut evictions);
        }
        evictions
    }

    /// Takes a file out, unless it is open, in use or unsynced. Dropping the result closes it.
    pub(crate) fn take_unused(&self, key: &InodeKey) -> Option<Node> {
        let evict = |shard: &mut Shard, position, to: &mut _| shard.evict(position, 0, to);
        self.with_position(key, evict).to_close.pop()
    }

    /// Has a file closed by its disk's own pool, or flushed first. Says whether it has left the cache.
    pub(crate) fn close_if_unused(&self, key: &InodeKey) -> bool {
        let evict = |shard: &mut Shard, position, to: &mut _| shard.evict(position, 0, to);
        let mut evictions = self.with_position(key, evict);
        evictions.to_close.drain(..).for_each(close_later);
        evictions.run();
        self.peek(key).is_none()
    }

    /// Closes a removed file that is not in use, to free its space at once. May wait for the disk.
    pub(crate) fn release(&self, node: Node) {
        let (key, gone) = (node.key(), node.is_gone());
        drop(node);
        if gone {
            drop(self.take_unused(&key));
        }
    }

    pub(crate) fn sweep(&self, is_unmounted: impl Fn(&Node) -> bool) {
        for shard in &self.shards {
            let mut evictions = Evictions::default();
            let mut shard = shard.write();
            for position in (0..shard.nodes.len()).rev() {
                shard.evict(position, IDLE_SWEEPS, &mut evictions);
            }
            drop(shard);
            // The last close on a lazily unmounted disk writes out all its data.
            let unmounted = evictions.to_close.extract_if(.., |it| is_unmounted(it));
            unmounted.for_each(close_later);
            evictions.run();
        }
    }
}

/// Takes over the change attribute of a node that leaves the cache, before the file can get another.
fn remember_change(memory: &Mutex<ChangeMemory>, node: &Node) {
    if node.fs().properties().ctime != CtimeKind::Fine {
        let state = node.retire_change_attribute();
        memory.lock().store(node.key(), state);
    }
}
