//! The inode numbers that mounts cover. Only a listing of the directory above shows them.

use crate::fs::InodeLocation;
use crate::handle::stable_hash;
use crate::sys::{self, DIRECTORY_FLAGS};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{self, Dir, Mode};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

/// A smaller directory is read each time.
const MIN_ENTRIES: usize = 64;
const MAX_ENTRIES: usize = 1 << 18;

/// Keeps the listings of large directories, or entering each of their mounts would take quadratic time.
#[derive(Default)]
pub(super) struct CoveredInodes(Mutex<Listings>);

#[derive(Default)]
struct Listings {
    by_directory: FxHashMap<InodeLocation, Listing>,
    entries: usize,
}

struct Listing {
    /// The directory's ctime and mtime.
    version: [(i64, u32); 2],
    /// By the hash of the name.
    inodes: FxHashMap<u64, u64>,
}

impl CoveredInodes {
    /// The number that `root`, which is called `name`, has in the directory above it.
    pub(super) fn of(&self, root: BorrowedFd<'_>, name: &std::ffi::OsStr) -> Option<u64> {
        let parent = fs::openat(root, c"..", DIRECTORY_FLAGS, Mode::empty()).ok()?;
        let status = sys::status_of(parent.as_fd()).ok()?;
        let version = [status.stx_ctime, status.stx_mtime].map(|it| (it.tv_sec, it.tv_nsec));
        let (location, name) = (InodeLocation::of(&status), stable_hash(&[name.as_bytes()]));
        if let Some(known) = self.0.lock().by_directory.get(&location)
            && known.version == version
            && let Some(&inode) = known.inodes.get(&name)
        {
            return Some(inode);
        }

        let entries = Dir::new(parent).ok()?.map_while(Result::ok);
        let mut entries = entries.map(|it| (stable_hash(&[it.file_name().to_bytes()]), it.ino()));
        let inodes: FxHashMap<_, _> = entries.by_ref().take(MAX_ENTRIES).collect();
        let inode = inodes.get(&name).copied();
        if inodes.len() >= MIN_ENTRIES {
            self.0.lock().keep(location, Listing { version, inodes });
        }
        inode.or_else(|| Some(entries.find(|it| it.0 == name)?.1))
    }
}

impl Listings {
    fn keep(&mut self, directory: InodeLocation, listing: Listing) {
        if self.entries + listing.inodes.len() > MAX_ENTRIES {
            *self = Self::default();
        }
        self.entries += listing.inodes.len();
        let old = self.by_directory.insert(directory, listing);
        self.entries -= old.map_or(0, |it| it.inodes.len());
    }
}
