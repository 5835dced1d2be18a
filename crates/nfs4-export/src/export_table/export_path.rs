//! A path in the exports table, and what it led to when it was last examined.

use super::open_subtrees::OpenSubtrees;
use crate::error::{Error, Result};
use crate::fs::InodeLocation;
use crate::handle::{Handle, SubtreeId};
use crate::name_index::MISSING_FOR;
use crate::policy::{ExportSpec, Options};
use crate::resolve::OpenSubtree;
use crate::sys::DeviceNumber;
use crate::threads::Wait;
use parking_lot::{Mutex, MutexGuard};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long after an examination began other requests still wait for it. Its disk may hang.
const EXAMINATION_TIMEOUT: Duration = Duration::from_secs(1);

/// One line of the exports table. It lasts until a reload changes the table.
pub(crate) struct ExportPath {
    /// The line as it is written, with its path made absolute.
    pub(crate) spec: ExportSpec,
    pub(crate) shuts_out_root: Option<Options>,
    target: Mutex<PathTarget>,
    examining: Mutex<()>,
    /// When the running examination began.
    began: Mutex<Option<Instant>>,
    /// Held by `follow_paths` while it checks this path, so that later calls skip the path if it hangs.
    following: Mutex<()>,
}

#[derive(Clone)]
pub(crate) enum PathTarget {
    Root(Arc<ExportRoot>),
    Nothing(Arc<Unserved>),
}

/// An export's root directory. It holds no descriptor but those of its open subtrees.
pub(crate) struct ExportRoot {
    pub(crate) handle: Handle,
    /// Without symlinks.
    pub(crate) path: PathBuf,
    pub(super) mount_point: PathBuf,
    /// The location of the directory itself, and then of each directory above it.
    pub(super) locations: Vec<InodeLocation>,
    /// The inode number that it has in the directory above.
    pub(crate) mounted_on: u64,
    pub(super) opens_by_handle: bool,
    /// Whether it is a referral with local files to hide.
    pub(super) hides_files: bool,
    pub(crate) subtrees: Arc<OpenSubtrees>,
    /// When each subtree was searched for in vain, and in which generation of the mount table.
    pub(super) missing: Mutex<rustc_hash::FxHashMap<SubtreeId, (Instant, u64)>>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Unserved {
    /// Where clients would look for the export.
    pub(crate) path: PathBuf,
    pub(crate) reason: String,
    /// Whether its disk is expected back. Clients then wait.
    pub(crate) expects_disk: bool,
    /// Whether the path does not exist. A disk that was never seen could supply it.
    pub(super) is_missing: bool,
    /// Whether it has been served since the last reload.
    pub(crate) was_served: bool,
}

impl ExportPath {
    pub(super) fn new(
        spec: ExportSpec,
        target: PathTarget,
        shuts_out_root: Option<Options>,
    ) -> Self {
        Self {
            spec,
            target: Mutex::new(target),
            examining: Mutex::new(()),
            began: Mutex::new(None),
            following: Mutex::new(()),
            shuts_out_root,
        }
    }

    pub(crate) fn target(&self) -> PathTarget {
        self.target.lock().clone()
    }

    /// The sole right to examine the path, so that an older finding cannot replace a newer one.
    pub(super) fn begin_examination(&self) -> Option<Examination<'_>> {
        // Once an examination hangs, further requests do not wait: their workers serve other exports
        // too.
        let began = self.began.lock().unwrap_or_else(Instant::now);
        let _lock = self.examining.try_lock_until(began + EXAMINATION_TIMEOUT)?;
        *self.began.lock() = Some(Instant::now());
        Some(Examination { path: self, _lock })
    }

    /// The right to check the path in the background, unless an earlier check still runs.
    pub(super) fn try_follow(&self) -> Option<impl Sized + '_> {
        self.following.try_lock()
    }
}

pub(super) struct Examination<'a> {
    path: &'a ExportPath,
    _lock: MutexGuard<'a, ()>,
}

impl Drop for Examination<'_> {
    fn drop(&mut self) {
        *self.path.began.lock() = None;
    }
}

impl Examination<'_> {
    pub(super) fn record(&self, found: PathTarget) {
        let old = std::mem::replace(&mut *self.path.target.lock(), found);
        drop(old);
    }
}

impl PathTarget {
    pub(crate) fn root(&self) -> Option<&Arc<ExportRoot>> {
        match self {
            Self::Root(root) => Some(root),
            Self::Nothing(_) => None,
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Root(one), Self::Root(other)) => Arc::ptr_eq(one, other),
            (Self::Nothing(one), Self::Nothing(other)) => one == other,
            _ => false,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Root(root) => &root.path,
            Self::Nothing(unserved) => &unserved.path,
        }
    }
}

impl ExportRoot {
    pub(crate) fn export_id(&self) -> u64 {
        self.handle.export_id()
    }

    pub(super) fn file_system(&self) -> u64 {
        self.handle.subtree_id().file_system
    }

    pub(super) fn device(&self) -> DeviceNumber {
        self.locations[0].device
    }

    /// The subtree that starts at the root, if it is open.
    pub(crate) fn top(&self) -> Option<Arc<OpenSubtree>> {
        self.subtrees.get(self.handle.subtree_id())
    }

    /// Runs one `search` at a time, and none for a subtree that was missing a moment ago in this
    /// `generation` of the mount table.
    pub(crate) fn search_for<T>(
        &self,
        id: SubtreeId,
        generation: u64,
        search: impl FnOnce() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut missing = self.missing.try_lock().ok_or(Error::Searching)?;
        missing.retain(|_, (since, its)| since.elapsed() < MISSING_FOR && *its == generation);
        if missing.contains_key(&id) {
            return Ok(None);
        }
        let found = search()?;
        missing.extend(found.is_none().then(|| (id, (Instant::now(), generation))));
        Ok(found)
    }

    /// Whether replacing one root with the other would leave the table the same.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.handle == other.handle && self.handle.key() == other.handle.key())
            && (&self.path, &self.mount_point) == (&other.path, &other.mount_point)
            && (&self.locations, self.mounted_on) == (&other.locations, other.mounted_on)
    }

    pub(super) fn is_still_there(&self) -> bool {
        InodeLocation::at(&self.path, Wait::allowed()) == Some(self.locations[0])
    }
}
