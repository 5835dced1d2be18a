//! The exports in force.
//!
//! `ExportTable` holds an immutable `TableSnapshot`, which requests read without a lock. `Loader`
//! examines the exports' paths and has the next snapshot made. A path is examined under a lock of
//! its own (`export_path.rs`), which is only ever tried for. Snapshots are made under `replacing`.

mod clones;
mod directory_check;
mod examiner;
mod export_path;
mod history;
mod loader;
mod mount_checks;
mod mount_parent;
mod open_subtrees;
mod pseudo_fs;
mod real_path;
mod referrals;
mod releases;
mod snapshot;
mod subtree_lru;

pub(crate) use directory_check::check_directory;
pub(crate) use examiner::{Examiner, has_mount_point};
pub(crate) use export_path::{ExportRoot, PathTarget};
pub(crate) use history::RootHistory;
pub(crate) use loader::Loader;
pub(crate) use mount_checks::{MountChecks, MountTrouble};
pub(crate) use pseudo_fs::PseudoFs;
pub(crate) use releases::{Release, Releases};
pub(crate) use snapshot::{Export, PseudoNode, TableSnapshot, not_found};
pub(crate) use subtree_lru::SubtreeLru;

use crate::error::SetupError;
use arc_swap::ArcSwap;
use export_path::ExportPath;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) struct ExportTable {
    current: ArcSwap<TableSnapshot>,
    /// Held while the next snapshot is made, which waits for no exported disk.
    replacing: Mutex<()>,
    /// Whether a path has been found to lead elsewhere than the snapshot says.
    is_outdated: AtomicBool,
    /// Whether the paths that are served are to be looked at, in case one has gone unnoticed.
    is_review_due: AtomicBool,
    releases: Releases,
    pseudo_fs: PseudoFs,
}

impl ExportTable {
    pub(crate) fn new(pseudo_fs: PseudoFs, history: RootHistory) -> Self {
        Self {
            current: ArcSwap::from_pointee(TableSnapshot::empty(&pseudo_fs, history)),
            replacing: Mutex::new(()),
            is_outdated: AtomicBool::new(false),
            is_review_due: AtomicBool::new(false),
            releases: Releases::default(),
            pseudo_fs,
        }
    }

    pub(crate) fn snapshot(&self) -> arc_swap::Guard<Arc<TableSnapshot>> {
        self.current.load()
    }

    /// A snapshot that can be kept across a wait.
    pub(crate) fn snapshot_arc(&self) -> Arc<TableSnapshot> {
        self.current.load_full()
    }

    pub(crate) fn pseudo_fs(&self) -> &PseudoFs {
        &self.pseudo_fs
    }

    pub(crate) fn releases(&self) -> &Releases {
        &self.releases
    }

    pub(crate) fn request_review(&self) {
        self.is_review_due.store(true, SeqCst);
    }

    pub(crate) fn has_paths_to_follow(&self) -> bool {
        self.is_review_due.load(SeqCst) || self.snapshot().has_polled_paths()
    }

    fn is_outdated(&self) -> bool {
        self.is_outdated.load(SeqCst)
    }

    fn mark_outdated(&self) {
        self.is_outdated.store(true, SeqCst);
    }

    /// Puts new lines in force, unless they change nothing. Gives the clones that are refused.
    fn replace(&self, paths: Vec<Arc<ExportPath>>) -> Vec<SetupError> {
        let _replacing = self.replacing.lock();
        let in_force = self.current.load_full();
        let (mut table, clones) = in_force.successor(paths, &self.pseudo_fs);
        if !table.is_same_as(&in_force) {
            table.name_queries.generation += 1;
            self.current.store(Arc::new(table));
        }
        clones
    }

    /// Makes the table show what the paths were last found to lead to.
    fn refresh(&self) {
        let _replacing = self.replacing.lock();
        if self.is_outdated.swap(false, SeqCst) {
            let old = self.current.load_full();
            let (new, _) = old.successor(old.paths.clone(), &self.pseudo_fs);
            log_changes(&old, &new);
            self.current.store(Arc::new(new));
        }
    }
}

fn log_changes(old: &TableSnapshot, new: &TableSnapshot) {
    let by_line = (old.exports.iter()).map(|it| (&it.source.spec.path, &it.target));
    let old: rustc_hash::FxHashMap<_, _> = by_line.collect();
    for export in &new.exports {
        match (old.get(&export.source.spec.path), &export.target) {
            (Some(PathTarget::Root(old)), PathTarget::Root(new)) if old.handle == new.handle => {}
            (Some(PathTarget::Nothing(old)), PathTarget::Nothing(new)) if old == new => {}
            (_, PathTarget::Root(root)) => {
                tracing::info!("serving what is now at {}", root.path.display());
            }
            (_, PathTarget::Nothing(unserved)) if unserved.expects_disk => {
                tracing::warn!("{}; its clients wait", unserved.reason);
            }
            (_, PathTarget::Nothing(unserved)) => tracing::warn!("{}", unserved.reason),
        }
    }
}
