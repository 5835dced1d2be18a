//! Finding out whether a directory's file system works.

use crate::sys::DIRECTORY_FLAGS;
use rustix::fs::{self, Dir, Mode, OFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

/// Lists the directory, and if it `is_writable`, makes and syncs an unnamed file in it: a frozen file
/// system still answers reads. It waits for as long as the file system does.
pub(crate) fn check_directory(path: &Path, is_writable: bool) -> io::Result<()> {
    let root = match fs::open(path, DIRECTORY_FLAGS, Mode::empty()) {
        Err(Errno::NOENT) => Err(io::Error::new(
            io::ErrorKind::NotFound,
            "it has been removed",
        )),
        opened => opened.map_err(failed_to("open it")),
    }?;
    Dir::read_from(&root)
        .and_then(|mut entries| entries.next().transpose())
        .map_err(failed_to("list it"))?;
    if !is_writable {
        return Ok(());
    }
    match write_unnamed_file(&root) {
        // Clients can still use a file system that is full, has no unnamed files, or has a root
        // that the server may not write. A frozen one blocks before it gives these errors.
        Err(Errno::NOSPC | Errno::DQUOT | Errno::OPNOTSUPP | Errno::ACCESS | Errno::PERM) => Ok(()),
        outcome => outcome.map_err(failed_to("write to it")),
    }
}

fn write_unnamed_file(directory: &OwnedFd) -> rustix::io::Result<()> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = fs::openat(directory, c".", flags, Mode::empty())?;
    rustix::io::write(&file, b"nfs4d")?;
    fs::fsync(file)
}

pub(super) fn failed_to(step: &'static str) -> impl Fn(Errno) -> io::Error {
    move |errno| io::Error::new(errno.kind(), format!("cannot {step}: {errno}"))
}
