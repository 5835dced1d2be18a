//! The attributes of files and file systems, as they are read and as they are set.

use crate::acl::Ace;
use crate::error::{Error, Result};
use crate::sys::{FileType, NO_ID, Timestamp, birth_time, file_type};
use rustix::fs::Statx;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FsLimits {
    pub max_name: u32,
    /// What the ranges of a clone must be aligned to.
    pub clone_block: u32,
    pub has_xattrs: bool,
    pub has_acls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewTime {
    /// The server's time.
    Now,
    At(Timestamp),
}

/// The attributes to set; the others are left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewAttributes {
    pub size: Option<u64>,
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Option<NewTime>,
    pub mtime: Option<NewTime>,
    /// Overrides the permission bits of `mode` (RFC 8881 section 6.4.1.3).
    pub acl: Option<Vec<Ace>>,
    /// Taken from the `mode` of a new file, unless its directory has a default ACL (RFC 8275).
    pub umask: u32,
}

bitflags::bitflags! {
    /// The attributes that were set.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Applied: u8 {
        const SIZE = 0x01;
        const MODE = 0x02;
        const UID = 0x04;
        const GID = 0x08;
        const ATIME = 0x10;
        const MTIME = 0x20;
        const ACL = 0x40;
    }
}

impl NewAttributes {
    /// Refuses values that the kernel would take for something else.
    pub(crate) fn validate(&self) -> Result<()> {
        let bad_time =
            |time| matches!(time, Some(NewTime::At(at)) if at.nanoseconds >= 1_000_000_000);
        if self.size.is_some_and(|size| size > i64::MAX as u64) {
            return Err(Error::FBig);
        }
        if self.mode.is_some_and(|mode| mode > 0o7777)
            || [self.uid, self.gid].contains(&Some(NO_ID))
            || bad_time(self.atime)
            || bad_time(self.mtime)
        {
            return Err(Error::Inval);
        }
        Ok(())
    }
}
