//! Each file's parent and name, as last seen. These are only hints for `resolve`.
//!
//! Recent hints are in memory, in shards with a lock each. The thread `nfs4d-names` writes them to
//! the state directory (`store.rs`).

mod store;

pub(crate) use store::{HintKey, ParentAndName};

use crate::handle::{InodeKey, SubtreeId};
use crate::name::Name;
use crate::threads::{BackgroundTasks, Importance};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use store::NameStore;

const SHARDS: usize = 64;
/// About 50 MiB in all. As many again can wait to be written.
const HINTS_PER_SHARD: usize = 8192;
const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a file or subtree that was not found is not searched for again.
pub(crate) const MISSING_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
enum Hint {
    /// For a subtree, the name is its whole path.
    Entry(ParentAndName),
    /// Its last name was removed through the server.
    Removed { generation: u64, since: Instant },
}

impl Hint {
    fn into_entry(self) -> Option<ParentAndName> {
        match self {
            Self::Entry(entry) => Some(entry),
            Self::Removed { .. } => None,
        }
    }
}

enum Unwritten {
    Set(Option<ParentAndName>),
    /// Deletes the stored hint if it is still this one.
    Forget(ParentAndName),
}

#[derive(Default)]
struct Shard {
    hints: indexmap::IndexMap<HintKey, Hint, FxBuildHasher>,
    unwritten: Vec<(HintKey, Unwritten)>,
}

impl Shard {
    /// A hint that is dropped costs a search at worst.
    fn queue_write(&mut self, key: HintKey, entry: Option<ParentAndName>) {
        if self.unwritten.len() < HINTS_PER_SHARD {
            self.unwritten.push((key, Unwritten::Set(entry)));
        }
    }

    fn put(&mut self, key: HintKey, hint: Hint) {
        self.queue_write(key, hint.clone().into_entry());
        if self.hints.insert(key, hint).is_none() && self.hints.len() > HINTS_PER_SHARD {
            let evicted = key.number() as usize / SHARDS % HINTS_PER_SHARD;
            self.hints.swap_remove_index(evicted);
        }
    }
}

pub(crate) struct Hints {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    store: NameStore,
    /// By file system, how many files have been stored since pruning last checked old ones for them.
    new: Mutex<FxHashMap<u64, usize>>,
}

pub(crate) struct NameIndex {
    hints: Arc<Hints>,
    writer: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl NameIndex {
    pub(crate) fn start(state_dir: &Path, background: BackgroundTasks) -> std::io::Result<Self> {
        let hints = Arc::new(Hints {
            shards: (0..SHARDS).map(|_| CachePadded::default()).collect(),
            store: NameStore::new(state_dir),
            new: Mutex::default(),
        });
        let ((stop, stopped), written) = (mpsc::channel(), Arc::clone(&hints));
        let writer = thread::Builder::new()
            .name("nfs4d-names".into())
            .spawn(move || {
                let task = background.add("names", Importance::Auxiliary);
                while stopped.recv_timeout(WRITE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    task.restartable_step(|| written.write());
                }
                written.write();
            })?;
        let writer = Mutex::new(Some((stop, writer)));
        Ok(Self { hints, writer })
    }

    pub(crate) fn note_entry(&self, file_system: u64, parent: u64, name: Name<'_>, inode: u64) {
        let key = HintKey::File(file_system, inode);
        let (mut shard, name) = (self.hints.shard(key).lock(), name.as_bytes());
        // Most lookups find what is known, and then allocate nothing.
        let is_known = matches!(
            shard.hints.get(&key),
            Some(Hint::Entry(it)) if it.parent == parent && *it.name == *name
        );
        if !is_known {
            let name = name.into();
            shard.put(key, Hint::Entry(ParentAndName { parent, name }));
        }
    }

    /// Like [`Self::note_entry`], for a hint that is not needed before it has been written.
    pub(crate) fn store_entry(&self, file_system: u64, parent: u64, name: Name<'_>, inode: u64) {
        let (key, name) = (HintKey::File(file_system, inode), name.as_bytes().into());
        let mut shard = self.hints.shard(key).lock();
        shard.hints.swap_remove(&key);
        shard.queue_write(key, Some(ParentAndName { parent, name }));
    }

    pub(crate) fn note_removed(&self, file: InodeKey) {
        let (generation, since) = (file.generation, Instant::now());
        let key = HintKey::File(file.file_system, file.inode);
        self.hints.put(key, Hint::Removed { generation, since });
    }

    pub(crate) fn note_subtree(&self, id: SubtreeId, path: &Path) {
        let name = path.as_os_str().as_bytes().into();
        self.hints.put_entry(HintKey::Subtree(id), 0, name);
    }

    pub(crate) fn subtree_path(&self, id: SubtreeId) -> Option<PathBuf> {
        Some(std::ffi::OsStr::from_bytes(&self.hints.entry(HintKey::Subtree(id))?.name).into())
    }

    pub(crate) fn was_just_removed(&self, key: InodeKey) -> bool {
        matches!(
            self.hints.recent(HintKey::File(key.file_system, key.inode)),
            Some(Hint::Removed { generation, since })
                if generation == key.generation && since.elapsed() < MISSING_FOR
        )
    }

    /// The names that led from the inode `root` down to a file.
    pub(crate) fn path_from(&self, root: u64, file: InodeKey) -> Option<Vec<Arc<[u8]>>> {
        let (mut names, mut inode) = (Vec::new(), file.inode);
        // Hints that have gone out of date can form a loop.
        let mut passed = FxHashSet::default();
        while inode != root {
            let entry = self.hints.entry(HintKey::File(file.file_system, inode));
            let entry = entry.filter(|_| passed.insert(inode))?;
            names.push(entry.name);
            inode = entry.parent;
        }
        names.reverse();
        Some(names)
    }

    /// Keeps the hints below a subtree's root from being pruned while the subtree is closed.
    pub(crate) fn note_root(&self, root: InodeKey) {
        let key = HintKey::Root(root.file_system, root.inode);
        self.hints.put_entry(key, 0, Arc::default());
    }

    /// For pruning, which runs on another thread.
    pub(crate) fn hints(&self) -> Arc<Hints> {
        Arc::clone(&self.hints)
    }

    /// Writes the last hints, for a process that ends without dropping the index.
    pub(crate) fn finish(&self) {
        self.stop_writer();
        self.hints.store.finish();
    }

    fn stop_writer(&self) {
        if let Some((stop, writer)) = self.writer.lock().take() {
            drop(stop);
            let _ = writer.join();
        }
    }
}

impl Drop for NameIndex {
    fn drop(&mut self) {
        self.stop_writer();
    }
}

impl Hints {
    fn shard(&self, key: HintKey) -> &Mutex<Shard> {
        &self.shards[key.number() as usize % SHARDS]
    }

