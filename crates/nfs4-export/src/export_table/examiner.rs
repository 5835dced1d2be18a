//! Finding out what an export's path leads to now.

use super::export_path::Unserved;
use super::history::RootKind;
use super::real_path::{RealPath, real_path_so_far};
use super::{ExportRoot, PathTarget, RootHistory, SetupError};
use crate::fs::{FilesystemTable, InodeLocation, MountTable, status_at};
use crate::handle::{FsIds, HandleOrigin, SubtreeId, stable_hash};
use crate::policy::ExportSpec;
use crate::resolve::{Resolver, Subtree};
use crate::state_dir::StateDir;
use crate::sys::{self, DIRECTORY_FLAGS, DeviceNumber};
use crate::threads::Wait;
use rustix::fs::{self, AtFlags, CWD, Dir, ResolveFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Whether an export at another real path has this identity, on this device.
type IsTaken<'a> = &'a dyn Fn(u64, DeviceNumber, &Path) -> bool;

/// What the examination of one path needs to know about the other exports and the past.
pub(super) struct ExamineContext<'a> {
    /// Whether a real path is that of an export that some client may write.
    pub(super) is_writable: &'a dyn Fn(&Path) -> bool,
    pub(super) is_taken: IsTaken<'a>,
    pub(super) history: &'a RootHistory,
    /// What the path led to before, unless the table is being loaded.
    pub(super) before: Option<&'a PathTarget>,
}

/// Opens an export's path, and checks that it is safe to serve.
#[derive(derive_more::Constructor)]
pub(crate) struct Examiner {
    mounts: Arc<MountTable>,
    filesystems: Arc<FilesystemTable>,
    resolver: Arc<Resolver>,
    state_dir: Arc<StateDir>,
}

impl Examiner {
    /// Opens the export's root. May wait for its disk, and for an automount.
    pub(super) fn examine(
        &self,
        spec: &ExportSpec,
        context: &ExamineContext<'_>,
    ) -> Result<(ExportRoot, Subtree), SetupError> {
        let failed = |cause| SetupError::Export {
            path: spec.path.clone(),
            cause,
        };
        require_mount_point(spec)?;
        let real = RealPath::of(&spec.path).map_err(|errno| failed(errno.into()))?;
        if self.state_dir.contains(&real.path) {
            return Err(SetupError::InsideStateDir(real.path));
        }
        check_symlinks(&real, context, false).map_err(failed)?;
        let top = self.open_top(spec, &real.path, context).map_err(failed)?;
        // The target of a symlink cannot be known while its disk is unmounted.
        let kind = context.history.kind_of(&spec.path, top.root.export_id());
        let was_served = matches!(kind, Some(RootKind::Served { .. }));
        if !was_served && context.before.is_some_and(|it| it.path() != real.path) {
            check_symlinks(&real, context, true).map_err(failed)?;
        }
        let path = real.path;
        // An unmount may have come in between.
        require_mount_point(spec)?;

        let above = path.ancestors().skip(1);
        let above = above.map_while(|step| InodeLocation::at(step, Wait::allowed()));
        let locations: Vec<_> = std::iter::once(top.location()).chain(above).collect();
        let on_mount = locations.iter().take_while(|it| it.mount == top.mount_id);
        let mount_point = path.ancestors().nth(on_mount.count() - 1).unwrap_or(&path);
        let root = ExportRoot {
            handle: top.root.clone(),
            mount_point: mount_point.into(),
            locations,
            mounted_on: top.mounted_on,
            opens_by_handle: top.fs.opens_by_handle(),
            hides_files: spec.has_referrals() && !is_empty(&top),
            subtrees: Default::default(),
            missing: Default::default(),
            path,
        };
        Ok((root, top))
    }

    /// An export is known by its root directory and not by its path, so it can be mounted elsewhere.
    fn open_top(
        &self,
        spec: &ExportSpec,
        path: &Path,
        context: &ExamineContext<'_>,
    ) -> io::Result<Subtree> {
        // A symlink that has appeared since the path was checked must not be followed.
        let how = ResolveFlags::NO_SYMLINKS;
        let directory = sys::open_at(CWD, path, DIRECTORY_FLAGS, how)?;
        let fs = self.filesystems.open(&directory, path, None, |_| None)?;
        if spec.has_writers() {
            self.filesystems.note_writers(&fs);
        }

        let with_fsid = |id: u64| match &spec.fsid {
            Some(fsid) => stable_hash(&[&id.to_be_bytes(), fsid.as_bytes()]),
            None => id,
        };
        let origin = |root: u64| {
            // A bind mount can export one directory twice.
            let by_path = stable_hash(&[&root.to_be_bytes(), path.as_os_str().as_bytes()]);
            let earlier = context.history.latest(&spec.path).map(|it| it.export_id);
            let is_second =
                earlier == Some(by_path) || (context.is_taken)(with_fsid(root), fs.device(), path);
            HandleOrigin {
                export_id: if is_second { by_path } else { with_fsid(root) },
                subtree: SubtreeId::top(fs.id()),
                fs_ids: FsIds {
                    fsid: with_fsid(fs.id()),
                    ..fs.fs_ids()
                },
            }
        };
        Subtree::open(directory, Arc::clone(&fs), path, &self.resolver, origin)
    }

