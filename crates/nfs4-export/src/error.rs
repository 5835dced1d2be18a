//! What can go wrong, in the terms of NFS.

use crate::acl::AclError;
use rustix::io::Errno;
use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Each variant but the first three stands for one NFS status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was done: repeat the call with [`Wait::Allowed`](crate::Wait::Allowed).
    #[error("the call would wait for the disk")]
    WouldBlock,
    /// A search for a handle's file has more to do, or its mount has just been released: repeat the
    /// call in a moment.
    #[error("the file has moved and is being looked for")]
    Searching,
    /// The client should try again until the disk is back.
    #[error("the file system is not mounted")]
    Unavailable,
    #[error("operation not permitted")]
    Perm,
    #[error("no such file or directory")]
    NoEnt,
    #[error("input/output error")]
    Io,
    #[error("no such device or address")]
    NxIo,
    #[error("permission denied")]
    Access,
    #[error("the name exists")]
    Exist,
    #[error("the files are in different exports or file systems")]
    XDev,
    #[error("not a directory")]
    NotDir,
    #[error("is a directory")]
    IsDir,
    #[error("is a symbolic link")]
    Symlink,
    /// NFSv4.0 has no status for this, and uses INVAL.
    #[error("the wrong type of file")]
    WrongType,
    #[error("invalid argument")]
    Inval,
    #[error("file too large")]
    FBig,
    #[error("no space left")]
    NoSpc,
    #[error("read-only export or file system")]
    ReadOnly,
    #[error("too many links")]
    MLink,
    #[error("name too long")]
    NameTooLong,
    #[error("directory not empty")]
    NotEmpty,
    #[error("quota exceeded")]
    DQuot,
    #[error("stale file handle")]
    Stale,
    #[error("malformed file handle")]
    BadHandle,
    #[error("the export wants other protection")]
    WrongSec,
    #[error("not a file name")]
    BadName,
    #[error("not a directory cookie")]
    BadCookie,
    #[error("not supported by the file system")]
    NotSupp,
    #[error(transparent)]
    Acl(#[from] AclError),
    #[error("no such extended attribute")]
    NoXattr,
    #[error("extended attribute too large")]
    XattrTooBig,
    #[error("short of resources; try again")]
    Delay,
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::PERM => Self::Perm,
            Errno::NOENT => Self::NoEnt,
            Errno::NXIO | Errno::NODEV => Self::NxIo,
            Errno::ACCESS | Errno::BUSY => Self::Access,
            Errno::EXIST => Self::Exist,
            Errno::XDEV => Self::XDev,
            Errno::NOTDIR => Self::NotDir,
            Errno::ISDIR => Self::IsDir,
            Errno::LOOP => Self::Symlink,
            Errno::INVAL => Self::Inval,
            Errno::FBIG | Errno::OVERFLOW => Self::FBig,
            Errno::NOSPC => Self::NoSpc,
            Errno::ROFS => Self::ReadOnly,
            Errno::MLINK => Self::MLink,
            Errno::NAMETOOLONG => Self::NameTooLong,
            Errno::NOTEMPTY => Self::NotEmpty,
            Errno::DQUOT => Self::DQuot,
            Errno::STALE => Self::Stale,
            Errno::OPNOTSUPP => Self::NotSupp,
            Errno::MFILE | Errno::NFILE | Errno::NOMEM => Self::Delay,
            Errno::AGAIN | Errno::INTR | Errno::TIMEDOUT => Self::Delay,
            // A FUSE daemon has died.
            Errno::NOTCONN | Errno::CONNABORTED => Self::Delay,
            _ => Self::Io,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error).map_or(Self::Io, Self::from)
    }
}

/// Why a directory cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot export {}: {cause}", path.display())]
    Export { path: PathBuf, cause: io::Error },
    #[error("cannot use the state directory {}: {cause}", path.display())]
    StateDir { path: PathBuf, cause: io::Error },
    #[error("cannot export {}: it is in the state directory", .0.display())]
    InsideStateDir(PathBuf),
    #[error("cannot export {}: {} is not a mount point, which the option `mp` requires", path.display(), wanted.display())]
    NotMounted { path: PathBuf, wanted: PathBuf },
    #[error("cannot export {}: its file system has the same identity as that of {}, as a cloned disk does; give each its own `fsid=`", path.display(), other.display())]
    Cloned { path: PathBuf, other: PathBuf },
    #[error("cannot serve files without {what}: {cause}")]
    System {
        what: &'static str,
        cause: io::Error,
    },
}

impl SetupError {
    pub(crate) fn lacking<E: Into<io::Error>>(what: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::System {
            what,
            cause: cause.into(),
        }
    }
}
