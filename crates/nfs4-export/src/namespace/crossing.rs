//! Leaving a subtree by one of its entries: for another export, a mount or a subvolume.

use super::Namespace;
use super::crossing_locks::CrossingTarget;
use super::subtrees::open_automounting;
use crate::error::{Error, Result};
use crate::export_table::{PseudoNode, TableSnapshot};
use crate::fs::{InodeLocation, Node};
use crate::name::Name;
use crate::policy::Peer;
use crate::resolve::OpenEntry;
use crate::sys::{self, FileType};
use crate::threads::Wait;
use rustix::fs::Statx;
use std::os::fd::AsFd;

enum Crossed {
    Root(Node),
    NothingMounted,
    NotServed,
}

impl Namespace {
    /// Whether an entry may start another export, mount or subvolume, or be on the way to an export.
    pub(crate) fn may_leave_subtree(
        &self,
        directory: &Node,
        name: Name<'_>,
        entry: &Statx,
    ) -> bool {
        let fs = directory.fs();
        let may_be_pseudo_node = || {
            let (table, location) = (self.table.snapshot(), InodeLocation::of(entry));
            table.has_pseudo_node_named(name.as_bytes())
                || table.pseudo_node_seen_at(location).is_some()
        };
        !self.state_dir.is(entry)
            && (fs.is_boundary(entry)
                || (sys::file_type(entry) == FileType::Directory
                    && (fs.may_automount(entry) || may_be_pseudo_node())))
    }

    /// The file that `peer` finds at such an entry, or `None` if the entry is ordinary after all.
    pub(super) fn leave_subtree(
        &self,
        peer: &Peer,
        entry: OpenEntry<'_>,
        wait: Wait,
    ) -> Result<Option<Node>> {
        let table = self.table.snapshot();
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
        if !(fs.is_boundary(entry.status) || (crossmnt && fs.may_automount(entry.status))) {
            return Ok(None);
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }

        if crossmnt || !sys::is_mount_root(entry.status) {
            let target = CrossingTarget::Entry(entry.status.stx_mnt_id, entry.status.stx_ino);
            let cross = || self.cross_automounting(entry, crossmnt);
            match self.crossing_locks.run(target, cross)? {
                Crossed::Root(root) => return Ok(Some(root)),
                Crossed::NothingMounted => return Ok(None),
                Crossed::NotServed => {}
            }
        }
        match pseudo_node.and_then(|pseudo_node| pseudo_node.pseudo_for(peer)) {
            Some(pseudo) => Ok(Some(pseudo.clone())),
            None => self.table.pseudo_fs().covered(entry).map(Some),
        }
    }

    fn cross_automounting(&self, entry: OpenEntry<'_>, crossmnt: bool) -> Result<Crossed> {
        let directory = entry.directory;
        let mounted = match sys::file_type(entry.status) {
            FileType::Directory if crossmnt => {
                Some(open_automounting(directory.fd(), entry.name.as_bytes())?)
            }
            _ => None,
        };
        let fd = mounted.as_ref().map_or(entry.fd, AsFd::as_fd);
        let status = sys::status_of(fd)?;
        if !directory.fs().is_boundary(&status) {
            return Ok(Crossed::NothingMounted);
        }
        let root = self.subtrees.cross(directory, fd, &status)?;
        Ok(root.map_or(Crossed::NotServed, Crossed::Root))
    }

    /// Whether an entry is an export's root, or a directory on the way to one.
    pub(crate) fn is_on_export_path(&self, entry: OpenEntry<'_>) -> Result<bool> {
        Ok(pseudo_node_of(&self.table.snapshot(), entry, Wait::allowed())?.is_some())
    }
}

/// Pseudo nodes are found by path, so that one is known whatever has been mounted on it or moved there.
fn pseudo_node_of<'t>(
    table: &'t TableSnapshot,
    entry: OpenEntry<'_>,
    wait: Wait,
) -> Result<Option<&'t PseudoNode>> {
    if sys::file_type(entry.status) != FileType::Directory {
        return Ok(None);
    }
    if table.has_pseudo_node_named(entry.name.as_bytes())
        && let Ok(path) = entry.directory.fs().context().path_of(entry.fd)
        && let Some(pseudo_node) = table.pseudo_node_at(&path)
    {
        return Ok(Some(pseudo_node));
    }
    // A file system that ignores case leads there by other names too.
    let location = InodeLocation::of(entry.status);
    let Some(pseudo_node) = table.pseudo_node_seen_at(location) else {
        return Ok(None);
    };
    if wait == Wait::Never {
        return Err(Error::WouldBlock);
    }
    Ok((InodeLocation::at(&pseudo_node.path, wait) == Some(location)).then_some(pseudo_node))
}
