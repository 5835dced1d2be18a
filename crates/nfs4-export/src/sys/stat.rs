//! `statx`, and reading its result.

use super::Timestamp;
use rustix::fs::{self, AtFlags, Statx, StatxAttributes, StatxFlags};
use std::os::fd::BorrowedFd;

pub(crate) const WANTED: StatxFlags = StatxFlags::BASIC_STATS
    .union(StatxFlags::BTIME)
    .union(StatxFlags::MNT_ID);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    Regular,
    Directory,
    Symlink,
    BlockDevice,
    CharacterDevice,
    Socket,
    Fifo,
}

pub(crate) fn status_of(file: BorrowedFd<'_>) -> rustix::io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    fs::statx(file, c"", flags, WANTED)
}

/// Like [`status_of`], without asking a FUSE daemon or another machine.
pub(crate) fn cached_status_of(file: BorrowedFd<'_>) -> rustix::io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    fs::statx(file, c"", flags, WANTED)
}

pub(crate) fn device(status: &Statx) -> DeviceNumber {
    (status.stx_dev_major, status.stx_dev_minor)
}

pub(crate) fn is_mount_root(status: &Statx) -> bool {
    status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

pub(crate) fn file_type(status: &Statx) -> FileType {
    match fs::FileType::from_raw_mode(status.stx_mode.into()) {
        fs::FileType::RegularFile => FileType::Regular,
        fs::FileType::Directory => FileType::Directory,
        fs::FileType::Symlink => FileType::Symlink,
        fs::FileType::BlockDevice => FileType::BlockDevice,
        fs::FileType::CharacterDevice => FileType::CharacterDevice,
        fs::FileType::Fifo => FileType::Fifo,
        // A file of no known type is, like a socket, one that the server never opens.
        fs::FileType::Socket | fs::FileType::Unknown => FileType::Socket,
    }
}

pub(crate) fn ctime(status: &Statx) -> u64 {
    Timestamp::of(status.stx_ctime).as_nanoseconds()
}

pub(crate) fn mtime(status: &Statx) -> u64 {
    Timestamp::of(status.stx_mtime).as_nanoseconds()
}

pub(crate) fn birth_time(status: &Statx) -> Option<Timestamp> {
    (status.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| Timestamp::of(status.stx_btime))
}

/// A major and a minor number.
pub(crate) type DeviceNumber = (u32, u32);
