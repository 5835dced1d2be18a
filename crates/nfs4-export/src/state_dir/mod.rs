//! Keeps clients away from the state directory, wherever it lies. `StateDir` is immutable.

mod redb_table;

pub(crate) use redb_table::RedbTable;

use crate::error::{Error, Result};
use crate::sys::{self, DeviceNumber};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Statx, StatxFlags};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

/// A device and an inode number.
type Location = (DeviceNumber, u64);

fn location(status: &Statx) -> Location {
    (sys::device(status), status.stx_ino)
}

pub(crate) struct StateDir {
    path: PathBuf,
    location: Location,
    /// The directories and symlinks on the way to the state directory. A client that could move one
    /// could have the next start find a state directory, and a handle key, of its own making.
    path_inodes: Vec<Location>,
    /// Keeps the inode number from being reused.
    _held: OwnedFd,
}

impl StateDir {
    pub(crate) fn open(given: &Path) -> io::Result<Self> {
        let path = given.canonicalize()?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let held = fs::open(&path, flags, Mode::empty())?;
        let (absolute, mut path_inodes) = (std::path::absolute(given)?, Vec::new());
        for step in absolute.ancestors().chain(path.ancestors()) {
            let status = fs::statx(CWD, step, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::INO)?;
            path_inodes.push(location(&status));
        }
        Ok(Self {
            path,
            location: location(&sys::status_of(held.as_fd())?),
            path_inodes,
            _held: held,
        })
    }

    pub(crate) fn contains(&self, canonical: &Path) -> bool {
        canonical.starts_with(&self.path)
    }

    pub(crate) fn is_at(&self, device: DeviceNumber, inode: u64) -> bool {
        self.location == (device, inode)
    }

    pub(crate) fn is(&self, status: &Statx) -> bool {
        self.location == location(status)
    }

    /// Refuses to let a client take away the name of a file that leads to the state directory.
    pub(crate) fn permit_unlinking(&self, status: &Statx) -> Result<()> {
        if self.path_inodes.contains(&location(status)) {
            return Err(Error::Access);
        }
        Ok(())
    }
}
