//! Names and limits of extended attributes, and whether a file system has them.

use rustix::fs;
use rustix::io::Errno;
use std::ffi::CStr;
use std::os::fd::BorrowedFd;

/// Linux's limit on a value, and on a file's list of names.
pub(crate) const MAX_XATTR_BYTES: usize = 64 << 10;

/// Whether a directory's file system stores attributes in the `user.` namespace.
pub(crate) fn supports_xattrs(directory: BorrowedFd<'_>) -> bool {
    fs::fgetxattr(directory, c"user.any", &mut [0u8; 0]) != Err(Errno::OPNOTSUPP)
}

pub(crate) const ACCESS_ACL: &CStr = c"system.posix_acl_access";

pub(crate) const DEFAULT_ACL: &CStr = c"system.posix_acl_default";

pub(crate) fn supports_acls(directory: BorrowedFd<'_>) -> bool {
    let found = fs::fgetxattr(directory, ACCESS_ACL, &mut [0u8; 0]);
    matches!(found, Ok(_) | Err(Errno::NODATA))
}
