//! Finding an id that a file keeps for life and that no other file has.

use super::handle_source::has_lasting_handles;
use super::table::derived_name;
use crate::handle::stable_hash;
use crate::sys::{self, ENTRY_FLAGS, FileType, KernelHandle, MountInfo, proc_path};
use rustix::fs::{self, Mode, Statx};
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const NTFS_BIRTH_TIME: &str = "system.ntfs_crtime";
const MERGERFS_PATH: &str = "user.mergerfs.fullpath";

type Opened = rustix::io::Result<(OwnedFd, Statx)>;

pub(crate) enum IdSource {
    /// The inode number and the birth time, where there is one.
    BirthTime,
    /// The same, but ntfs-3g tells the birth time only as an extended attribute.
    Ntfs,
    /// The kernel's handle of the file that mergerfs says it passes on.
    Mergerfs,
    /// The kernel's handle of the file at the same path below the mount's source, as with bindfs.
    BackingDir(BackingDir),
}

#[derive(Clone, Copy)]
pub(crate) struct LastingId {
    pub(super) id: u64,
    /// The bytes for the file's handle, which tell it from other files that have had its inode number.
    pub(super) name: KernelHandle,
}

impl LastingId {
    pub(super) fn of_birth(status: &Statx, born: u64) -> Self {
        let name = derived_name(born);
        let id = Self::id_of(status.stx_ino, name.bytes());
        Self { id, name }
    }

    pub(super) fn id_of(inode: u64, born: &[u8]) -> u64 {
        stable_hash(&[&inode.to_be_bytes(), born])
    }
}

/// A directory that holds the files of a mount, under the same names.
pub(crate) struct BackingDir {
    mount_point: PathBuf,
    directory: PathBuf,
}

impl BackingDir {
    pub(crate) fn new(mount: &MountInfo, source: &Path) -> Option<Self> {
        let directory = source.join(mount.root.strip_prefix("/").ok()?);
        source.is_absolute().then(|| Self {
            mount_point: mount.point.clone(),
            directory,
        })
    }

    pub(crate) fn open(&self, file: BorrowedFd<'_>) -> Option<Opened> {
        open_unless_moved(|| self.path_of(file))
    }

    fn path_of(&self, file: BorrowedFd<'_>) -> Option<PathBuf> {
        let path = std::fs::read_link(proc_path(file)).ok()?;
        let below = path.strip_prefix(&self.mount_point).ok()?;
        (!path.as_os_str().as_bytes().ends_with(b" (deleted)")).then(|| self.directory.join(below))
    }
}

impl IdSource {
    pub(crate) fn probe(directory: BorrowedFd<'_>, status: &Statx, mount: &MountInfo) -> Self {
        if !mount.type_name.starts_with("fuse") {
            return Self::BirthTime;
        }
        if mount.type_name == "fuse.mergerfs" {
            return Self::Mergerfs;
        }
        if xattr(directory, NTFS_BIRTH_TIME).is_some() {
            return Self::Ntfs;
        }
        let backing_dir = BackingDir::new(mount, &mount.source).map(Self::BackingDir);
        let works = |backing_dir: &Self| backing_dir.lasting_id(directory, status).is_some();
        backing_dir.filter(works).unwrap_or(Self::BirthTime)
    }

    pub(super) fn lasting_id(&self, file: BorrowedFd<'_>, status: &Statx) -> Option<LastingId> {
        match self {
            Self::BirthTime => Some(LastingId::of_birth(status, birth(status)?)),
            Self::Ntfs => xattr(file, NTFS_BIRTH_TIME)
                .map(|born| LastingId::of_birth(status, stable_hash(&[&born]))),
            Self::Mergerfs => {
                let path = || Some(OsStr::from_bytes(&xattr(file, MERGERFS_PATH)?).into());
                of_backing_file(&open_unless_moved(path)?.ok()?)
            }
            Self::BackingDir(backing_dir) => {
                let backing = backing_dir.open(file)?.ok()?;
                of_backing_file(&backing).filter(|_| backing.1.stx_ino == status.stx_ino)
            }
        }
    }

    /// Whether a file with another lasting id is sure to be another file. A directory of mergerfs
    /// can be on several branches.
    pub(super) fn is_conclusive(&self, status: &Statx) -> bool {
        !matches!(self, Self::Mergerfs) || sys::file_type(status) != FileType::Directory
    }

    /// The lasting id of the file system's root, if that is what is mounted. Elsewhere a root's
    /// birth time can be the time of the mount.
    pub(super) fn of_mount_point(&self, mount: &MountInfo) -> Option<u64> {
        if !matches!(self, Self::Ntfs | Self::BackingDir(_)) || mount.root != Path::new("/") {
            return None;
        }
        let (root, status) = open(&mount.point).ok()?;
        Some(self.lasting_id(root.as_fd(), &status)?.id)
    }
}

/// After a rename, another file may have come to the path.
fn open_unless_moved(path: impl Fn() -> Option<PathBuf>) -> Option<Opened> {
    let before = path()?;
    let opened = open(&before);
    (path()? == before).then_some(opened)
}

pub(crate) fn open(path: &Path) -> Opened {
    let file = fs::open(path, ENTRY_FLAGS, Mode::empty())?;
    let status = sys::status_of(file.as_fd())?;
    Ok((file, status))
}

fn of_backing_file((file, status): &(OwnedFd, Statx)) -> Option<LastingId> {
    if !has_lasting_handles(file.as_fd()).ok()? {
        return None;
    }
    let handle = sys::name_to_handle(file.as_fd(), false).ok()?;
    // Two branches can have the same handle.
    let born = birth(status).unwrap_or(0).to_be_bytes();
    let id = stable_hash(&[handle.bytes(), &born]);
    let name = derived_name(id);
    Some(LastingId { id, name })
}

pub(super) fn birth(status: &Statx) -> Option<u64> {
    let born = sys::birth_time(status)?.as_nanoseconds();
    (born != 0).then_some(born)
}

fn xattr(file: BorrowedFd<'_>, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; libc::PATH_MAX as usize];
    let length = fs::getxattr(proc_path(file), name, &mut value).ok()?;
    Some(value[..length].into())
}
