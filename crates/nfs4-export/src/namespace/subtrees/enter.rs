//! Opening a mount or subvolume inside an export.

use super::hint::SubtreeHint;
use super::{Error, FilesystemTable, InodeLocation, Result, StateDir, Wait, Within};
use crate::cache::NodeCache;
use crate::export_table::SubtreeLru;
use crate::handle::{HandleOrigin, SubtreeId};
use crate::name_index::NameIndex;
use crate::resolve::{OpenSubtree, Resolver, Subtree};
use crate::sys::{self, DIRECTORY_FLAGS, ENTRY_FLAGS, FileType, NO_ESCAPE, holds_ordinary_files};
use rustix::fs::{self, Mode, OFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

/// The inode number of the root of each btrfs subvolume.
const SUBVOLUME_ROOT: u64 = 256;

/// Opens the subtrees below the top of an export, and notes where it found them.
#[derive(derive_more::Constructor)]
pub(crate) struct SubtreeOpener {
    subtree_lru: Arc<SubtreeLru>,
    filesystems: Arc<FilesystemTable>,
    resolver: Arc<Resolver>,
    names: Arc<NameIndex>,
    cache: Arc<NodeCache>,
    state_dir: Arc<StateDir>,
}

impl SubtreeOpener {
    pub(super) fn last_seen(&self, id: SubtreeId) -> Option<SubtreeHint> {
        Some(SubtreeHint::decode(&self.names.subtree_path(id)?))
    }

    /// Opens the subtree that starts at `path`, if one does.
    pub(super) fn enter_path(
        &self,
        within: Within<'_>,
        path: &Path,
    ) -> Result<Option<Arc<OpenSubtree>>> {
        let Within { root, top, .. } = within;
        let relative = path.strip_prefix(&root.path).map_err(|_| Error::NoEnt)?;
        let entry = match open_automounting(top.directory.as_fd(), relative) {
            Err(Errno::NOTDIR) => sys::open_at(&top.directory, relative, ENTRY_FLAGS, NO_ESCAPE),
            opened => opened,
        }?;
        let status = sys::status_of(entry.as_fd())?;
        let is_subvolume =
            status.stx_ino == SUBVOLUME_ROOT && sys::device(&status) != top.fs.device();
        // A mount point that has lost its disk is an ordinary directory of the file system around it.
        match sys::is_mount_root(&status) || is_subvolume {
            true => self.enter(within, entry.as_fd(), &status),
            false => Ok(None),
        }
    }

    /// Opens the subtree that starts at `entry`, if it is fit to be served.
    pub(super) fn enter(
        &self,
        Within { export, root, top }: Within<'_>,
        entry: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<Option<Arc<OpenSubtree>>> {
        if let Some(known) = root.subtrees.at(InodeLocation::of(status)) {
            known.note_check();
            return Ok(Some(known));
        }
        let is_directory = sys::file_type(status) == FileType::Directory;
        if self.state_dir.is(status)
            || !(is_directory || sys::file_type(status) == FileType::Regular)
            || !holds_ordinary_files(entry)
        {
            return Ok(None);
        }

        let path = top.path_of(entry)?;
        let readable = match is_directory {
            true => fs::openat(entry, c".", DIRECTORY_FLAGS, Mode::empty()),
            false => top.fs.context().reopen(entry, OFlags::RDONLY),
        }?;
        let neighbor = root.subtrees.on_mount(status.stx_mnt_id);
        let within = neighbor.as_ref().map(|it| &*it.fs);
        // No top subtree is noted, so its id stands for the file system as a whole.
        let last_seen = |id| self.names.subtree_path(SubtreeId::top(id));
        let fs = self.filesystems.open(&readable, &path, within, last_seen)?;
        if fs.fs_ids().key != fs.id() {
            // Only an export of its own, with `fsid=`, can tell a clone from the original.
            return Ok(None);
        }
        self.names.note_subtree(SubtreeId::top(fs.id()), &path);
        if export.spec.has_writers() {
            self.filesystems.note_writers(&fs);
        }

        self.cache.make_room(&fs, Wait::allowed())?;
        let is_beyond_mount_point = status.stx_mnt_id != top.mount_id;
        let origin = |identity: u64| HandleOrigin {
            export_id: root.export_id(),
            subtree: SubtreeId {
                file_system: fs.id(),
                tag: (identity as u32) << 2 | 2 | u32::from(is_beyond_mount_point),
            },
            fs_ids: fs.fs_ids(),
        };
        // A bound file is held as `O_PATH`: open for reading, it could not be delegated for writing.
        let held = match is_directory {
            true => readable,
            false => entry.try_clone_to_owned()?,
        };
        let subtree = Subtree::open(held, Arc::clone(&fs), &path, &self.resolver, origin)?;
        let hint = SubtreeHint::new(path, &root.path).encode();
        self.names.note_subtree(subtree.root.subtree_id(), &hint);
        Ok(Some(self.subtree_lru.keep_open(&root.subtrees, subtree)?))
    }
}

/// `O_PATH` triggers an automount only together with `O_DIRECTORY`.
pub(crate) fn open_automounting(
    directory: BorrowedFd<'_>,
    path: impl rustix::path::Arg,
) -> rustix::io::Result<OwnedFd> {
    sys::open_at(directory, path, ENTRY_FLAGS | OFlags::DIRECTORY, NO_ESCAPE)
}
