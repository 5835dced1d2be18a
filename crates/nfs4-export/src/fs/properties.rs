//! What one file system allows and stores.

use super::{Capabilities, backing};
use crate::name::Name;
use crate::sys::{CtimeKind, FsType, supports_acls, supports_xattrs};
use rustix::fs::{self, Statx};
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

pub(crate) struct FsProperties {
    pub(crate) fs_type: FsType,
    pub(crate) max_name: u32,
    pub(crate) block_size: u32,
    pub(crate) has_acls: bool,
    pub(crate) has_xattrs: bool,
    pub(crate) ctime: CtimeKind,
    is_mergerfs: bool,
    /// Probed when a client first asks, which most clients do only to mount.
    pub(crate) capabilities: OnceLock<Capabilities>,
    /// Probed once there is a name to try.
    pub(super) ignores_case: OnceLock<bool>,
}

impl FsProperties {
    pub(crate) fn probe(directory: BorrowedFd<'_>, status: &Statx) -> rustix::io::Result<Self> {
        let file_system = fs::fstatvfs(directory)?;
        let fs_type = FsType::of(directory)?;
        let has_xattrs = supports_xattrs(directory);
        Ok(Self {
            fs_type,
            max_name: match file_system.f_namemax {
                // A FUSE daemon need not say.
                0 => Name::MAX_LEN as u32,
                stated => stated.min(Name::MAX_LEN as u64) as u32,
            },
            block_size: file_system.f_frsize as u32,
            // For a daemon without extended attributes, FUSE says that the file has no ACL yet.
            has_acls: supports_acls(directory) && (has_xattrs || fs_type != FsType::Fuse),
            has_xattrs,
            ctime: fs_type.ctime(status),
            is_mergerfs: fs_type == FsType::Fuse && backing::first_branch(directory).is_some(),
            capabilities: OnceLock::new(),
            ignores_case: OnceLock::new(),
        })
    }

    /// A file's attributes, with the timestamps that best show its changes.
    pub(crate) fn showing_changes(&self, file: BorrowedFd<'_>, status: Statx) -> Statx {
        match self.is_mergerfs {
            true => backing::with_latest_ctime(file, status),
            false => status,
        }
    }
}
