//! Entering the mounts and subvolumes inside an export, and finding them again for their handles.

use super::branch::DIRECTORY_FLAGS;
use super::{Branch, Export};
use crate::handle::{BranchId, Origin};
use crate::locator::{MISSING_FOR, Walk};
use crate::lookup::ENTRY_FLAGS;
use crate::{Error, Exports, Handle, Node, Result, Wait, attributes, table, volume};
use rustc_hash::FxHashMap;
use rustix::fs::{self, FileType, Mode, ResolveFlags, Statx};
use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

/// After this many sweeps without a use a mount is let go, so that it can be unmounted.
const IDLE_SWEEPS: u8 = 10;
/// How many directory entries are read in search of a subvolume that has moved.
const SEARCH_LIMIT: usize = 2_000_000;

impl Export {
    fn open_branch(&self, id: BranchId) -> Option<Arc<Branch>> {
        if id.is_trunk() {
            return Some(Arc::clone(&self.trunk));
        }
        let branch = Arc::clone(self.crossings.load().get(&id)?);
        branch.idleness.store(0, Relaxed);
        Some(branch)
    }

    /// The mount of a branch that is open.
    pub(crate) fn mount_of(&self, id: BranchId) -> Option<u64> {
        match id.is_trunk() {
            true => Some(self.trunk.mount_id),
            false => self.open_branch(id).map(|branch| branch.mount_id),
        }
    }

    pub(crate) fn close_idle_branches(&self) {
        let idle = |branch: &Branch| branch.idleness.load(Relaxed) > IDLE_SWEEPS;
        let crossings = self.crossings.load();
        for branch in crossings.values() {
            branch.idleness.fetch_add(1, Relaxed);
        }
        if crossings.values().any(|branch| idle(branch)) {
            self.crossings.rcu(|crossings| {
                let mut kept = FxHashMap::clone(crossings);
                kept.retain(|_, branch| !idle(branch));
                kept
            });
        }
    }
}

impl Exports {
    /// The root of the mount or subvolume that starts at `entry`, if it is fit to be served.
    pub(crate) fn cross(
        &self,
        directory: &Node,
        entry: &OwnedFd,
        status: &Statx,
    ) -> Result<Option<Node>> {
        let table = self.table.load_full();
        let export = table
            .exports
            .get(&directory.handle().export_id())
            .ok_or(Error::Stale)?;
        let Some(branch) = self.enter_branch(export, entry, status)? else {
            return Ok(None);
        };
        Ok(Some(self.cache.adopt(branch.open_root()?, &branch.volume)))
    }

    /// The branch that a handle lies in.
    pub(crate) fn branch_of(&self, handle: &Handle, wait: Wait) -> Result<Arc<Branch>> {
        let table = self.table.load();
        let export = table.exports.get(&handle.export_id()).ok_or(Error::Stale)?;
        match export.open_branch(handle.branch_id()) {
            Some(branch) => Ok(branch),
            None if wait == Wait::Never => Err(Error::WouldBlock),
            None => self.find_branch(export, handle.branch_id()),
        }
    }

    /// For a file that may be the root of its branch.
    pub(crate) fn mounted_on(&self, handle: &Handle, wait: Wait) -> Result<u64> {
        let branch = self.branch_of(handle, wait)?;
        Ok(if branch.root == *handle {
            branch.mounted_on
        } else {
            handle.key().inode
        })
    }

