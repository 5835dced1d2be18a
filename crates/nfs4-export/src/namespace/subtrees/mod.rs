//! Finding the subtree that a handle lies in, as it is mounted now.
//!
//! An export is a path. Requests check that it still leads to the directory that is open, and have
//! it examined again if not (`top.rs`), so a disk that hangs holds up only its own users.

mod enter;
mod hint;
mod top;
mod walk;

pub(crate) use enter::{SubtreeOpener, open_automounting};

use crate::error::{Error, Result};
use crate::export_table::{Export, ExportRoot, ExportTable, Loader, TableSnapshot, not_found};
use crate::fs::{FilesystemTable, InodeLocation, MountTable, Node};
use crate::handle::{FsIds, Handle, SubtreeId};
use crate::resolve::{OpenSubtree, Subtree};
use crate::state_dir::StateDir;
use crate::threads::Wait;
use rustix::fs::Statx;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use top::is_responsive;

/// The export that a subtree lies in.
#[derive(Clone, Copy)]
struct Within<'a> {
    export: &'a Export,
    root: &'a ExportRoot,
    top: &'a Subtree,
}

impl<'a> Within<'a> {
    /// Fails with `Delay` if the export has gone since `top` was found.
    fn new(table: &'a TableSnapshot, top: &'a Subtree) -> Result<Self> {
        let export = table.export(top.root.export_id()).ok_or(Error::Delay)?;
        let root = export.root().ok_or(Error::Delay)?;
        Ok(Self { export, root, top })
    }
}

/// Finds subtrees, and has them opened. It has no lock of its own.
#[derive(derive_more::Constructor)]
pub(crate) struct SubtreeFinder {
    table: Arc<ExportTable>,
    loader: Arc<Loader>,
    mounts: Arc<MountTable>,
    filesystems: Arc<FilesystemTable>,
    state_dir: Arc<StateDir>,
    opener: SubtreeOpener,
}

impl SubtreeFinder {
    pub(super) fn fs_ids_of(&self, handle: &Handle) -> Result<FsIds> {
        self.table.snapshot().fs_ids_of(handle, &self.filesystems)
    }

    /// The mount of a handle's subtree, if that is open and was at its path a moment ago.
    pub(super) fn checked_mount(&self, handle: &Handle) -> Option<u64> {
        let table = self.table.snapshot();
        let root = table.export(handle.export_id())?.root()?;
        let mount = root.subtrees.checked_mount(handle.subtree_id())?;
        (root.export_id() == handle.export_id()).then_some(mount)
    }

    /// The subtree that a handle lies in. Fails with `Unavailable` while its disk is unmounted.
    pub(crate) fn subtree_of(&self, handle: &Handle, wait: Wait) -> Result<Arc<OpenSubtree>> {
        let (top, id) = (self.top_subtree_of(handle, wait)?, handle.subtree_id());
        if id.is_top() {
            let is_same = id == top.root.subtree_id();
            return is_same.then_some(top).ok_or(Error::Stale);
        }
        let table = self.table.snapshot();
        let within = Within::new(&table, &top)?;
        let open = within.root.subtrees.get(id);
        if let Some(subtree) = open.as_ref().filter(|it| is_inside(it, within.root, wait)) {
            return Ok(Arc::clone(subtree));
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        open.iter().for_each(|it| within.root.subtrees.remove(it));
        self.find_subtree(within, id)
    }

    /// The root of the mount or subvolume that starts at `entry`, if it is fit to be served.
    pub(crate) fn cross(
        &self,
        parent: &Node,
        entry: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<Option<Node>> {
        let top = self.top_subtree_of(parent.handle(), Wait::allowed())?;
        let table = self.table.snapshot_arc();
        let within = Within::new(&table, &top)?;
        if let Ok(path) = top.path_of(entry) {
            self.require_unreleased(&path)?;
        }
        let subtree = self.opener.enter(within, entry, status)?;
        Ok(subtree.map(|subtree| subtree.root_node.clone()))
    }

    /// The `mounted_on_fileid` of a file that may be the root of its subtree.
    pub(crate) fn mounted_on(&self, handle: &Handle, wait: Wait) -> Result<u64> {
        let subtree = self.subtree_of(handle, wait)?;
        Ok(match subtree.root == *handle {
            true => subtree.mounted_on,
            false => handle.key().inode,
        })
    }

    /// Has a request wait a moment while its mount is kept closed for an `umount`.
    fn require_unreleased(&self, path: &Path) -> Result<()> {
        match self.table.releases().keeps_closed(path) {
            true => Err(Error::Searching),
            false => Ok(()),
        }
    }

    /// Tries the subtree's last path, then the mounts, then the subvolumes.
    fn find_subtree(&self, within: Within<'_>, id: SubtreeId) -> Result<Arc<OpenSubtree>> {
        let look = |path: &Path| match self.opener.enter_path(within, path) {
            Ok(entered) => Ok(entered.filter(|it| it.root.subtree_id() == id)),
            // A shortage of descriptors must not pass for a mount that is gone.
            Err(error @ (Error::Delay | Error::Unavailable | Error::Io)) => Err(error),
            Err(_) => Ok(None),
        };
        let hint = self.opener.last_seen(id);
        if let Some(hint) = &hint {
            self.require_unreleased(&hint.path)?;
        }
        if let Some(hint) = &hint
            && let Some(subtree) = look(&hint.path)?
        {
            return Ok(subtree);
        }

        let mounts = self.mounts.current(Wait::allowed())?;
        let expects_disk = hint.is_some_and(|hint| hint.awaits_disk(&mounts));
        let found = within.root.search_for(id, mounts.generation, || {
            if id.is_beyond_mount_point() {
                // Automount triggers are skipped, since looking at one would mount it.
                let mounts = self.mounts.read()?;
                for path in mounts.points().filter(|point| mounts.has_disk_at(point)) {
                    // Another mount that fails must not keep this one from being found.
                    if let outcome @ (Ok(Some(_)) | Err(Error::Delay)) = look(path) {
                        return outcome;
                    }
                }
            }
            for subtree in &within.root.subtrees.all() {
                if (!expects_disk && subtree.fs.has_subvolumes())
                    && let Some(found) = walk::search_subvolumes(subtree, &self.state_dir, look)?
                {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        });
        found?.ok_or(not_found(expects_disk))
    }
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
