//! Opening a mount or subvolume inside an export.

use super::hint::SubtreeHint;
use super::{SubtreeFinder, Within};
use crate::error::{Error, Result};
use crate::fs::{InodeLocation, Node};
use crate::handle::{HandleOrigin, SubtreeId};
use crate::resolve::{OpenSubtree, Subtree};
use crate::sys::{self, DIRECTORY_FLAGS, ENTRY_FLAGS, FileType, holds_ordinary_files};
use crate::threads::Wait;
use rustix::fs::{self, Mode, OFlags, ResolveFlags, Statx};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

impl SubtreeFinder {
    /// The root of the mount or subvolume that starts at `entry`, if it is fit to be served.
    pub(crate) fn cross(
        &self,
        directory: &Node,
        entry: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<Option<Node>> {
        let top = self.top_subtree_of(directory.handle(), Wait::allowed())?;
        let table = self.table.snapshot_arc();
        let export = table.export(directory.handle().export_id());
        let (export, root) = export
            .and_then(|it| Some((it, it.root()?)))
            .ok_or(Error::Delay)?;
        let subtree = self.enter_subtree(
            Within {
                export,
                root,
                top: &top,
            },
            entry,
            status,
        )?;
        Ok(subtree.map(|subtree| subtree.root_node.clone()))
    }

    pub(super) fn enter_subtree(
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
        let within = root.subtrees.on_mount(status.stx_mnt_id);
        let last_seen = |id| self.names.subtree_path(SubtreeHint::of_file_system(id));
        let fs = (self.filesystems).open(
            &readable,
            &path,
            within.as_ref().map(|it| &*it.fs),
            last_seen,
        )?;
        if fs.fs_ids().key != fs.id() {
            // Only an export of its own, with `fsid=`, can tell a clone from the original.
            return Ok(None);
        }
        self.names
            .note_subtree(SubtreeHint::of_file_system(fs.id()), &path);
        if export.spec.has_writers() {
            self.filesystems.note_writers(&fs);
        }

        self.cache.make_room(&fs, Wait::allowed())?;
        let is_beyond_mount_point = status.stx_mnt_id != top.mount_id;
        let origin = |stable_hash: u64| HandleOrigin {
            export_id: root.export_id(),
            subtree: SubtreeId {
                file_system: fs.id(),
                tag: (stable_hash as u32) << 2 | 2 | u32::from(is_beyond_mount_point),
            },
            fs_ids: fs.fs_ids(),
        };
        // A bound file is held as `O_PATH`: open for reading, it could not be delegated for writing.
        let held = if is_directory {
            readable
        } else {
            entry.try_clone_to_owned()?
        };
        let subtree = Subtree::open(held, Arc::clone(&fs), &path, &self.resolver, origin)?;
        let hint = SubtreeHint::new(path, &root.path);
        self.names
            .note_subtree(subtree.root.subtree_id(), &hint.encode());
        let node = self.cache.get_or_insert(subtree.open_root()?, &fs);
        let subtree = OpenSubtree::new(subtree, node);
        self.subtree_lru.keep_open(&root.subtrees, &subtree);
        Ok(Some(subtree))
    }
}

/// `O_PATH` triggers an automount only together with `O_DIRECTORY`.
pub(crate) fn open_automounting(
    directory: BorrowedFd<'_>,
    path: impl rustix::path::Arg,
) -> rustix::io::Result<OwnedFd> {
    let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    sys::open_at(directory, path, ENTRY_FLAGS | OFlags::DIRECTORY, how)
}