    fn put(&self, key: HintKey, hint: Hint) {
        let mut shard = self.shard(key).lock();
        if shard.hints.get(&key) != Some(&hint) {
            shard.put(key, hint);
        }
    }

    fn put_entry(&self, key: HintKey, parent: u64, name: Arc<[u8]>) {
        self.put(key, Hint::Entry(ParentAndName { parent, name }));
    }

    /// Drops a stored hint, unless another has replaced it.
    pub(crate) fn forget(&self, key: HintKey, outdated: &ParentAndName) {
        let mut shard = self.shard(key).lock();
        let is_outdated = |hint: &Hint| matches!(hint, Hint::Entry(it) if it == outdated);
        if shard.unwritten.len() < HINTS_PER_SHARD && shard.hints.get(&key).is_none_or(is_outdated)
        {
            shard.hints.swap_remove(&key);
            shard
                .unwritten
                .push((key, Unwritten::Forget(outdated.clone())));
        }
    }

    /// Takes a number within `batch` off the count of new files.
    pub(crate) fn take_new(&self, file_system: u64, batch: Range<usize>) -> Option<usize> {
        let mut new = self.new.lock();
        let count = new.get_mut(&file_system).filter(|it| **it >= batch.start)?;
        let taken = batch.end.min(*count);
        *count -= taken;
        Some(taken)
    }

    /// Up to `count` stored files. Each call goes on where the last one stopped, and wraps around.
    pub(crate) fn next_stored(&self, file_system: u64, count: usize) -> Vec<(u64, ParentAndName)> {
        let cursor = HintKey::Cursor(file_system);
        let start = self.entry(cursor).map_or(0, |it| it.parent);
        let mut files = self.store.files(file_system, start, count);
        let wrapped = self.store.files(file_system, 0, count - files.len());
        files.extend(wrapped.into_iter().filter(|(inode, _)| *inode < start));
        if let Some((last, _)) = files.last() {
            self.put_entry(cursor, last.wrapping_add(1), Arc::default());
        }
        files
    }

    fn recent(&self, key: HintKey) -> Option<Hint> {
        self.shard(key).lock().hints.get(&key).cloned()
    }

    pub(crate) fn entry(&self, key: HintKey) -> Option<ParentAndName> {
        let recent = self.recent(key);
        recent.map_or_else(|| self.store.get(key), Hint::into_entry)
    }

    fn write(&self) {
        // Only the last change of each counts, so a short-lived file is never stored.
        let mut latest = indexmap::IndexMap::<_, _, FxBuildHasher>::default();
        let take = |shard: &CachePadded<Mutex<Shard>>| std::mem::take(&mut shard.lock().unwritten);
        for (key, change) in self.shards.iter().flat_map(take) {
            let entry = match change {
                Unwritten::Set(entry) => entry,
                Unwritten::Forget(outdated) => (latest.get(&key).cloned())
                    .unwrap_or_else(|| self.store.get(key))
                    .filter(|it| *it != outdated),
            };
            latest.insert(key, entry);
        }
        let changes = Vec::from_iter(latest);
        if !changes.is_empty() {
            let count = |file_system| *self.new.lock().entry(file_system).or_default() += 1;
            self.store.apply(&changes, count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_spares_the_hint_of_a_new_file_with_the_same_inode_number() {
        let home = tempfile::tempdir().unwrap();
        let index = NameIndex::start(home.path(), BackgroundTasks::default()).unwrap();
        index.stop_writer();
        let store =
            |name: &str, inode| index.store_entry(1, 2, Name::new(name.as_bytes()).unwrap(), inode);
        let (hints, inodes) = (index.hints(), [10, 11, 12]);
        let stored = |inode| hints.entry(HintKey::File(1, inode));
        inodes.into_iter().for_each(|it| store("old", it));
        hints.write();
        let outdated = stored(10).unwrap();

        store("written", 10);
        hints.write();
        store("unwritten", 11);
        for inode in inodes {
            hints.forget(HintKey::File(1, inode), &outdated);
        }
        hints.write();
        let names = inodes.map(|inode| stored(inode).map(|it| it.name.to_vec()));
        assert_eq!(
            names,
            [Some("written".into()), Some("unwritten".into()), None]
        );
    }
}
