//! An export's top subtree, which starts at its root directory: checking its path, and opening it
//! again.

use super::SubtreeFinder;
use crate::error::{Error, Result};
use crate::export_table::{Export, PathTarget, PseudoFs, has_mount_point};
use crate::fs::{InodeLocation, Node};
use crate::handle::{FsIds, Handle, HandleKind};
use crate::resolve::OpenSubtree;
use crate::sys;
use crate::threads::Wait;
use std::os::fd::AsFd;
use std::sync::Arc;

impl SubtreeFinder {
    pub(crate) fn root_of(&self, export: &Export, wait: Wait) -> Result<Option<Node>> {
        let open = open_top(export).filter(|top| self.check_top(export, top, wait));
        let top = open.map_or_else(|| self.reopen_top(export, wait), |it| Ok(Some(it)))?;
        Ok(top.map(|top| top.root_node.clone()))
    }

    /// The subtree at the root of a handle's export, if that is the root that the handle was made under.
    pub(super) fn top_subtree_of(&self, handle: &Handle, wait: Wait) -> Result<Arc<OpenSubtree>> {
        let table = self.table.snapshot();
        let export = table.export(handle.export_id()).ok_or(Error::Stale)?;
        let is_current = |top: &Arc<OpenSubtree>| {
            top.is_checked()
                || self.is_still_mounted(export, top, wait)
                || (is_responsive(top, wait) && self.check_top(export, top, wait))
        };
        let open = open_top(export).filter(is_current);
        match open.map_or_else(|| self.reopen_top(export, wait), |it| Ok(Some(it)))? {
            Some(top) if top.root.export_id() == handle.export_id() => Ok(top),
            _ => {
                let mounts = self.mounts.current(wait)?;
                let point = table.mount_points.get(&handle.export_id());
                let expects_disk = point.is_some_and(|point| !mounts.has_disk_at(point));
                Err(if expects_disk {
                    Error::Unavailable
                } else {
                    Error::Stale
                })
            }
        }
    }

    /// Spares requests that are spread over many exports a check of each one's path.
    fn is_still_mounted(&self, export: &Export, top: &OpenSubtree, wait: Wait) -> bool {
        let parent = export.parent.as_ref().filter(|_| top.fs.is_local());
        let checked_at = parent.and_then(|it| it.check(&self.mounts, wait));
        checked_at.is_some_and(|at| top.accept_parents_check(at, self.mounts.generation()))
    }

    /// Whether the export's path still leads to `top`.
    fn check_top(&self, export: &Export, top: &OpenSubtree, wait: Wait) -> bool {
        let spec = &export.source.spec;
        self.mounts.poll();
        let generation = self.mounts.generation();
        let is_there = top.fs.check_wait(wait).is_ok()
            && InodeLocation::at(&spec.path, wait) == Some(top.location())
            && has_mount_point(spec, wait);
        if is_there {
            top.note_own_check(generation);
        }
        is_there
    }

    fn reopen_top(&self, export: &Export, wait: Wait) -> Result<Option<Arc<OpenSubtree>>> {
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        self.loader.follow(&export.source)?;
        let (table, found) = (self.table.snapshot(), export.source.target());
        // Only the table knows whether the path is refused as a clone.
        let pseudo_node = table
            .pseudo_node_at(found.path())
            .and_then(|pseudo_node| pseudo_node.export());
        match (pseudo_node.map(|export| &export.target), &found) {
            (Some(PathTarget::Root(served)), PathTarget::Root(root))
                if served.handle == root.handle =>
            {
                let top = root.subtrees.get(root.handle.subtree_id());
                top.map(Some).ok_or(Error::Delay)
            }
            (Some(PathTarget::Nothing(unserved)), _) if unserved.expects_disk => {
                Err(Error::Unavailable)
            }
            (Some(PathTarget::Nothing(_)), _) => Ok(None),
            // A reload has come in between.
            _ => Err(Error::Delay),
        }
    }

    /// The numbers of a handle's file system, without a system call.
    pub(crate) fn fs_ids_of(&self, handle: &Handle) -> Result<FsIds> {
        let table = self.table.snapshot();
        let (export_id, subtree) = (handle.export_id(), handle.subtree_id());
        if handle.kind() == HandleKind::Pseudo {
            let pseudo_node = table.pseudo_nodes.get(&export_id).ok_or(Error::Stale);
            return pseudo_node.map(|_| PseudoFs::FS_IDS);
        }
        if table.export(export_id).is_none() {
            let mut roots = table.exports.iter().filter_map(|export| export.root());
            let may_be_awaited = table.awaits_unknown_disk
                && !table.mount_points.contains_key(&export_id)
                && !roots.any(|root| root.file_system() == subtree.file_system);
            return Err(if may_be_awaited {
                Error::Unavailable
            } else {
                Error::Stale
            });
        }
        let root = table.origins.get(&export_id);
        Ok(match root {
            _ if handle.kind() != HandleKind::File => PseudoFs::FS_IDS,
            Some(root) if root.subtree == subtree => root.fs_ids,
            _ => {
                let outer = root.map_or(PseudoFs::FS_IDS, |root| root.fs_ids);
                let index = self.filesystems.index_of(subtree.file_system);
                FsIds {
                    index: index.unwrap_or(outer.index),
                    key: subtree.file_system,
                    fsid: subtree.file_system,
                }
            }
        })
    }
}

fn open_top(export: &Export) -> Option<Arc<OpenSubtree>> {
    let root = export.root()?;
    root.subtrees.get(root.handle.subtree_id())
}

/// A FUSE mount whose daemon has died stays at its path, and must be closed before it can be unmounted.
pub(crate) fn is_responsive(subtree: &OpenSubtree, wait: Wait) -> bool {
    subtree.fs.is_local()
        || (wait != Wait::Never && sys::status_of(subtree.directory.as_fd()).is_ok())
}
