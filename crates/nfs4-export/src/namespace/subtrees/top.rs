//! An export's top subtree, which starts at its root directory: checking its path, and opening it
//! again.

use super::{Error, Handle, InodeLocation, Node, OpenSubtree, Result, SubtreeFinder, Wait};
use crate::export_table::{Export, PathTarget, has_mount_point, not_found};
use crate::sys;
use std::os::fd::AsFd;
use std::sync::Arc;

impl SubtreeFinder {
    pub(crate) fn root_of(&self, export: &Export, wait: Wait) -> Result<Option<Node>> {
        let top = self.current_top(export, wait, |top| self.check_top(export, top, wait))?;
        Ok(top.map(|top| top.root_node.clone()))
    }

    /// The subtree at the root of a handle's export, if that is the root that the handle was made under.
    pub(super) fn top_subtree_of(&self, handle: &Handle, wait: Wait) -> Result<Arc<OpenSubtree>> {
        let table = self.table.snapshot();
        let export = table.export(handle.export_id()).ok_or(Error::Stale)?;
        let is_current = |top: &OpenSubtree| {
            top.is_checked()
                || self.is_still_mounted(export, top, wait)
                || (is_responsive(top, wait) && self.check_top(export, top, wait))
        };
        match self.current_top(export, wait, is_current)? {
            Some(top) if top.root.export_id() == handle.export_id() => Ok(top),
            _ => {
                let mounts = self.mounts.current(wait)?;
                let point = table.mount_point_of(handle.export_id());
                Err(not_found(point.is_some_and(|it| !mounts.has_disk_at(it))))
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

    /// The open top subtree if it `is_current`, or else what the path leads to when examined again.
    fn current_top(
        &self,
        export: &Export,
        wait: Wait,
        is_current: impl FnOnce(&OpenSubtree) -> bool,
    ) -> Result<Option<Arc<OpenSubtree>>> {
        let open = export.root().and_then(|root| root.top());
        if let Some(top) = open.filter(|top| is_current(top)) {
            return Ok(Some(top));
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        self.require_unreleased(&export.spec.path)?;
        // A subtree that is opened again counts as checked, so its users must see any new mount.
        self.mounts.poll();
        self.loader.follow(&export.source)?;
        let (table, found) = (self.table.snapshot(), export.source.target());
        // Only the table knows whether the path is refused as a clone.
        match (table.export_at(found.path()).map(|it| &it.target), &found) {
            (Some(PathTarget::Root(served)), PathTarget::Root(root))
                if served.handle == root.handle =>
            {
                root.top().map(Some).ok_or(Error::Delay)
            }
            (Some(PathTarget::Nothing(unserved)), _) if unserved.expects_disk => {
                Err(Error::Unavailable)
            }
            (Some(PathTarget::Nothing(_)), _) => Ok(None),
            // A reload has come in between.
            _ => Err(Error::Delay),
        }
    }
}

/// A FUSE mount whose daemon has died stays at its path, and must be closed before it can be unmounted.
pub(super) fn is_responsive(subtree: &OpenSubtree, wait: Wait) -> bool {
    subtree.fs.is_local()
        || (wait != Wait::Never && sys::status_of(subtree.directory.as_fd()).is_ok())
}
