//! Reading and writing a file's ACLs.

use super::Node;
use crate::acl::{Ace, AclError, PosixAcl, StoredAcl};
use crate::error::{Error, Result};
use crate::sys::{ACCESS_ACL, DEFAULT_ACL, FileType, MAX_XATTR_BYTES, proc_path};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;
use std::ffi::CStr;

impl StoredAcl {
    /// The POSIX ACLs for a file of this type, on the file system that holds `neighbour`.
    pub(crate) fn for_file(aces: &[Ace], file_type: FileType, neighbour: &Node) -> Result<Self> {
        if !neighbour.fs().properties().has_acls {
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
            return write_acl(node, ACCESS_ACL, Some(&self.access));
        }
        let old_default = read_acl(node, DEFAULT_ACL, MAX_XATTR_BYTES)?;
        write_acl(node, DEFAULT_ACL, self.default.as_ref())?;
        write_acl(node, ACCESS_ACL, Some(&self.access)).inspect_err(|_| {
            // Half an ACL must not stay. The first error is the one to report.
            let _ = write_acl(node, DEFAULT_ACL, old_default.as_ref());
        })
    }
}

fn write_acl(node: &Node, name: &CStr, acl: Option<&PosixAcl>) -> Result<()> {
    let path = proc_path(node.fd());
    let written = match acl {
        Some(acl) => fs::setxattr(path, name, &acl.to_xattr(), XattrFlags::empty()),
        None => fs::removexattr(path, name),
    };
    match written {
        Err(Errno::NODATA) if acl.is_none() => Ok(()),
        Err(Errno::TOOBIG | Errno::RANGE) => Err(AclError::TooLong.into()),
        Err(Errno::OPNOTSUPP) => Err(AclError::NotSupported.into()),
        written => Ok(written?),
    }
}

/// Tries a buffer of `first_try` bytes before one of the largest size.
pub(crate) fn read_acl(node: &Node, name: &CStr, first_try: usize) -> Result<Option<PosixAcl>> {
    let read = |capacity| {
        let mut value = Vec::with_capacity(capacity);
        fs::getxattr(proc_path(node.fd()), name, spare_capacity(&mut value)).map(|_| value)
    };
    let value = match read(first_try) {
        Err(Errno::RANGE) if first_try < MAX_XATTR_BYTES => read(MAX_XATTR_BYTES),
        value => value,
    };
    match value {
        Ok(value) => PosixAcl::from_xattr(&value).map(Some).ok_or(Error::Io),
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
