//! The files of this program: the one that runs, and the one that is installed in its place.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use rustix::fs::{Mode, OFlags};

/// It leads to the running program even after that has been removed.
pub const RUNNING: &str = "/proc/self/exe";

/// The path by which the program was started, with its symlinks, so that it leads to a later
/// release too. Call it before the working directory changes.
pub fn installed_path() -> io::Result<PathBuf> {
    let executed = nfs4_export::executed_path().map(|it| OsStr::from_bytes(it.to_bytes()));
    let is_descriptor = |path: &Path| path.starts_with("/proc") || path.starts_with("/dev/fd");
    if let Some(path) = executed.map(Path::new).filter(|it| !is_descriptor(it)) {
        return path::absolute(path);
    }
    let real = env::current_exe()?;
    let kept = real.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    Ok(kept.map_or(real.clone(), |it| OsStr::from_bytes(it).into()))
}

pub fn is_running(path: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    inode(path).is_some_and(|it| Some(it) == inode(RUNNING.as_ref()))
}

/// Needs no right to read the file.
pub fn open(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path.as_ref(), flags, Mode::empty())?)
}

pub fn path_of(opened: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", opened.as_raw_fd()).into()
}

pub fn has_file_capabilities(path: impl AsRef<Path>) -> bool {
    rustix::fs::getxattr(path.as_ref(), "security.capability", &mut [0_u8; 0][..]).is_ok()
}
