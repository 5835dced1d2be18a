//! The attributes that each minor version supports, and which of them can be read or set.

use nfs4_wire::attr::*;
use nfs4_wire::{Bitmap, Status};

use crate::request::require;

const MINOR_0: Bitmap = Bitmap::of(&[
    SUPPORTED_ATTRS,
    TYPE,
    FH_EXPIRE_TYPE,
    CHANGE,
    SIZE,
    LINK_SUPPORT,
    SYMLINK_SUPPORT,
    NAMED_ATTR,
    FSID,
    UNIQUE_HANDLES,
    LEASE_TIME,
    RDATTR_ERROR,
    ACL,
    ACLSUPPORT,
    CANSETTIME,
    CASE_INSENSITIVE,
    CASE_PRESERVING,
    CHOWN_RESTRICTED,
    FILEHANDLE,
    FILEID,
    FS_LOCATIONS,
    HOMOGENEOUS,
    MAXFILESIZE,
    MAXLINK,
    MAXNAME,
    MAXREAD,
    MAXWRITE,
    MODE,
    NO_TRUNC,
    NUMLINKS,
    OWNER,
    OWNER_GROUP,
    RAWDEV,
    SPACE_USED,
    TIME_ACCESS,
    TIME_ACCESS_SET,
    TIME_CREATE,
    TIME_DELTA,
    TIME_METADATA,
    TIME_MODIFY,
    TIME_MODIFY_SET,
    MOUNTED_ON_FILEID,
])
.union(OF_USAGE);
const MINOR_1: Bitmap = MINOR_0.with(SUPPATTR_EXCLCREAT).with(FS_CHARSET_CAP);
const MINOR_2: Bitmap = MINOR_1
    .with(CHANGE_ATTR_TYPE)
    .with(OPEN_ARGUMENTS)
    .with(CLONE_BLKSIZE)
    .with(MODE_UMASK)
    .with(XATTR_SUPPORT)
    .union(DELEGATED_TIMES);

/// These cost a `statvfs`.
pub(crate) const OF_USAGE: Bitmap = Bitmap::of(&[
    FILES_AVAIL,
    FILES_FREE,
    FILES_TOTAL,
    SPACE_AVAIL,
    SPACE_FREE,
    SPACE_TOTAL,
]);

/// Only a delegation's holder sets these, and only with SETATTR (RFC 9754).
pub(crate) const DELEGATED_TIMES: Bitmap = Bitmap::of(&[TIME_DELEG_ACCESS, TIME_DELEG_MODIFY]);

pub(crate) const WRITE_ONLY: Bitmap =
    Bitmap::of(&[TIME_ACCESS_SET, TIME_MODIFY_SET, MODE_UMASK]).union(DELEGATED_TIMES);

/// The attributes that EXCLUSIVE4_1 may set. The access and modify times hold its verifier.
///
/// Linux cannot set `time_create`, but clients send it wherever it can be read. As in knfsd it is
/// ignored, and left out of the reply's `attrset`.
pub(crate) const EXCLUSIVE_CREATE: Bitmap =
    Bitmap::of(&[SIZE, ACL, MODE, OWNER, OWNER_GROUP, TIME_CREATE, MODE_UMASK]);

pub(super) const WRITABLE: Bitmap = EXCLUSIVE_CREATE.union(WRITE_ONLY);

pub(crate) fn supported_in(minor: u32) -> Bitmap {
    match minor {
        0 => MINOR_0,
        1 => MINOR_1,
        _ => MINOR_2,
    }
}

/// The requested attributes that are answered. Unsupported ones are left out without an error.
pub(crate) fn readable(request: Bitmap, minor: u32) -> Result<Bitmap, Status> {
    let answered = request & supported_in(minor);
    require(!answered.intersects(WRITE_ONLY), Status::INVAL)?;
    Ok(answered)
}
