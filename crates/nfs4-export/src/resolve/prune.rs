//! Dropping the hints and records of files that local programs have removed.
//!
//! For each new hint two old ones are checked, in turn, so at most about half lead nowhere.

use super::{Dentry, ENTRY_FLAGS, OpenSubtree, Resolver, STAY_INSIDE, Subtree, sys};
use crate::name_index::{HintKey, Hints, ParentAndName};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{self, AtFlags, StatxFlags};
use rustix::io::Errno;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

const CHECKS_PER_NEW_HINT: usize = 2;
/// How many new hints one pruning job accounts for.
const BATCH: std::ops::Range<usize> = 256..1 << 16;

/// The open subtrees of one file system, by the numbers of their roots.
type Roots = FxHashMap<u64, Arc<OpenSubtree>>;

impl Resolver {
    /// Call it about once a second. It waits for no exported disk.
    pub(crate) fn prune_names(&self, open: &[Arc<OpenSubtree>]) {
        self.scans.trim();
        let mut file_systems = FxHashMap::<u64, Roots>::default();
        for subtree in open.iter().filter(|it| it.fs.is_indexed()) {
            self.note_root(subtree);
            let root = subtree.root.key();
            let roots = file_systems.entry(root.file_system).or_default();
            roots.insert(root.inode, Arc::clone(subtree));
        }
        for (file_system, roots) in file_systems {
            let hints = self.names.hints();
            if let Some(fs) = roots.values().next().map(|it| Arc::clone(&it.fs))
                && !fs.pools().pruner().has_queued_jobs()
                && let Some(count) = hints.take_new(file_system, BATCH)
            {
                let count = count * CHECKS_PER_NEW_HINT;
                let work = move || prune(&hints, file_system, &roots, count);
                fs.pools().pruner().submit(Box::new(work));
            }
        }
    }

    /// Keeps the hints below a subtree from being dropped while it is closed.
    pub(crate) fn note_root(&self, subtree: &Subtree) {
        if subtree.fs.is_indexed() {
            self.names.note_root(subtree.root.key());
        }
    }
}

fn prune(hints: &Hints, file_system: u64, roots: &Roots, count: usize) {
    let Some(fs) = roots.values().next().map(|it| &it.fs) else {
        return;
    };
    let mut batch = hints.next_stored(file_system, count);
    batch.sort_unstable_by_key(|(_, entry)| entry.parent);
    for siblings in batch.chunk_by(|(_, one), (_, other)| one.parent == other.parent) {
        if roots.values().any(|it| it.is_released()) {
            return;
        }
        let directory = match find_directory(hints, file_system, roots, siblings[0].1.parent) {
            Directory::Open(directory) => Some(directory),
            Directory::Forgotten => None,
            Directory::OutOfReach => continue,
        };
        for &(number, ref entry) in siblings {
            let (registry, dentry) = (fs.registry(), Dentry::hash_of(entry.parent, &entry.name));
            let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
            let wanted = StatxFlags::TYPE | StatxFlags::INO;
            let status = |directory| fs::statx(directory, &*entry.name, flags, wanted);
            let is_outdated = match (directory.as_ref().map(status), registry) {
                (None, _) => true,
                (Some(Err(errno)), _) => errno == Errno::NOENT,
                (Some(Ok(_)), Some(registry)) => registry.has_other_at(dentry, number),
                (Some(Ok(it)), None) => it.stx_ino != number && !sys::is_mount_root(&it),
            };
            if is_outdated && registry.is_none_or(|it| it.note_missing(dentry, number)) {
                hints.forget(HintKey::File(file_system, number), entry);
            }
        }
    }
}

enum Directory {
    Open(OwnedFd),
    /// No hints lead there from any root.
    Forgotten,
    /// Its subtree is closed, or the hint of a directory on the way has yet to be checked.
    OutOfReach,
}

fn find_directory(hints: &Hints, file_system: u64, roots: &Roots, number: u64) -> Directory {
    let (mut names, mut passed, mut above) = (Vec::new(), FxHashSet::default(), number);
    let subtree = loop {
        if let Some(subtree) = roots.get(&above) {
            break subtree;
        }
        let is_loop = !passed.insert(above);
        let entry = hints.entry(HintKey::File(file_system, above));
        let Some(ParentAndName { parent, name }) = entry.filter(|_| !is_loop) else {
            let is_root = |&it: &u64| hints.entry(HintKey::Root(file_system, it)).is_some();
            return match passed.iter().any(is_root) {
                true => Directory::OutOfReach,
                false => Directory::Forgotten,
            };
        };
        names.push(name);
        above = parent;
    };
    let open = || {
        let mut reached = subtree.directory.try_clone().ok()?;
        for name in names.iter().rev() {
            reached = sys::open_at(&reached, &**name, ENTRY_FLAGS, STAY_INSIDE).ok()?;
        }
        let is_same = subtree.fs.registry().is_some()
            || sys::status_of(reached.as_fd()).ok()?.stx_ino == number;
        is_same.then_some(reached)
    };
    open().map_or(Directory::OutOfReach, Directory::Open)
}
