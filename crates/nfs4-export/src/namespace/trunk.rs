//! Reaching an export's root directory, by its path or for a handle.

use super::examine::has_mount_point;
use super::export_path::Destination;
use super::location::Location;
use super::{Beyond, Export, OpenBranch, Stage};
use crate::handle::{Kind, Placement};
use crate::policy::Peer;
use crate::{Error, Exports, Handle, Node, Result, Wait, attributes};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::os::fd::AsFd;
use std::sync::Arc;

impl Exports {
    /// The handle that a client starts from.
    pub fn root(&self, peer: &Peer, wait: Wait) -> Result<Handle> {
        Ok(self.root_node(peer, wait)?.handle().clone())
    }

    /// The directory above all exports, which is on no disk.
    pub fn pseudo_root(&self) -> Handle {
        self.table.load().top().pseudo.handle().clone()
    }

    pub(crate) fn root_node(&self, peer: &Peer, wait: Wait) -> Result<Node> {
        let table = self.table.load();
        for export in table.roots_for(peer) {
            if let Some(root) = self.enter(export, wait)? {
                return Ok(root);
            }
        }
        Ok(table.top().pseudo.clone())
    }

    /// What an export's path leads to at this moment. Fails with `Unavailable` if clients should wait.
    pub(super) fn enter(&self, export: &Export, wait: Wait) -> Result<Option<Node>> {
        match self.root_of(export, Wait::Never) {
            Err(Error::WouldBlock) if wait != Wait::Never => {
                let beyond = Beyond::Export(FxBuildHasher.hash_one(&export.source.spec.path));
                self.crossing_locks
                    .run(beyond, || self.root_of(export, wait))
            }
            root => root,
        }
    }

    fn root_of(&self, export: &Export, wait: Wait) -> Result<Option<Node>> {
        let open = open_trunk(export).filter(|trunk| self.check_trunk(export, trunk, wait));
        let trunk = open.map_or_else(|| self.reopen_trunk(export, wait), |it| Ok(Some(it)))?;
        Ok(trunk.map(|trunk| trunk.root_node.clone()))
    }

    /// The branch at the root of a handle's export, if that is the root that the handle was made under.
    pub(super) fn trunk_of(&self, handle: &Handle, wait: Wait) -> Result<Arc<OpenBranch>> {
        let table = self.table.load();
        let export = table.export(handle.export_id()).ok_or(Error::Stale)?;
        let is_current = |trunk: &Arc<OpenBranch>| {
            trunk.is_checked()
                || self.is_still_mounted(export, trunk, wait)
                || (answers(trunk, wait) && self.check_trunk(export, trunk, wait))
        };
        let open = open_trunk(export).filter(is_current);
        match open.map_or_else(|| self.reopen_trunk(export, wait), |it| Ok(Some(it)))? {
            Some(trunk) if trunk.root.export_id() == handle.export_id() => Ok(trunk),
            _ => {
                let mounts = self.mounts.current(wait)?;
                let point = table.mount_points.get(&handle.export_id());
                let is_away = point.is_some_and(|point| !mounts.has_disk_at(point));
                Err(if is_away {
                    Error::Unavailable
                } else {
                    Error::Stale
                })
            }
        }
    }

    /// Spares requests that are spread over many exports a check of each one's path.
    fn is_still_mounted(&self, export: &Export, trunk: &OpenBranch, wait: Wait) -> bool {
        let parent = export.parent.as_ref().filter(|_| trunk.volume.is_local());
        let checked_at = parent.and_then(|it| it.check(&self.mounts, wait));
        checked_at.is_some_and(|at| trunk.accept_parents_check(at, self.mounts.generation()))
    }

    /// Whether the export's path still leads to `trunk`.
    fn check_trunk(&self, export: &Export, trunk: &OpenBranch, wait: Wait) -> bool {
        let spec = &export.source.spec;
        self.mounts.poll();
        let generation = self.mounts.generation();
        let is_there = trunk.volume.permit(wait).is_ok()
            && Location::at(&spec.path, wait) == Some(trunk.location())
            && has_mount_point(spec, wait);
        if is_there {
            trunk.note_own_check(generation);
        }
        is_there
    }

    fn reopen_trunk(&self, export: &Export, wait: Wait) -> Result<Option<Arc<OpenBranch>>> {
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        self.follow(&export.source)?;
        let (table, found) = (self.table.load(), export.source.destination());
        // Only the table knows whether it is refused as a clone.
        let place = table
            .place_at(found.path())
            .and_then(|place| place.export());
        match (place.map(|export| &export.destination), &found) {
            (Some(Destination::Root(served)), Destination::Root(root))
                if served.handle == root.handle =>
            {
                let trunk = root.branches.get(root.handle.branch_id());
                trunk.map(Some).ok_or(Error::Delay)
            }
            (Some(Destination::Nothing(absence)), _) if absence.is_away => Err(Error::Unavailable),
            (Some(Destination::Nothing(_)), _) => Ok(None),
            // A reload has come in between.
            _ => Err(Error::Delay),
        }
    }

    /// What is known of a handle's file system without a system call.
    pub(crate) fn placement_of(&self, handle: &Handle) -> Result<Placement> {
        let table = self.table.load();
        let (export_id, branch) = (handle.export_id(), handle.branch_id());
        if handle.kind() == Kind::Pseudo {
            let place = table.places.get(&export_id).ok_or(Error::Stale);
            return place.map(|_| Stage::PLACEMENT);
        }
        if table.export(export_id).is_none() {
            let mut roots = table.exports.iter().filter_map(|export| export.root());
            let may_be_awaited = table.awaits_unknown_disk
                && !table.mount_points.contains_key(&export_id)
                && !roots.any(|root| root.file_system() == branch.file_system);
            return Err(if may_be_awaited {
                Error::Unavailable
            } else {
                Error::Stale
            });
        }
        let root = table.origins.get(&export_id);
        Ok(match root {
            _ if handle.kind() != Kind::File => Stage::PLACEMENT,
            Some(root) if root.branch == branch => root.placement,
            _ => {
                let around = root.map_or(Stage::PLACEMENT, |root| root.placement);
                let index = self.volumes.index_of(branch.file_system);
                Placement {
                    index: index.unwrap_or(around.index),
                    key: branch.file_system,
                    fsid: branch.file_system,
                }
            }
        })
    }
}

fn open_trunk(export: &Export) -> Option<Arc<OpenBranch>> {
    let root = export.root()?;
    root.branches.get(root.handle.branch_id())
}

/// A FUSE mount whose daemon has died stays at its path, and must be let go to be unmounted.
pub(super) fn answers(branch: &OpenBranch, wait: Wait) -> bool {
    branch.volume.is_local()
        || (wait != Wait::Never && attributes::status_of(branch.directory.as_fd()).is_ok())
}
