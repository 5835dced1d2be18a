//! Finding the subtree that a handle lies in, as it is mounted now.
//!
//! An export is a path. Requests check that it still leads to the directory that is open, and have
//! it examined again if not (`top.rs`), so a disk that hangs holds up only its own users.

mod enter;
mod hint;
mod top;
mod walk;

pub(crate) use enter::open_automounting;

use crate::cache::NodeCache;
use crate::error::{Error, Result};
use crate::export_table::{Export, ExportRoot, ExportTable, Loader, SubtreeLru};
use crate::fs::{FilesystemTable, InodeLocation, MountTable};
use crate::handle::{Handle, SubtreeId};
use crate::name_index::NameIndex;
use crate::resolve::{OpenSubtree, Resolver, Subtree};
use crate::state_dir::StateDir;
use crate::sys::{self, ENTRY_FLAGS};
use crate::threads::Wait;
use hint::SubtreeHint;
use rustix::fs::{self, FileType, ResolveFlags};
use rustix::io::Errno;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use top::is_responsive;
use walk::Walk;

/// How many directory entries are read in search of a subvolume that has moved.
const SEARCH_LIMIT: usize = 2_000_000;

/// The export that a subtree lies in.
#[derive(Clone, Copy)]
struct Within<'a> {
    export: &'a Export,
    root: &'a ExportRoot,
    top: &'a Subtree,
}

/// Finds and opens subtrees. It has no lock of its own.
pub(crate) struct SubtreeFinder {
    table: Arc<ExportTable>,
    loader: Arc<Loader>,
    mounts: Arc<MountTable>,
    subtree_lru: Arc<SubtreeLru>,
    filesystems: Arc<FilesystemTable>,
    resolver: Arc<Resolver>,
    names: Arc<NameIndex>,
    cache: Arc<NodeCache>,
    state_dir: Arc<StateDir>,
}

impl SubtreeFinder {
    #[expect(clippy::too_many_arguments, reason = "one for each part")]
    pub(crate) fn new(
        table: Arc<ExportTable>,
        loader: Arc<Loader>,
        mounts: Arc<MountTable>,
        subtree_lru: Arc<SubtreeLru>,
        filesystems: Arc<FilesystemTable>,
        resolver: Arc<Resolver>,
        names: Arc<NameIndex>,
        cache: Arc<NodeCache>,
        state_dir: Arc<StateDir>,
    ) -> Self {
        Self {
            table,
            loader,
            mounts,
            subtree_lru,
            filesystems,
            resolver,
            names,
            cache,
            state_dir,
        }
    }

    /// The mount of a handle's subtree, if that is open and was at its path a moment ago.
    pub(crate) fn checked_mount(&self, handle: &Handle) -> Option<u64> {
        let table = self.table.snapshot();
        let root = table.export(handle.export_id())?.root()?;
        let mount = root.subtrees.checked_mount(handle.subtree_id())?;
        (root.export_id() == handle.export_id()).then_some(mount)
    }

    /// The subtree that a handle lies in. Fails with `Unavailable` while its disk is unmounted.
    pub(crate) fn subtree_of(&self, handle: &Handle, wait: Wait) -> Result<Arc<OpenSubtree>> {
        let (top, id) = (self.top_subtree_of(handle, wait)?, handle.subtree_id());
        if id.is_top() {
            return (id == top.root.subtree_id())
                .then_some(top)
                .ok_or(Error::Stale);
        }
        let table = self.table.snapshot();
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
        self.find_subtree(
            Within {
                export,
                root,
                top: &top,
            },
            id,
        )
    }

    /// The `mounted_on_fileid` of a file that may be the root of its subtree.
    pub(crate) fn mounted_on(&self, handle: &Handle, wait: Wait) -> Result<u64> {
        let subtree = self.subtree_of(handle, wait)?;
        Ok(if subtree.root == *handle {
            subtree.mounted_on
        } else {
            handle.key().inode
        })
    }

    /// Tries the subtree's last path, then the mounts, then the subvolumes.
    fn find_subtree(&self, within: Within<'_>, id: SubtreeId) -> Result<Arc<OpenSubtree>> {
        let root = within.root;
        let look = |path: &Path| self.subtree_at(within, path, id);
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
        let expects_disk = hint.as_ref().is_some_and(|hint| hint.awaits_disk(&mounts));
        let not_found = if expects_disk {
            Error::Unavailable
        } else {
            Error::Stale
        };
        let mut search = root
            .missing
            .try_search(mounts.generation)
            .ok_or(Error::Searching)?;
        if search.is_missing(id) {
            return Err(not_found);
        }
        if id.is_beyond_mount_point() {
            // Automount triggers are skipped, since looking at one would mount it.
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
        for subtree in open
            .iter()
            .filter(|it| !expects_disk && it.fs.has_subvolumes())
        {
            if let Some(found) = self.search_subvolumes(subtree, look)? {
                return Ok(found);
            }
        }
        search.note_missing(id);
        Err(not_found)
    }

    /// Opens the subtree that starts at `path`, and gives it if it is the wanted one.
    fn subtree_at(
        &self,
        within: Within<'_>,
        path: &Path,
        wanted: SubtreeId,
    ) -> Result<Option<Arc<OpenSubtree>>> {
        let Within { root, top, .. } = within;
        let enter = || {
            let relative = path.strip_prefix(&root.path).map_err(|_| Error::NoEnt)?;
            let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
            let entry = match open_automounting(top.directory.as_fd(), relative) {
                Err(Errno::NOTDIR) => sys::open_at(&top.directory, relative, ENTRY_FLAGS, how),
                opened => opened,
            }?;
            let status = sys::status_of(entry.as_fd())?;
            match subtree_starts_at(top, &status) {
                true => self.enter_subtree(within, entry.as_fd(), &status),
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
                    sys::WANTED,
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
    sys::is_mount_root(status)
        || (status.stx_ino == SUBVOLUME_ROOT && sys::device(status) != top.fs.device())
}

/// Whether a path from the export's root still leads to a subtree.
fn is_inside(subtree: &OpenSubtree, root: &ExportRoot, wait: Wait) -> bool {
    if subtree.is_checked() {
        return true;
    }
    let is_there = is_responsive(subtree, wait)
        && subtree.path().is_ok_and(|path| {
            path.starts_with(&root.path)
                && InodeLocation::at(&path, wait) == Some(subtree.location())
        });
    if is_there {
        subtree.note_check();
    }
    is_there
}
