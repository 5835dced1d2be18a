//! Leaving a branch by one of its entries: for another export, a mount or a subvolume.

use super::CrossingTarget;
use super::subtrees::SubtreeHint;
use crate::attributes::{self, FileType};
use crate::error::{Error, Result};
use crate::export_table::{Export, ExportRoot, OpenSubtree, PseudoNode, TableSnapshot};
use crate::fs::{InodeLocation, Node, holds_ordinary_files};
use crate::handle::{HandleOrigin, SubtreeId};
use crate::name::Name;
use crate::ops::{ENTRY_FLAGS, Exports};
use crate::policy::Peer;
use crate::resolve::{DIRECTORY_FLAGS, Subtree};
use crate::threads::Wait;
use rustix::fs::{self, Mode, OFlags, ResolveFlags, Statx};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// An entry of a directory, open as `O_PATH`.
#[derive(Clone, Copy)]
pub(crate) struct OpenEntry<'a> {
    pub(crate) directory: &'a Node,
    pub(crate) name: Name<'a>,
    pub(crate) fd: BorrowedFd<'a>,
    pub(crate) status: &'a Statx,
}

enum Crossed {
    Root(Node),
    NothingMounted,
    NotServed,
}

impl Exports {
    /// Whether an entry may start another export, mount or subvolume, or be on the way to an export.
    pub(crate) fn may_lead_elsewhere(
        &self,
        directory: &Node,
        name: Name<'_>,
        entry: &Statx,
    ) -> bool {
        let fs = directory.fs();
        let may_be_pseudo_node = || {
            let table = self.table.load();
            table.has_pseudo_node_named(name.as_bytes())
                || table.by_location.contains_key(&InodeLocation::of(entry))
        };
        !self.state_dir.is(entry)
            && (fs.is_boundary(entry)
                || (attributes::file_type(entry) == FileType::Directory
                    && (fs.may_automount(entry) || may_be_pseudo_node())))
    }

    /// What `peer` finds at such an entry, or `None` if it is an ordinary one after all.
    pub(crate) fn leave_subtree(
        &self,
        peer: &Peer,
        entry: OpenEntry<'_>,
        wait: Wait,
    ) -> Result<Option<Node>> {
        let table = self.table.load();
        let pseudo_node = pseudo_node_of(&table, entry, wait)?;
        if let Some(export) = pseudo_node.and_then(|pseudo_node| pseudo_node.export_for(peer))
            && let Some(root) = self.enter(export, wait)?
        {
            return Ok(Some(root));
        }
        let (directory, fs) = (entry.directory, entry.directory.fs());
        let export = table.export(directory.handle().export_id());
        let rule = export.ok_or(Error::Stale)?.spec.rule_for(peer);
        let crossmnt = rule.is_some_and(|rule| rule.options.crossmnt);
        let may_be_root =
            fs.is_boundary(entry.status) || (crossmnt && fs.may_automount(entry.status));
        if !may_be_root {
            return Ok(None);
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }

        if crossmnt || !attributes::is_mount_root(entry.status) {
            let beyond = CrossingTarget::Entry(entry.status.stx_mnt_id, entry.status.stx_ino);
            let cross = || self.cross_automounting(entry, crossmnt);
            match self.crossing_locks.run(beyond, cross)? {
                Crossed::Root(root) => return Ok(Some(root)),
                Crossed::NothingMounted => return Ok(None),
                Crossed::NotServed => {}
            }
        }
        match pseudo_node.and_then(|pseudo_node| pseudo_node.pseudo_for(peer)) {
            Some(pseudo) => Ok(Some(pseudo.clone())),
            None => self.pseudo_fs.covered(entry).map(Some),
        }
    }

    fn cross_automounting(&self, entry: OpenEntry<'_>, crossmnt: bool) -> Result<Crossed> {
        let directory = entry.directory;
        let mounted = match attributes::file_type(entry.status) {
            FileType::Directory if crossmnt => {
                Some(open_automounting(directory.fd(), entry.name.as_bytes())?)
            }
            _ => None,
        };
        let fd = mounted.as_ref().map_or(entry.fd, AsFd::as_fd);
        let status = attributes::status_of(fd)?;
        if !directory.fs().is_boundary(&status) {
            return Ok(Crossed::NothingMounted);
        }
        let root = self.cross(directory, fd, &status)?;
        Ok(root.map_or(Crossed::NotServed, Crossed::Root))
    }

    /// Whether an entry is an export's root, or a directory on the way to one.
    pub(crate) fn is_on_export_path(&self, entry: OpenEntry<'_>) -> Result<bool> {
        Ok(pseudo_node_of(&self.table.load(), entry, Wait::allowed())?.is_some())
    }

