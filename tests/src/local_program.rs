//! A local program that takes `fcntl` locks, and the server's descriptors that can get in its way.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;

use crate::{Fixture, Server};

pub struct LocalProgram(File);

impl LocalProgram {
    pub fn open(fixture: &Fixture) -> Self {
        Self::at(&fixture.server.path("file"))
    }

    pub fn at(path: &Path) -> Self {
        Self(File::options().read(true).write(true).open(path).unwrap())
    }

    fn request(kind: i32, start: i64, length: i64) -> libc::flock {
        libc::flock {
            l_type: kind as i16,
            l_whence: 0,
            l_start: start,
            l_len: length,
            l_pid: 0,
        }
    }

    /// Uses `F_OFD_GETLK`, which unlike a lock cannot make one of the server's locks fail.
    pub fn finds_locked(&self, start: i64, length: i64) -> bool {
        let mut lock = Self::request(libc::F_WRLCK, start, length);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock)).unwrap();
        i32::from(lock.l_type) != libc::F_UNLCK
    }

    /// Returns whether the lock was granted.
    pub fn set(&self, kind: i32, start: i64, length: i64) -> bool {
        let lock = Self::request(kind, start, length);
        match fcntl(&self.0, FcntlArg::F_OFD_SETLK(&lock)) {
            Err(Errno::EAGAIN) => false,
            outcome => outcome.map(|_| true).unwrap(),
        }
    }

    pub fn lock(&self, start: i64, length: i64) -> bool {
        self.set(libc::F_WRLCK, start, length)
    }
}

/// The server's descriptors of files at or below a path.
pub fn descriptors_under(server: &Server, top: &Path) -> Vec<(PathBuf, OFlag)> {
    let process = PathBuf::from(format!("/proc/{}", server.pid()));
    let describe = |entry: fs::DirEntry| {
        let path = fs::read_link(entry.path())
            .ok()
            .filter(|it| it.starts_with(top))?;
        let info = fs::read_to_string(process.join("fdinfo").join(entry.file_name())).ok()?;
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = i32::from_str_radix(flags.trim(), 8).unwrap();
        Some((path, OFlag::from_bits_retain(flags)))
    };
    let entries = fs::read_dir(process.join("fd")).unwrap();
    entries.flatten().filter_map(describe).collect()
}
