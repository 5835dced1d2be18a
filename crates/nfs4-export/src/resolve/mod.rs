//! Finds the file of a handle where the kernel will not open it by handle.
//!
//! An index remembers each file's parent and name. It is only a hint: what it leads to is checked
//! against the handle, and when it leads nowhere the export is searched.

mod covered_inodes;
mod identify;
mod prune;
mod search;
mod subtree;

pub(crate) use covered_inodes::CoveredInodes;
pub(crate) use search::ScanCache;
pub(crate) use subtree::{DIRECTORY_FLAGS, Subtree};

use crate::attributes;
use crate::error::{Error, Result};
use crate::fs::OpenedFile;
use crate::handle::{Handle, InodeKey};
use crate::ops::{ENTRY_FLAGS, Exports, STAY_INSIDE};
use crate::records::Dentry;
use crate::threads::MayWait;
use rustix::fs::{self, Mode};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

/// How long something that is missing is not searched for again.
pub(crate) const MISSING_FOR: Duration = Duration::from_secs(10);

/// A shortage of descriptors or a disk error must not pass for a file that is not there.
pub(crate) fn unless_absent<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error @ (Error::Delay | Error::Io)) => Err(error),
        other => Ok(other.ok()),
    }
}

impl Exports {
    /// Where a handle's file is, for people to read. After `Searching`, ask again.
    pub fn path_of(&self, handle: &Handle, may_wait: MayWait) -> Result<PathBuf> {
        may_wait.check();
        let subtree = self.subtree_of(handle, may_wait.into())?;
        let path = subtree.path_of(self.resolve(handle, may_wait.into())?.fd())?;
        // The kernel may not know the name of a file that was opened by handle.
        if path.parent().is_some() || *handle == subtree.root {
            return Ok(path);
        }
        Ok(subtree.path_of(self.locate(&subtree, handle)?.fd.as_fd())?)
    }

    pub(crate) fn locate(&self, subtree: &Subtree, handle: &Handle) -> Result<OpenedFile> {
        if *handle == subtree.root {
            return Ok(subtree.open_root()?);
        }
        let key = handle.key();
        if self.names.was_just_removed(key) {
            return Err(Error::Stale);
        }
        let expected_inode = || match &subtree.fs.registry {
            Some(registry) => registry.expected_inode(handle),
            None => Ok(Some(key.inode)),
        };
        expected_inode()?;
        match self.follow_hints(subtree, key)? {
            Some(found) if found.handle == *handle => Ok(found),
            // The inode number has passed to another file.
            Some(found) if found.status.stx_ino == key.inode && !subtree.fs.is_overlay() => {
                Err(Error::Stale)
            }
            _ => self.search(subtree, handle, expected_inode()?),
        }
    }

    /// Whatever is where a file was last seen.
    fn follow_hints(&self, subtree: &Subtree, key: InodeKey) -> Result<Option<OpenedFile>> {
        let follow = || {
            let mut parent = subtree.root.key().inode;
            let path = self.names.path_from(parent, key).ok_or(Error::NoEnt)?;
            let (last, way) = path.split_last().ok_or(Error::NoEnt)?;
            let open = |directory: BorrowedFd<'_>, name: &[u8]| {
                fs::openat2(directory, name, ENTRY_FLAGS, Mode::empty(), STAY_INSIDE)
            };
            let identify = |dentry: Dentry<'_>| {
                let file = open(dentry.directory, dentry.name)?;
                let status = attributes::status_of(file.as_fd())?;
                let within = (subtree.root.origin(), &*subtree.fs);
                self.identify(within, Some(dentry), (file, status), |_| true)
            };
            let mut reached: Option<OwnedFd> = None;
            for name in way {
                let directory = reached.as_ref().unwrap_or(&subtree.directory).as_fd();
                // A record knows a file by its directory's number.
                reached = Some(if subtree.fs.registry.is_some() {
                    let found = identify(Dentry {
                        directory,
                        parent,
                        name,
                    })?;
                    parent = found.status.stx_ino;
                    found.fd
                } else {
                    open(directory, name)?
                });
            }
            let directory = reached.as_ref().unwrap_or(&subtree.directory).as_fd();
            identify(Dentry {
                directory,
                parent,
                name: last,
            })
        };
        unless_absent(follow())
    }
}
