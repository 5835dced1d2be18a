//! Letting go of the files beneath a path, so that its disk can be unmounted or a snapshot taken.
//! Nothing here waits for a disk: each file system's own pools flush and close its files.

use super::*;
use crate::export_table::Release;
use crate::fs::{FileLocation, PathScope};
use crate::resolve::OpenSubtree;
use crate::threads::{BlockingPool, without_waiting};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// A release in progress. Nothing in its scope is delegated until a while after it is dropped.
pub struct PathRelease<'a> {
    exports: &'a Exports,
    release: Arc<Release>,
    /// The mount points in the scope, by mount.
    points: FxHashMap<u64, PathBuf>,
    /// The pools that close the files of those mounts. They outlast their file systems.
    closers: FxHashMap<u64, Arc<BlockingPool>>,
    /// The mounts that are served as usual while a slow one is waited for.
    reopened: FxHashSet<u64>,
}

/// What one pass could not close.
#[derive(Default)]
#[non_exhaustive]
pub struct Unclosed {
    /// Whether clients have files open or delegated.
    pub has_open_files: bool,
    /// The mount points, or else the released path, where other files are in use or being closed.
    pub busy: BTreeSet<PathBuf>,
}

impl Exports {
    pub fn begin_release(&self, scope: Arc<PathScope>) -> PathRelease<'_> {
        let points = scope.whole_mounts().map(|it| (it.id, it.point.clone()));
        PathRelease {
            exports: self,
            points: points.collect(),
            closers: FxHashMap::default(),
            reopened: FxHashSet::default(),
            release: self.table.releases().begin(scope),
        }
    }

    /// Whether a release keeps a file from being delegated. Ask after making the offer: a release
    /// that begins later withdraws that.
    pub fn is_being_released(&self, node: &Node) -> bool {
        self.table.releases().withholds(node)
    }
}