    pub(super) fn unserved(
        &self,
        spec: &ExportSpec,
        error: &SetupError,
        context: &ExamineContext<'_>,
    ) -> Unserved {
        let is_unmounted = || match context.history.latest(&spec.path).map(|it| &it.kind) {
            Some(RootKind::Served { mount_point }) => (self.mounts.current(Wait::allowed()))
                .is_ok_and(|mounts| !mounts.has_disk_at(mount_point)),
            _ => false,
        };
        let is_missing = errno_of(error) == Some(Errno::NOENT);
        let expects_disk = match errno_of(error) {
            Some(Errno::NOENT) => is_unmounted(),
            Some(Errno::NOTCONN | Errno::IO | Errno::STALE | Errno::NODEV) => true,
            Some(Errno::HOSTDOWN | Errno::TIMEDOUT) => true,
            _ => matches!(error, SetupError::NotMounted { .. }) || is_transient(error),
        };
        Unserved {
            path: match context.before {
                Some(before) => before.path().into(),
                None if expects_disk || is_missing => real_path_so_far(&spec.path),
                None => spec.path.clone(),
            },
            reason: error.to_string(),
            expects_disk,
            is_missing,
            was_served: context.before.is_some_and(|before| match before {
                PathTarget::Root(_) => true,
                PathTarget::Nothing(unserved) => unserved.was_served,
            }),
        }
    }
}

/// Whether examining a line again would find `root`, as far as one open tells. This misses a new
/// directory with the same inode number, which the first request that enters the export finds.
pub(super) fn still_leads_to(spec: &ExportSpec, root: &ExportRoot) -> bool {
    let location = || {
        let how = ResolveFlags::NO_SYMLINKS;
        let directory = sys::open_at(CWD, &spec.path, DIRECTORY_FLAGS, how).ok()?;
        Some(InodeLocation::of(&sys::status_of(directory.as_fd()).ok()?))
    };
    (root.path == spec.path && !spec.has_referrals())
        && require_mount_point(spec).is_ok()
        && location() == Some(root.locations[0])
}

/// Whether an error is a shortage in the server, and says nothing about the path.
pub(super) fn is_transient(error: &SetupError) -> bool {
    let shortages = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::AGAIN];
    errno_of(error).is_some_and(|errno| shortages.contains(&errno))
}

pub(super) fn errno_of(error: &SetupError) -> Option<Errno> {
    match error {
        SetupError::Export { cause, .. } => Errno::from_io_error(cause),
        _ => None,
    }
}

/// Whether the option `mp` is met, as far as can be told without triggering an automount.
pub(crate) fn has_mount_point(spec: &ExportSpec, wait: Wait) -> bool {
    let is_mounted = |path| status_at(path, wait).is_some_and(|it| sys::is_mount_root(&it));
    spec.mount_point.as_deref().is_none_or(is_mounted)
}

fn require_mount_point(spec: &ExportSpec) -> Result<(), SetupError> {
    let is_mounted = |wanted| {
        fs::statx(CWD, wanted, AtFlags::STATX_DONT_SYNC, sys::WANTED)
            .is_ok_and(|status| sys::is_mount_root(&status))
    };
    match &spec.mount_point {
        Some(wanted) if !is_mounted(wanted) => Err(SetupError::NotMounted {
            path: spec.path.clone(),
            wanted: wanted.clone(),
        }),
        _ => Ok(()),
    }
}

/// Neither a client nor a local user may get to choose what is exported. Once the path `has_moved`
/// from where it led at the last reload, less is trusted.
fn check_symlinks(real: &RealPath, context: &ExamineContext, has_moved: bool) -> io::Result<()> {
    let trusted = [0, rustix::process::geteuid().as_raw()];
    for link in &real.symlinks {
        // A client can rename a symlink that is not its own.
        let is_suspect = |above: &Path| {
            (has_moved || !real.path.starts_with(above)) && (context.is_writable)(above)
        };
        let refusal = if link.path.ancestors().skip(1).any(is_suspect) {
            "clients could have made the symlink"
        } else if has_moved && !trusted.contains(&link.owner) {
            "another user has made the symlink"
        } else {
            continue;
        };
        let link = link.path.display();
        let message = format!("{refusal} {link}; export its target by name");
        return Err(io::Error::other(message));
    }
    Ok(())
}

fn is_empty(top: &Subtree) -> bool {
    Dir::read_from(&top.directory).is_ok_and(|mut entries| {
        entries.all(|entry| entry.is_ok_and(|it| matches!(it.file_name().to_bytes(), b"." | b"..")))
    })
}
