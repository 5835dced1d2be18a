//! The kinds of file system, and how they store names and times.

use super::{birth_time, name_to_handle};
use rustix::fs::{self, Statx};
use std::os::fd::BorrowedFd;

/// Each value is the magic number that `statfs` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub(crate) enum FsType {
    Ext4 = 0xEF53,
    Xfs = 0x5846_5342,
    Btrfs = 0x9123_683E,
    Zfs = 0x2FC1_2FC1,
    F2fs = 0xF2F5_2010,
    Bcachefs = 0xCA45_1A4E,
    Tmpfs = 0x0102_1994,
    Ramfs = 0x8584_58F6,
    Overlay = 0x794C_7630,
    Squashfs = 0x7371_7368,
    Erofs = 0xE0F5_E1E2,
    Iso9660 = 0x9660,
    Fat = 0x4D44,
    Exfat = 0x2011_BAB0,
    Ntfs = 0x5346_544E,
    Fuse = 0x6573_5546,
    Autofs = 0x0187,
    Unknown = 0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CtimeKind {
    /// Once it has been read, it differs after the next change, however soon that is.
    Fine,
    /// Every change sets it to the present tick.
    Coarse,
    /// It may be missing, or a copy of mtime.
    Unreliable,
}

impl FsType {
    pub(crate) fn of(file: BorrowedFd<'_>) -> rustix::io::Result<Self> {
        const NTFS3: u32 = 0x7366_746E;
        Ok(match magic_of(file)? {
            NTFS3 => Self::Ntfs,
            magic => Self::from_repr(magic).unwrap_or(Self::Unknown),
        })
    }

    /// Whether the file system answers for an open inode from memory, and by the usual permission
    /// rules.
    pub(crate) fn is_local(self) -> bool {
        matches!(self, Self::Ext4 | Self::Xfs | Self::Btrfs | Self::Tmpfs)
    }

    /// Whether each change to a directory is known to set its ctime, and none can lie in a loop.
    pub(crate) fn has_plain_directories(self) -> bool {
        self.is_local() || self == Self::Overlay
    }

    pub(crate) fn is_image(self) -> bool {
        matches!(self, Self::Squashfs | Self::Erofs | Self::Iso9660)
    }

    /// Whether `d_off` leads to the same place after other entries have come and gone.
    ///
    /// On tmpfs it is a position before Linux 6.6. Later kernels give each entry a lasting offset,
    /// but several of them repeat entries if the one at the offset has been removed.
    pub(crate) fn has_lasting_offsets(self) -> bool {
        matches!(self, Self::Ext4 | Self::Xfs | Self::Btrfs | Self::Zfs) || self.is_image()
    }

    /// `status` is that of any file.
    pub(crate) fn ctime(self, status: &Statx) -> CtimeKind {
        // An ext4 with 128-byte inodes has room for neither a birth time nor nanoseconds.
        let is_fine = || kernel_version() >= (6, 13) && birth_time(status).is_some();
        match self {
            Self::Ext4 | Self::Xfs | Self::Btrfs if is_fine() => CtimeKind::Fine,
            Self::Fat | Self::Exfat | Self::Ntfs | Self::Fuse | Self::Unknown => {
                CtimeKind::Unreliable
            }
            // Even since Linux 6.13, tmpfs stamps a directory with the time of the file that was
            // linked or unlinked.
            _ => CtimeKind::Coarse,
        }
    }
}

pub(crate) fn magic_of(file: BorrowedFd<'_>) -> rustix::io::Result<u32> {
    Ok(fs::fstatfs(file)?.f_type as u32)
}

pub(crate) fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Whether `crossmnt` may lead into a file system. `/proc` and the like would expose the server itself.
pub(crate) fn holds_ordinary_files(directory: BorrowedFd<'_>) -> bool {
    const CGROUP2: u32 = 0x6367_7270;
    FsType::of(directory)
        .is_ok_and(|it| it.is_local() || matches!(it, FsType::Overlay | FsType::Autofs))
        || (name_to_handle(directory, false).is_ok()
            && magic_of(directory).is_ok_and(|magic| magic != CGROUP2))
}