impl PathRelease<'_> {
    pub fn path(&self) -> &Path {
        self.release.scope.path()
    }

    /// Starts a sync of each file with unsynced writes, and gives its path.
    pub fn flush(&self) -> Vec<(PathBuf, Flush)> {
        let scope = &self.release.scope;
        let is_unsynced = |it: &Node| !it.sync_state().is_idle() && scope.touches(it.mount_id());
        let unsynced = self.exports.cache.nodes_where(is_unsynced);
        let flushes = unsynced.iter().filter_map(|node| {
            let location = FileLocation::of(node);
            scope
                .may_contain(node.mount_id(), location.as_ref())
                .then(|| {
                    let path = location.map_or_else(|| scope.path().into(), |it| it.path);
                    (path, Flush::of_all_data(node))
                })
        });
        let flushes = flushes.collect();
        without_waiting(|| drop(unsynced));
        flushes
    }

    /// Starts closing all that no client's state needs. Call it until nothing is busy. Meanwhile
    /// requests wait for the mounts that have no open file, or they would open them again.
    pub fn close_idle(&mut self, read_state: impl Fn(InodeKey) -> OpenAccess) -> Unclosed {
        let mut unclosed = Unclosed::default();
        without_waiting(|| unclosed = self.close(read_state));
        unclosed
    }

    fn close(&mut self, read_state: impl Fn(InodeKey) -> OpenAccess) -> Unclosed {
        let (exports, scope) = (self.exports, Arc::clone(&self.release.scope));
        let (mut in_use, mut idle) = (FxHashSet::default(), Vec::new());
        for node in self
            .nodes()
            .into_iter()
            .filter_map(|it| exports.cache.peek(&it))
        {
            self.note_closers(node.mount_id(), node.fs().pools().closers());
            match node.open_state().refresh(|| read_state(node.key())) {
                OpenAccess::None => idle.push((node.key(), node.mount_id())),
                _ => drop(in_use.insert(node.mount_id())),
            }
        }
        let has_open_files = !in_use.is_empty();
        in_use.extend(self.reopened.iter().copied());
        idle.retain(|(_, mount)| !self.reopened.contains(mount));
        let unused = self.points.keys().filter(|it| !in_use.contains(it));
        let unused = FxHashSet::from_iter(unused.copied());
        self.release.keep_closed(unused.clone());

        let is_released = |it: &OpenSubtree| {
            !in_use.contains(&it.mount_id)
                && (unused.contains(&it.mount_id) || it.path().is_ok_and(|it| scope.contains(&it)))
        };
        exports.subtree_lru.close_subtrees_where(is_released);
        idle.retain(|(key, _)| !exports.cache.close_if_unused(key));
        let mut busy = FxHashSet::from_iter(idle.into_iter().map(|(_, mount)| mount));

        // A file system keeps a directory open for as long as it has a file on any mount.
        let mut filesystems = FxHashSet::default();
        for fs in exports.filesystems.live() {
            if unused.contains(&fs.directory_mount()) {
                self.note_closers(fs.directory_mount(), fs.pools().closers());
                busy.insert(fs.directory_mount());
                filesystems.insert(fs.fs_ids().key);
                // This may be the last reference, and closing the directory may wait.
                fs.pools().closers().submit(Box::new(move || drop(fs)));
            }
        }
        let keeps_one = |it: &Node| {
            filesystems
                .contains(&it.fs().fs_ids().key)
                .then(|| it.key())
        };
        for key in exports.cache.filter_map(keeps_one) {
            exports.cache.close_if_unused(&key);
        }
        let is_closing = |pool: &BlockingPool| pool.has_queued_jobs() || pool.threads() != 0;
        busy.extend(
            self.closers
                .iter()
                .filter(|it| is_closing(it.1))
                .map(|it| *it.0),
        );

        let path_of = |mount| self.points.get(mount).map_or(scope.path(), |it| it).into();
        Unclosed {
            has_open_files,
            busy: busy.difference(&in_use).map(path_of).collect(),
        }
    }

    /// The cached files in the scope. A list of nodes would keep them from being closed.
    fn nodes(&self) -> Vec<InodeKey> {
        let (cache, scope) = (&self.exports.cache, &self.release.scope);
        let mut keys = cache.filter_map(|it| scope.touches(it.mount_id()).then(|| it.key()));
        let is_inside = |node: Node| {
            self.points.contains_key(&node.mount_id())
                || FileLocation::of(&node).is_some_and(|it| scope.contains(&it.path))
        };
        keys.retain(|key| cache.peek(key).is_some_and(is_inside));
        keys
    }

    fn note_closers(&mut self, mount: u64, closers: Arc<BlockingPool>) {
        if self.points.contains_key(&mount) {
            self.closers.insert(mount, closers);
        }
    }

    /// The files that this process still has open on the exported mounts in the scope, such as its
    /// log or its state directory. The kernel is asked, so none is missed.
    pub fn other_descriptors(&self) -> BTreeSet<PathBuf> {
        let (table, scope) = (self.exports.table.snapshot(), &self.release.scope);
        let exports = || table.exports().iter().map(|it| &it.spec.path);
        let inner = (self.points.iter())
            .filter(|(_, point)| point.ancestors().any(|it| table.export_at(it).is_some()));
        let mut mounts = FxHashSet::from_iter(inner.map(|(&mount, _)| mount));
        mounts.extend(exports().filter_map(|it| scope.mount_at(it)));
        // Nobody unmounts the root.
        mounts.retain(|it| self.points.get(it).is_some_and(|it| it.parent().is_some()));
        if mounts.is_empty() {
            return BTreeSet::new();
        }
        let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
        let paths = descriptors.filter_map(|it| it.ok()?.path().read_link().ok());
        (paths.filter(|path| scope.mount_at(path).is_some_and(|it| mounts.contains(&it)))).collect()
    }

    /// Has [`close_idle`](Self::close_idle) leave alone the mounts that are not `busy`, so that their
    /// requests go on.
    pub fn reopen_except(&mut self, busy: &BTreeSet<PathBuf>) {
        let others = self.points.iter().filter(|(_, it)| !busy.contains(*it));
        self.reopened = others.map(|(&mount, _)| mount).collect();
    }

    /// Undoes [`reopen_except`](Self::reopen_except).
    pub fn include_reopened(&mut self) {
        self.reopened.clear();
    }

    /// Lets requests go on at once, since no `umount` can follow.
    pub fn reopen(&self) {
        self.release.keep_closed(FxHashSet::default());
    }
}

impl Drop for PathRelease<'_> {
    fn drop(&mut self) {
        self.release.end();
    }
}