    fn enter_branch(
        &self,
        export: &Export,
        entry: &OwnedFd,
        status: &Statx,
    ) -> Result<Option<Arc<Branch>>> {
        let place = (
            status.stx_mnt_id,
            attributes::device(status),
            status.stx_ino,
        );
        let crossings = export.crossings.load();
        let known = crossings
            .values()
            .find(|it| (it.mount_id, it.volume.device, it.root.key().inode) == place);
        if let Some(known) = known {
            known.idleness.store(0, Relaxed);
            return Ok(Some(Arc::clone(known)));
        }
        if self.state_dir.is(status) || !volume::holds_ordinary_files(entry.as_fd()) {
            return Ok(None);
        }

        let path = export.trunk.path_of(entry.as_fd())?;
        let directory = fs::openat(entry, c".", DIRECTORY_FLAGS, Mode::empty())?;
        let neighbours = crossings.values().chain([&export.trunk]);
        let within = neighbours
            .into_iter()
            .find(|it| it.mount_id == status.stx_mnt_id);
        let volume = self
            .volumes
            .open(&directory, &path, within.map(|it| &*it.volume))?;
        if volume.placement.key != volume.id {
            // Only an export of its own, with `fsid=`, can tell a clone from the original.
            return Ok(None);
        }
        volume
            .has_writers
            .fetch_or(export.spec.has_writers(), SeqCst);

        let is_beyond_mount_point = status.stx_mnt_id != export.trunk.mount_id;
        let origin = |root: u64| Origin {
            export_id: export.trunk.root.export_id(),
            branch: BranchId {
                file_system: volume.id,
                tag: (root as u32) << 2 | 2 | u32::from(is_beyond_mount_point),
            },
            placement: volume.placement,
        };
        let branch = Arc::new(Branch::open(
            directory,
            Arc::clone(&volume),
            &path,
            &self.signer,
            origin,
        )?);
        let id = branch.root.branch_id();
        export.crossings.rcu(|crossings| {
            let mut more = FxHashMap::clone(crossings);
            more.insert(id, Arc::clone(&branch));
            more
        });
        self.names.note_branch(id, &path);
        Ok(Some(branch))
    }

    /// Tries where it was last, then the mounts, then the subvolumes.
    fn find_branch(&self, export: &Export, id: BranchId) -> Result<Arc<Branch>> {
        let top = export.trunk.path()?;
        let try_path = |path: &Path| {
            let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
            let relative = path.strip_prefix(&top).ok()?;
            let entry = fs::openat2(
                &export.trunk.directory,
                relative,
                ENTRY_FLAGS,
                Mode::empty(),
                how,
            )
            .ok()?;
            let status = attributes::status_of(entry.as_fd()).ok()?;
            let is_directory = attributes::file_type(&status) == crate::FileType::Directory;
            is_directory.then(|| self.enter_branch(export, &entry, &status))
        };
        // A shortage of descriptors must not pass for a mount that is gone.
        let look = |path: &Path| match try_path(path) {
            Some(Err(error @ (Error::Delay | Error::Io))) => Err(error),
            _ => Ok(export.open_branch(id)),
        };
        self.cache.make_room(Wait::Allowed)?;
        if let Some(path) = self.names.branch_path(id)
            && let Some(branch) = look(&path)?
        {
            return Ok(branch);
        }

        let mut missing = export.missing.try_lock().ok_or(Error::Searching)?;
        missing.retain(|_, since| since.elapsed() < MISSING_FOR);
        if missing.contains_key(&id) {
            return Err(Error::Stale);
        }
        if id.is_beyond_mount_point() {
            for path in mount_points()? {
                if let Some(branch) = look(&path)? {
                    return Ok(branch);
                }
            }
        }
        let crossings = export.crossings.load_full();
        let branches = crossings.values().chain([&export.trunk]);
        for branch in branches.filter(|branch| branch.volume.has_subvolumes()) {
            let (base, mut outcome) = (branch.path()?, Ok(None));
            Walk::across_subvolumes().advance(branch, &self.state_dir, SEARCH_LIMIT, |entry| {
                let status = || {
                    fs::statx(
                        entry.directory,
                        entry.name.as_bytes(),
                        fs::AtFlags::SYMLINK_NOFOLLOW,
                        attributes::WANTED,
                    )
                };
                if entry.file_type == FileType::Directory
                    && status().is_ok_and(|it| branch.volume.may_be_root(&it))
                {
                    outcome = look(&base.join(entry.path()));
                }
                if matches!(outcome, Ok(None)) {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            if let Some(found) = outcome? {
                return Ok(found);
            }
        }
        missing.insert(id, Instant::now());
        Err(Error::Stale)
    }
}

fn mount_points() -> Result<Vec<PathBuf>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let fields = table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok(fields
        .map(|field| OsStr::from_bytes(&unescape(field)).into())
        .collect())
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let plain = field.split_first().map(|(&byte, rest)| (byte, rest));
        let Some((byte, rest)) = table::octal_escape(field).or(plain) else {
            return bytes;
        };
        bytes.push(byte);
        field = rest;
    }
}
