//! What names a file system, and a file on it, in a handle.

use super::table::derived_name;
use super::{LoggedStore, fs_identity, overlay, stable_hash};
use crate::sys::{self, FsType, KernelHandle};
use rustix::fs::{self, Statx};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Where the part of a handle that names the file comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandleSource {
    KernelHandle,
    KernelIdentifier,
    BirthTime,
}

/// FUSE, vfat, exfat, and cifs twice.
const TRANSIENT_HANDLE_MAGICS: [u32; 5] =
    [0x6573_5546, 0x4d44, 0x2011_bab0, 0xff53_4d42, 0xfe53_4d42];

/// Whether the kernel's handles last. On a few file systems they name only an inode that is cached.
pub(super) fn has_lasting_handles(file: BorrowedFd<'_>) -> rustix::io::Result<bool> {
    Ok(!TRANSIENT_HANDLE_MAGICS.contains(&sys::magic_of(file)?))
}

impl HandleSource {
    pub(crate) fn probe(directory: BorrowedFd<'_>) -> Self {
        match sys::name_to_handle(directory, false) {
            Ok(_) => Self::KernelHandle,
            Err(_) if sys::name_to_handle(directory, true).is_ok() => Self::KernelIdentifier,
            Err(_) => Self::BirthTime,
        }
    }

    /// Whether the kernel opens files by their handles for this process.
    pub(crate) fn can_open(self, directory: BorrowedFd<'_>) -> bool {
        // Even with `nfs_export`, overlayfs can fail to open a file that has been copied up.
        self.lasts(directory) == Ok(true)
            && FsType::of(directory) != Ok(FsType::Overlay)
            && sys::name_to_handle(directory, false)
                .is_ok_and(|root| sys::open_by_handle(directory, &root).is_ok())
    }

    /// Whether a file keeps this name for life, and no other file gets it.
    pub(super) fn lasts(self, directory: BorrowedFd<'_>) -> rustix::io::Result<bool> {
        match self {
            Self::KernelHandle => has_lasting_handles(directory),
            Self::KernelIdentifier => Ok(FsType::of(directory)? == FsType::Overlay
                && overlay::is_identifier(&sys::name_to_handle(directory, true)?)),
            // A sandbox forbids `name_to_handle_at`. Local file systems keep a file's number and birth
            // time for life.
            Self::BirthTime => Ok(FsType::of(directory)?.is_local()),
        }
    }

    pub(crate) fn kernel_handle(
        self,
        file: BorrowedFd<'_>,
        status: &Statx,
    ) -> rustix::io::Result<KernelHandle> {
        match self {
            Self::KernelHandle => sys::name_to_handle(file, false),
            Self::KernelIdentifier => sys::name_to_handle(file, true),
            Self::BirthTime => {
                let born = sys::birth_time(status).map_or(0, |time| time.as_nanoseconds());
                Ok(derived_name(born))
            }
        }
    }
}

/// An identity that survives a reboot and a change of device number.
pub(crate) fn lasting_fs_id(
    directory: BorrowedFd<'_>,
    path: &Path,
    store: &LoggedStore,
) -> io::Result<u64> {
    let fs_type = FsType::of(directory)?;
    let (major, minor) = sys::device(&sys::status_of(directory)?);
    if fs_type == FsType::Xfs {
        return Ok(stable_hash(&[&sys::xfs_uuid(directory)?]));
    }
    let fsid = fs::fstatvfs(directory)?.f_fsid;
    if fsid == 0 || fsid == fs::makedev(major, minor) {
        let path_id = stable_hash(&[path.as_os_str().as_bytes()]);
        return fs_identity::identity_at(path_id, directory, store);
    }
    // An overlay can report the fsid of its upper layer.
    Ok(match fs_type {
        FsType::Overlay => stable_hash(&[b"overlay", &fsid.to_be_bytes()]),
        _ => fsid,
    })
}
