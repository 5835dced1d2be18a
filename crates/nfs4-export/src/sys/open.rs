//! Opening a file relative to a descriptor, and never through a symlink.

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

pub(crate) const ENTRY_FLAGS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(crate) const NO_ESCAPE: ResolveFlags = ResolveFlags::NO_SYMLINKS.union(ResolveFlags::BENEATH);

pub(crate) const STAY_INSIDE: ResolveFlags = NO_ESCAPE.union(ResolveFlags::NO_XDEV);

pub(crate) const DIRECTORY_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);

/// `openat2`, for a file that exists.
pub(crate) fn open_at(
    directory: impl AsFd,
    path: impl rustix::path::Arg,
    flags: OFlags,
    how: ResolveFlags,
) -> rustix::io::Result<OwnedFd> {
    fs::openat2(directory, path, flags, Mode::empty(), how)
}

/// A path that leads to an open file, for calls that take no descriptor or refuse `O_PATH`.
pub(crate) fn proc_path(file: BorrowedFd<'_>) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// `/proc/self/fd` and a name in it, which lead to an open file.
pub(crate) type ProcLink<'a> = (BorrowedFd<'a>, rustix::path::DecInt);
