//! Finding the branch that a handle lies in, as it is mounted now.

mod top;
mod walk;

use super::crossing::open_automounting;
use crate::attributes;
use crate::error::{Error, Result};
use crate::export_table::{Export, ExportRoot, OpenSubtree};
use crate::fs::{InodeLocation, Mounts, status_at};
use crate::handle::{Handle, SubtreeId};
use crate::ops::{ENTRY_FLAGS, Exports};
use crate::resolve::{MISSING_FOR, Subtree};
use crate::threads::Wait;
use rustix::fs::{self, FileType, Mode, ResolveFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use top::answers;
use walk::Walk;

/// How many directory entries are read in search of a subvolume that has moved.
const SEARCH_LIMIT: usize = 2_000_000;

/// Where a branch was last seen. The index of names stores the paths with a NUL between them.
pub(crate) struct SubtreeHint {
    path: PathBuf,
    /// Those on the way from the export's root, outermost first.
    mount_points: Vec<PathBuf>,
}

impl SubtreeHint {
    /// Stands in the index for a file system as a whole. No branch that is noted has this tag.
    pub(crate) fn of_file_system(file_system: u64) -> SubtreeId {
        SubtreeId {
            file_system,
            tag: 0,
        }
    }

    pub(crate) fn new(path: PathBuf, export: &Path) -> Self {
        let is_mount_point = |step: &&Path| {
            status_at(step, Wait::allowed()).is_some_and(|it| attributes::is_mount_root(&it))
        };
        let inside = path.ancestors().take_while(|&step| step != export);
        let mut mount_points: Vec<_> = inside.filter(is_mount_point).map(PathBuf::from).collect();
        mount_points.reverse();
        Self { path, mount_points }
    }

    pub(crate) fn encode(&self) -> PathBuf {
        let paths = std::iter::once(&self.path).chain(&self.mount_points);
        let paths: Vec<_> = paths.map(|path| path.as_os_str().as_bytes()).collect();
        OsStr::from_bytes(&paths.join(&0)).into()
    }

    fn decode(stored: &Path) -> Self {
        let parts = stored.as_os_str().as_bytes().split(|&byte| byte == 0);
        let mut paths = parts.map(|part| PathBuf::from(OsStr::from_bytes(part)));
        Self {
            path: paths.next().unwrap_or_default(),
            mount_points: paths.collect(),
        }
    }

    /// A mount point that has been removed, as a destroyed snapshot's is, awaits no disk.
    fn awaits_disk(&self, mounts: &Mounts) -> bool {
        let vacant = self.mount_points.iter().find(|it| !mounts.has_disk_at(it));
        vacant.is_some_and(|point| status_at(point, Wait::allowed()).is_some())
    }
}

impl Exports {
    /// The mount of a handle's branch, if that is open and was at its path a moment ago.
    pub(crate) fn checked_mount(&self, handle: &Handle) -> Option<u64> {
        let table = self.table.load();
        let root = table.export(handle.export_id())?.root()?;
        let mount = root.subtrees.checked_mount(handle.subtree_id())?;
        (root.export_id() == handle.export_id()).then_some(mount)
    }

    /// The branch that a handle lies in. Fails with `Unavailable` while its disk is.
    pub(crate) fn subtree_of(&self, handle: &Handle, wait: Wait) -> Result<Arc<OpenSubtree>> {
        let (top, id) = (self.top_subtree_of(handle, wait)?, handle.subtree_id());
        if id.is_top() {
            return (id == top.root.subtree_id())
                .then_some(top)
                .ok_or(Error::Stale);
        }
        let table = self.table.load();
        let export = table.export(handle.export_id());
        let (export, root) = export
            .and_then(|it| Some((it, it.root()?)))
            .ok_or(Error::Delay)?;
        let open = root.subtrees.get(id);
        if let Some(subtree) = open.as_ref().filter(|it| is_inside(it, root, wait)) {
            return Ok(Arc::clone(subtree));
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        open.iter().for_each(|it| root.subtrees.remove(it));
        self.find_subtree((export, root, &top), id)
    }

    /// For a file that may be the root of its branch.
    pub(crate) fn mounted_on(&self, handle: &Handle, wait: Wait) -> Result<u64> {
        let subtree = self.subtree_of(handle, wait)?;
        Ok(if subtree.root == *handle {
            subtree.mounted_on
        } else {
            handle.key().inode
        })
    }

    /// Tries where it was last, then the mounts, then the subvolumes.
    fn find_subtree(
        &self,
        around: (&Export, &ExportRoot, &Subtree),
        id: SubtreeId,
    ) -> Result<Arc<OpenSubtree>> {
        let (_, root, _) = around;
        let look = |path: &Path| self.subtree_at(around, path, id);
        let hint = self
            .names
            .subtree_path(id)
            .map(|it| SubtreeHint::decode(&it));
        if let Some(hint) = &hint
            && let Some(subtree) = look(&hint.path)?
        {
            return Ok(subtree);
        }

        let mounts = self.mounts.current(Wait::allowed())?;
        let is_away = hint.as_ref().is_some_and(|hint| hint.awaits_disk(&mounts));
        let not_found = if is_away {
            Error::Unavailable
        } else {
            Error::Stale
        };
        let mut missing = root.missing.try_lock().ok_or(Error::Searching)?;
        missing.retain(|_, (since, generation)| {
            since.elapsed() < MISSING_FOR && *generation == mounts.generation
        });
        if missing.contains_key(&id) {
            return Err(not_found);
        }
        if id.is_beyond_mount_point() {
            // Looking at a trigger would mount it.
            let mounts = self.mounts.read()?;
            for path in mounts.points().filter(|point| mounts.has_disk_at(point)) {
                // Another mount that fails must not keep this one from being found.
                match look(path) {
                    Ok(Some(subtree)) => return Ok(subtree),
                    Err(Error::Delay) => return Err(Error::Delay),
                    _ => {}
                }
            }
        }
        let open = root.subtrees.all();
        for subtree in open.iter().filter(|it| !is_away && it.fs.has_subvolumes()) {
            if let Some(found) = self.search_subvolumes(subtree, look)? {
                return Ok(found);
            }
        }
        missing.insert(id, (Instant::now(), mounts.generation));
        Err(not_found)
    }

    /// Enters what starts at `path`, and gives it if it is the wanted branch.
    fn subtree_at(
        &self,
        around: (&Export, &ExportRoot, &Subtree),
        path: &Path,
        wanted: SubtreeId,
    ) -> Result<Option<Arc<OpenSubtree>>> {
        let (_, root, top) = around;
        let enter = || {
            let relative = path.strip_prefix(&root.path).map_err(|_| Error::NoEnt)?;
            let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
            let entry = match open_automounting(top.directory.as_fd(), relative) {
                Err(Errno::NOTDIR) => {
                    fs::openat2(&top.directory, relative, ENTRY_FLAGS, Mode::empty(), how)
                }
                opened => opened,
            }?;
            let status = attributes::status_of(entry.as_fd())?;
            match subtree_starts_at(top, &status) {
                true => self.enter_subtree(around, entry.as_fd(), &status),
                false => Ok(None),
            }
        };
        match enter() {
            // A shortage of descriptors must not pass for a mount that is gone.
            Err(error @ (Error::Delay | Error::Unavailable | Error::Io)) => Err(error),
            entered => Ok(entered
                .ok()
                .flatten()
                .filter(|it| it.root.subtree_id() == wanted)),
        }
    }

    fn search_subvolumes(
        &self,
        subtree: &Subtree,
        look: impl Fn(&Path) -> Result<Option<Arc<OpenSubtree>>>,
    ) -> Result<Option<Arc<OpenSubtree>>> {
        let (base, mut outcome) = (subtree.path()?, Ok(None));
        Walk::across_subvolumes().advance(subtree, &self.state_dir, SEARCH_LIMIT, |entry| {
            let status = || {
                fs::statx(
                    entry.directory,
                    entry.name.as_bytes(),
                    fs::AtFlags::SYMLINK_NOFOLLOW,
                    attributes::WANTED,
                )
            };
            if entry.file_type == FileType::Directory
                && status().is_ok_and(|it| subtree.fs.may_be_root(&it))
            {
                outcome = look(&base.join(entry.path()));
            }
            if matches!(outcome, Ok(None)) {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        outcome
    }
}

/// A mount point that has lost its disk is an ordinary directory of the file system around it.
fn subtree_starts_at(top: &Subtree, status: &fs::Statx) -> bool {
    const SUBVOLUME_ROOT: u64 = 256;
    attributes::is_mount_root(status)
        || (status.stx_ino == SUBVOLUME_ROOT && attributes::device(status) != top.fs.device)
}

/// Whether a path from the export's root still leads to a branch.
fn is_inside(subtree: &OpenSubtree, root: &ExportRoot, wait: Wait) -> bool {
    if subtree.is_checked() {
        return true;
    }
    let is_there = answers(subtree, wait)
        && subtree.path().is_ok_and(|path| {
            path.starts_with(&root.path)
                && InodeLocation::at(&path, wait) == Some(subtree.location())
        });
    if is_there {
        subtree.note_check();
    }
    is_there
}
