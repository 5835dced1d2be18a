//! Reading the attributes of files and file systems.

use crate::error::{Error, Result};
use crate::fs::Node;
use crate::ops::Exports;
use crate::threads::{MayWait, Wait};
use rustix::fs::{self, AtFlags, Statx, StatxFlags, StatxTimestamp};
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

/// A time since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl Timestamp {
    pub(crate) fn of(stamp: StatxTimestamp) -> Self {
        Self {
            seconds: stamp.tv_sec,
            nanoseconds: stamp.tv_nsec,
        }
    }

    pub(crate) fn as_nanoseconds(self) -> u64 {
        (self.seconds as u64)
            .wrapping_mul(1_000_000_000)
            .wrapping_add(self.nanoseconds.into())
    }
}

/// The number of a device file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    pub file_type: FileType,
    /// The twelve permission bits.
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    /// In bytes.
    pub space_used: u64,
    pub device: Device,
    pub atime: Timestamp,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
    pub btime: Option<Timestamp>,
    pub change: u64,
    pub fsid: u64,
    pub fileid: u64,
    pub mounted_on_fileid: u64,
}

impl Attributes {
    pub(crate) fn new(status: &Statx, change: u64, fsid: u64) -> Self {
        Self {
            file_type: file_type(status),
            mode: u32::from(status.stx_mode) & 0o7777,
            links: status.stx_nlink,
            uid: status.stx_uid,
            gid: status.stx_gid,
            size: status.stx_size,
            space_used: status.stx_blocks.saturating_mul(512),
            device: Device {
                major: status.stx_rdev_major,
                minor: status.stx_rdev_minor,
            },
            atime: Timestamp::of(status.stx_atime),
            mtime: Timestamp::of(status.stx_mtime),
            ctime: Timestamp::of(status.stx_ctime),
            btime: birth_time(status),
            change,
            fsid,
            fileid: status.stx_ino,
            mounted_on_fileid: status.stx_ino,
        }
    }
}

/// How full a file system is. "Available" leaves out what is reserved for root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FsUsage {
    pub bytes_total: u64,
    pub bytes_free: u64,
    pub bytes_available: u64,
    pub files_total: u64,
    pub files_free: u64,
    pub files_available: u64,
}

/// What a file system allows, at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FsLimits {
    pub max_name: u32,
    /// What the ranges of a clone must be aligned to.
    pub clone_block: u32,
    pub has_xattrs: bool,
    pub has_acls: bool,
}

impl Exports {
    pub fn attributes(&self, node: &Node, wait: Wait) -> Result<Attributes> {
        if node.is_virtual() {
            return self.virtual_attributes(node);
        }
        node.fs().check_wait(wait)?;
        let (status, change) = node.status_and_change_attribute(wait)?;
        let mut attributes = Attributes::new(&status, change, node.handle().fsid());
        if node.fs().may_be_root(&status) {
            attributes.mounted_on_fileid = self.mounted_on(node.handle(), wait)?;
        }
        Ok(attributes)
    }

    /// The usage of the file system that holds `node`.
    pub fn usage(&self, node: &Node, may_wait: MayWait) -> Result<FsUsage> {
        may_wait.check();
        let status = fs::fstatvfs(node.fd())?;
        let bytes = |blocks: u64| blocks.saturating_mul(status.f_frsize);
        Ok(FsUsage {
            bytes_total: bytes(status.f_blocks),
            bytes_free: bytes(status.f_bfree),
            bytes_available: bytes(status.f_bavail),
            files_total: status.f_files,
            files_free: status.f_ffree,
            files_available: status.f_favail,
        })
    }

    /// The limits of the file system that holds `node`, without a system call.
    pub fn limits(&self, node: &Node) -> FsLimits {
        FsLimits {
            max_name: node.fs().properties.max_name,
            clone_block: node.fs().properties.block_size,
            has_xattrs: node.fs().properties.has_xattrs,
            has_acls: node.fs().properties.has_acls,
        }
    }

    /// The text of a symlink.
    pub fn readlink(&self, node: &Node, may_wait: MayWait) -> Result<Vec<u8>> {
        may_wait.check();
        if node.file_type() != FileType::Symlink {
            return Err(Error::WrongType);
        }
        node.status()?;
        Ok(fs::readlinkat(node.fd(), c"", Vec::new())?.into_bytes())
    }
}

pub(crate) fn now() -> Timestamp {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    Timestamp {
        seconds: now.tv_sec,
        nanoseconds: now.tv_nsec as u32,
    }
}

pub(crate) fn status_of(file: BorrowedFd<'_>) -> rustix::io::Result<Statx> {
    fs::statx(
        file,
        c"",
        AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW,
        WANTED,
    )
}

pub(crate) fn device(status: &Statx) -> (u32, u32) {
    (status.stx_dev_major, status.stx_dev_minor)
}

pub(crate) fn is_mount_root(status: &Statx) -> bool {
    status
        .stx_attributes
        .contains(fs::StatxAttributes::MOUNT_ROOT)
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

pub(crate) fn birth_time(status: &Statx) -> Option<Timestamp> {
    (status.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| Timestamp::of(status.stx_btime))
}
