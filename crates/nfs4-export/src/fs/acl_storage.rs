//! Reading and writing a file's ACLs.

use super::Node;
use crate::acl::{Ace, AclError, PosixAcl, StoredAcl};
use crate::attributes::FileType;
use crate::credentials::ExportCaller;
use crate::error::{Error, Result};
use crate::ops::{Exports, LONGEST_VALUE, path_of};
use crate::threads::{MayWait, Wait};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, Statx, XattrFlags};
use rustix::io::Errno;
use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

const ACCESS: &CStr = c"system.posix_acl_access";
const DEFAULT: &CStr = c"system.posix_acl_default";

/// Whether a directory's file system has POSIX ACLs.
pub(crate) fn supports_acls(directory: BorrowedFd<'_>) -> bool {
    let found = fs::fgetxattr(directory, ACCESS, &mut [0u8; 0]);
    matches!(found, Ok(_) | Err(Errno::NODATA))
}

impl Node {
    /// Whether a check of permission, for another than the file's owner, may wait for the disk. The
    /// kernel reads the ACL for the first such check, and then keeps it with the inode.
    pub(crate) fn must_read_acl(&self, status: &Statx) -> bool {
        let fs = self.fs();
        // An ACL counts only if the file's group has some right.
        fs.properties.has_acls
            && fs.is_local()
            && status.stx_mode & 0o070 != 0
            && !self.is_acl_loaded().load(Relaxed)
    }

    /// Comes before a check of `caller`'s permission, which then does not wait.
    pub(crate) fn load_acl(&self, caller: &ExportCaller, status: &Statx, wait: Wait) -> Result<()> {
        if !self.must_read_acl(status) {
            return Ok(());
        }
        if wait == Wait::Never {
            let is_owner = caller.surely_has_uid(status.stx_uid) && !caller.keeps_servers_uid();
            return is_owner.then_some(()).ok_or(Error::WouldBlock);
        }
        // The check reports what is wrong.
        let _ = fs::getxattr(path_of(self), ACCESS, &mut [0u8; 0]);
        self.is_acl_loaded().store(true, Relaxed);
        Ok(())
    }
}

impl Exports {
    /// A file's ACL, which anyone may read, unless its file system has none.
    pub fn acl(&self, node: &Node, may_wait: MayWait) -> Result<Option<Vec<Ace>>> {
        may_wait.check();
        if !node.fs().properties.has_acls {
            return Ok(None);
        }
        let is_directory = node.file_type() == FileType::Directory;
        let _update = node.lock_for_update();
        let mode = node.status()?.stx_mode;
        let access = match node.file_type() {
            FileType::Symlink => None,
            _ => read(node, ACCESS)?,
        };
        let stored = StoredAcl {
            access: access.unwrap_or_else(|| PosixAcl::of_mode(mode)),
            default: if is_directory {
                read(node, DEFAULT)?
            } else {
                None
            },
        };
        Ok(Some(stored.to_aces(is_directory)))
    }
}

impl StoredAcl {
    /// What to store for a file of this type, on the file system that holds `neighbour`.
    pub(crate) fn for_file(aces: &[Ace], file_type: FileType, neighbour: &Node) -> Result<Self> {
        if !neighbour.fs().properties.has_acls {
            return Err(AclError::NotSupported.into());
        }
        if file_type == FileType::Symlink {
            return Err(AclError::Symlink.into());
        }
        Ok(Self::from_aces(aces, file_type == FileType::Directory)?)
    }

    /// Replaces a file's ACLs, and with them its permission bits, with this thread's rights.
    pub(crate) fn store(&self, node: &Node) -> Result<()> {
        if node.file_type() != FileType::Directory {
            return write(node, ACCESS, Some(&self.access));
        }
        let old_default = read(node, DEFAULT)?;
        write(node, DEFAULT, self.default.as_ref())?;
        write(node, ACCESS, Some(&self.access)).inspect_err(|_| {
            // Half an ACL must not stay. The first error is the one to report.
            let _ = write(node, DEFAULT, old_default.as_ref());
        })
    }
}

fn read(node: &Node, name: &CStr) -> Result<Option<PosixAcl>> {
    let mut value = Vec::with_capacity(LONGEST_VALUE);
    match fs::getxattr(path_of(node), name, spare_capacity(&mut value)) {
        Ok(_) => PosixAcl::from_xattr(&value).map(Some).ok_or(Error::Io),
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

fn write(node: &Node, name: &CStr, acl: Option<&PosixAcl>) -> Result<()> {
    let written = match acl {
        Some(acl) => fs::setxattr(path_of(node), name, &acl.to_xattr(), XattrFlags::empty()),
        None => fs::removexattr(path_of(node), name),
    };
    match written {
        Err(Errno::NODATA) if acl.is_none() => Ok(()),
        Err(Errno::TOOBIG | Errno::RANGE) => Err(AclError::TooLong.into()),
        Err(Errno::OPNOTSUPP) => Err(AclError::NotSupported.into()),
        written => Ok(written?),
    }
}
