//! Leaving a branch by one of its entries: for another export, a mount or a subvolume.

use super::branch::DIRECTORY_FLAGS;
use super::export_path::Root;
use super::find_branch::BranchHint;
use super::location::Location;
use super::{Beyond, Branch, Export, OpenBranch, Place, Table};
use crate::handle::{BranchId, Origin};
use crate::lookup::ENTRY_FLAGS;
use crate::policy::Peer;
use crate::{Error, Exports, FileType, Name, Node, Result, Wait, attributes, volume};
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
        let volume = directory.volume();
        let may_be_place = || {
            let table = self.table.load();
            table.has_place_named(name.as_bytes())
                || table.junctions.contains_key(&Location::of(entry))
        };
        !self.state_dir.is(entry)
            && (volume.is_boundary(entry)
                || (attributes::file_type(entry) == FileType::Directory
                    && (volume.may_automount(entry) || may_be_place())))
    }

    /// What `peer` finds at such an entry, or `None` if it is an ordinary one after all.
    pub(crate) fn leave_branch(
        &self,
        peer: &Peer,
        entry: OpenEntry<'_>,
        wait: Wait,
    ) -> Result<Option<Node>> {
        let table = self.table.load();
        let place = place_of(&table, entry, wait)?;
        if let Some(export) = place.and_then(|place| place.export_for(peer))
            && let Some(root) = self.enter(export, wait)?
        {
            return Ok(Some(root));
        }
        let (directory, volume) = (entry.directory, entry.directory.volume());
        let export = table.export(directory.handle().export_id());
        let rule = export.ok_or(Error::Stale)?.spec.rule_for(peer);
        let crossmnt = rule.is_some_and(|rule| rule.options.crossmnt);
        let may_be_root =
            volume.is_boundary(entry.status) || (crossmnt && volume.may_automount(entry.status));
        if !may_be_root {
            return Ok(None);
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }

        if crossmnt || !attributes::is_mount_root(entry.status) {
            let beyond = Beyond::Entry(entry.status.stx_mnt_id, entry.status.stx_ino);
            let cross = || self.cross_automounting(entry, crossmnt);
            match self.crossing_locks.run(beyond, cross)? {
                Crossed::Root(root) => return Ok(Some(root)),
                Crossed::NothingMounted => return Ok(None),
                Crossed::NotServed => {}
            }
        }
        match place.and_then(|place| place.pseudo_for(peer)) {
            Some(pseudo) => Ok(Some(pseudo.clone())),
            None => self.stage.covered(entry).map(Some),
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
        if !directory.volume().is_boundary(&status) {
            return Ok(Crossed::NothingMounted);
        }
        let root = self.cross(directory, fd, &status)?;
        Ok(root.map_or(Crossed::NotServed, Crossed::Root))
    }

    /// Whether an entry is an export's root, or a directory on the way to one.
    pub(crate) fn is_on_export_path(&self, entry: OpenEntry<'_>) -> Result<bool> {
        Ok(place_of(&self.table.load(), entry, Wait::allowed())?.is_some())
    }

    /// The root of the mount or subvolume that starts at `entry`, if it is fit to be served.
    pub(crate) fn cross(
        &self,
        directory: &Node,
        entry: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<Option<Node>> {
        let trunk = self.trunk_of(directory.handle(), Wait::allowed())?;
        let table = self.table.load_full();
        let export = table.export(directory.handle().export_id());
        let (export, root) = export
            .and_then(|it| Some((it, it.root()?)))
            .ok_or(Error::Delay)?;
        let branch = self.enter_branch((export, root, &trunk), entry, status)?;
        Ok(branch.map(|branch| branch.root_node.clone()))
    }

    pub(super) fn enter_branch(
        &self,
        (export, root, trunk): (&Export, &Root, &Branch),
        entry: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<Option<Arc<OpenBranch>>> {
        if let Some(known) = root.branches.at(Location::of(status)) {
            known.note_check();
            return Ok(Some(known));
        }
        let is_directory = attributes::file_type(status) == FileType::Directory;
        if self.state_dir.is(status)
            || !(is_directory || attributes::file_type(status) == FileType::Regular)
            || !volume::holds_ordinary_files(entry)
        {
            return Ok(None);
        }

        let path = trunk.path_of(entry)?;
        let readable = match is_directory {
            true => fs::openat(entry, c".", DIRECTORY_FLAGS, Mode::empty()),
            false => trunk.volume.host.reopen(entry, OFlags::RDONLY),
        }?;
        let within = root.branches.on_mount(status.stx_mnt_id);
        let last_seen = |id| self.names.branch_path(BranchHint::of_file_system(id));
        let volume = (self.volumes).open(
            &readable,
            &path,
            within.as_ref().map(|it| &*it.volume),
            last_seen,
        )?;
        if volume.placement.key != volume.id {
            // Only an export of its own, with `fsid=`, can tell a clone from the original.
            return Ok(None);
        }
        self.names
            .note_branch(BranchHint::of_file_system(volume.id), &path);
        if export.spec.has_writers() {
            self.volumes.note_writers(&volume);
        }

        self.cache.make_room(&volume, Wait::allowed())?;
        let is_beyond_mount_point = status.stx_mnt_id != trunk.mount_id;
        let origin = |identity: u64| Origin {
            export_id: root.export_id(),
            branch: BranchId {
                file_system: volume.id,
                tag: (identity as u32) << 2 | 2 | u32::from(is_beyond_mount_point),
            },
            placement: volume.placement,
        };
        // A file that stayed open for reading could not be delegated for writing.
        let held = if is_directory {
            readable
        } else {
            entry.try_clone_to_owned()?
        };
        let branch = Branch::open(held, Arc::clone(&volume), &path, self, origin)?;
        let hint = BranchHint::new(path, &root.path);
        self.names
            .note_branch(branch.root.branch_id(), &hint.encode());
        let node = self.cache.adopt(branch.open_root()?, &volume);
        let branch = OpenBranch::new(branch, node);
        self.keep_open(&root.branches, &branch);
        Ok(Some(branch))
    }
}

/// `O_PATH` triggers an automount only together with `O_DIRECTORY`.
pub(super) fn open_automounting(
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
fn place_of<'t>(table: &'t Table, entry: OpenEntry<'_>, wait: Wait) -> Result<Option<&'t Place>> {
    if attributes::file_type(entry.status) != FileType::Directory {
        return Ok(None);
    }
    if table.has_place_named(entry.name.as_bytes())
        && let Ok(path) = entry.directory.volume().host.path_of(entry.fd)
        && let Some(place) = table.place_at(&path)
    {
        return Ok(Some(place));
    }
    // A file system that ignores case leads there by other names too.
    let location = Location::of(entry.status);
    let Some(place) = table.junctions.get(&location).map(|id| &table.places[id]) else {
        return Ok(None);
    };
    if wait == Wait::Never {
        return Err(Error::WouldBlock);
    }
    Ok((Location::at(&place.path, wait) == Some(location)).then_some(place))
}
