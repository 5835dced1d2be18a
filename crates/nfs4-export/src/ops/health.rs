//! Finding out whether an export's file system works.

use super::*;
use std::io;

impl ServedExport {
    /// Lists the root, and if any client may write, makes and syncs an unnamed file in it: a frozen
    /// file system still answers reads. It waits for as long as the file system does.
    pub fn check_health(&self) -> io::Result<()> {
        let root = match fs::open(&self.spec.path, crate::sys::DIRECTORY_FLAGS, Mode::empty()) {
            Err(Errno::NOENT) => Err(io::Error::other("it has been removed")),
            opened => opened.map_err(failed_to("open it")),
        }?;
        rustix::fs::Dir::read_from(&root)
            .and_then(|mut entries| entries.next().transpose())
            .map_err(failed_to("list it"))?;
        if !self.spec.has_writers() {
            return Ok(());
        }
        match write_unnamed_file(&root) {
            // Clients can still use a file system that is full, has no unnamed files, or has a root
            // that the server may not write. A frozen one blocks before it gives these errors.
            Err(Errno::NOSPC | Errno::DQUOT | Errno::OPNOTSUPP | Errno::ACCESS | Errno::PERM) => {
                Ok(())
            }
            outcome => outcome.map_err(failed_to("write to it")),
        }
    }
}

fn write_unnamed_file(directory: &OwnedFd) -> rustix::io::Result<()> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = fs::openat(directory, c".", flags, Mode::empty())?;
    rustix::io::write(&file, b"nfs4d")?;
    fs::fsync(file)
}

fn failed_to(step: &'static str) -> impl Fn(Errno) -> io::Error {
    move |errno| io::Error::new(errno.kind(), format!("cannot {step}: {errno}"))
}