    /// The root of the mount or subvolume that starts at `entry`, if it is fit to be served.
    pub(crate) fn cross(
        &self,
        directory: &Node,
        entry: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<Option<Node>> {
        let top = self.top_subtree_of(directory.handle(), Wait::allowed())?;
        let table = self.table.load_full();
        let export = table.export(directory.handle().export_id());
        let (export, root) = export
            .and_then(|it| Some((it, it.root()?)))
            .ok_or(Error::Delay)?;
        let subtree = self.enter_subtree((export, root, &top), entry, status)?;
        Ok(subtree.map(|subtree| subtree.root_node.clone()))
    }

    pub(crate) fn enter_subtree(
        &self,
        (export, root, top): (&Export, &ExportRoot, &Subtree),
        entry: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<Option<Arc<OpenSubtree>>> {
        if let Some(known) = root.subtrees.at(InodeLocation::of(status)) {
            known.note_check();
            return Ok(Some(known));
        }
        let is_directory = attributes::file_type(status) == FileType::Directory;
        if self.state_dir.is(status)
            || !(is_directory || attributes::file_type(status) == FileType::Regular)
            || !holds_ordinary_files(entry)
        {
            return Ok(None);
        }

        let path = top.path_of(entry)?;
        let readable = match is_directory {
            true => fs::openat(entry, c".", DIRECTORY_FLAGS, Mode::empty()),
            false => top.fs.context.reopen(entry, OFlags::RDONLY),
        }?;
        let within = root.subtrees.on_mount(status.stx_mnt_id);
        let last_seen = |id| self.names.subtree_path(SubtreeHint::of_file_system(id));
        let fs = (self.filesystems).open(
            &readable,
            &path,
            within.as_ref().map(|it| &*it.fs),
            last_seen,
        )?;
        if fs.fs_ids.key != fs.id {
            // Only an export of its own, with `fsid=`, can tell a clone from the original.
            return Ok(None);
        }
        self.names
            .note_subtree(SubtreeHint::of_file_system(fs.id), &path);
        if export.spec.has_writers() {
            self.filesystems.note_writers(&fs);
        }

        self.cache.make_room(&fs, Wait::allowed())?;
        let is_beyond_mount_point = status.stx_mnt_id != top.mount_id;
        let origin = |stable_hash: u64| HandleOrigin {
            export_id: root.export_id(),
            subtree: SubtreeId {
                file_system: fs.id,
                tag: (stable_hash as u32) << 2 | 2 | u32::from(is_beyond_mount_point),
            },
            fs_ids: fs.fs_ids,
        };
        // A file that stayed open for reading could not be delegated for writing.
        let held = if is_directory {
            readable
        } else {
            entry.try_clone_to_owned()?
        };
        let subtree = Subtree::open(held, Arc::clone(&fs), &path, self, origin)?;
        let hint = SubtreeHint::new(path, &root.path);
        self.names
            .note_subtree(subtree.root.subtree_id(), &hint.encode());
        let node = self.cache.get_or_insert(subtree.open_root()?, &fs);
        let subtree = OpenSubtree::new(subtree, node);
        self.keep_open(&root.subtrees, &subtree);
        Ok(Some(subtree))
    }
}

/// `O_PATH` triggers an automount only together with `O_DIRECTORY`.
pub(crate) fn open_automounting(
    directory: BorrowedFd<'_>,
    path: impl rustix::path::Arg,
) -> rustix::io::Result<OwnedFd> {
    let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    fs::openat2(
        directory,
        path,
        ENTRY_FLAGS | OFlags::DIRECTORY,
        Mode::empty(),
        how,
    )
}

/// Places go by path, so that one is known whatever has been mounted on it or moved there.
fn pseudo_node_of<'t>(
    table: &'t TableSnapshot,
    entry: OpenEntry<'_>,
    wait: Wait,
) -> Result<Option<&'t PseudoNode>> {
    if attributes::file_type(entry.status) != FileType::Directory {
        return Ok(None);
    }
    if table.has_pseudo_node_named(entry.name.as_bytes())
        && let Ok(path) = entry.directory.fs().context.path_of(entry.fd)
        && let Some(pseudo_node) = table.pseudo_node_at(&path)
    {
        return Ok(Some(pseudo_node));
    }
    // A file system that ignores case leads there by other names too.
    let location = InodeLocation::of(entry.status);
    let Some(pseudo_node) = table
        .by_location
        .get(&location)
        .map(|id| &table.pseudo_nodes[id])
    else {
        return Ok(None);
    };
    if wait == Wait::Never {
        return Err(Error::WouldBlock);
    }
    Ok((InodeLocation::at(&pseudo_node.path, wait) == Some(location)).then_some(pseudo_node))
}
