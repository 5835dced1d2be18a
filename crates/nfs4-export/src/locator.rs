//! Finds the file of a handle where the kernel will not open it by handle.
//!
//! An index remembers each file's parent and name. It is only a hint: what it leads to is checked
//! against the handle, and when it leads nowhere the export is searched.

use crate::exports::{Export, Exports};
use crate::lookup::{ENTRY_FLAGS, STAY_INSIDE};
use crate::node::Found;
use crate::{Error, FileKey, Handle, Name, Result};
use crossbeam_utils::CachePadded;
use indexmap::IndexMap;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use rustix::fs::{self, FileType, Mode, OFlags, RawDir};
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

const SHARDS: usize = 64;
/// About 50 MiB in all.
const HINTS_PER_SHARD: usize = 8192;
/// Hints that have gone out of date can form a loop.
const MAX_DEPTH: usize = 2048;
/// How many directory entries one search reads.
const SEARCH_LIMIT: usize = 2_000_000;
/// How long a missing file is not searched for again.
const MISSING_FOR: Duration = Duration::from_secs(10);

#[derive(Clone)]
enum Hint {
    Entry { parent: u64, name: Box<[u8]> },
    Missing { generation: u64, since: Instant },
}

type Hints = IndexMap<u64, Hint, FxBuildHasher>;

/// Hints by inode number.
pub(crate) struct NameIndex(Box<[CachePadded<Mutex<Hints>>]>);

impl NameIndex {
    pub(crate) fn new() -> Self {
        Self((0..SHARDS).map(|_| CachePadded::default()).collect())
    }

    pub(crate) fn note_entry(&self, parent: u64, name: Name<'_>, inode: u64) {
        let name = name.as_bytes().into();
        self.put(inode, Hint::Entry { parent, name });
    }

    pub(crate) fn note_missing(&self, key: FileKey) {
        let (generation, since) = (key.generation, Instant::now());
        self.put(key.inode, Hint::Missing { generation, since });
    }

    fn shard(&self, inode: u64) -> &Mutex<Hints> {
        &self.0[inode as usize % SHARDS]
    }

    fn put(&self, inode: u64, hint: Hint) {
        let mut hints = self.shard(inode).lock();
        if hints.insert(inode, hint).is_none() && hints.len() > HINTS_PER_SHARD {
            hints.swap_remove_index(inode as usize / SHARDS % HINTS_PER_SHARD);
        }
    }

    fn has_room_for(&self, inode: u64) -> bool {
        self.shard(inode).lock().len() < HINTS_PER_SHARD
    }

    fn get(&self, inode: u64) -> Option<Hint> {
        self.shard(inode).lock().get(&inode).cloned()
    }

    fn is_missing(&self, key: FileKey) -> bool {
        matches!(self.get(key.inode), Some(Hint::Missing { generation, since })
            if generation == key.generation && since.elapsed() < MISSING_FOR)
    }

    /// The names that lead from `inode` up to `root`.
    fn names_up_to(&self, root: u64, mut inode: u64) -> Option<Vec<Box<[u8]>>> {
        let mut names = Vec::new();
        while inode != root {
            match self.get(inode)? {
                Hint::Entry { parent, name } if names.len() < MAX_DEPTH => {
                    names.push(name);
                    inode = parent;
                }
                _ => return None,
            }
        }
        Some(names)
    }
}

/// A shortage of descriptors or a disk error must not pass for a file that is not there.
fn unless_absent<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error @ (Error::Delay | Error::Io)) => Err(error),
        other => Ok(other.ok()),
    }
}

impl Exports {
    pub(crate) fn locate(
        &self,
        export: &Export,
        index: &NameIndex,
        handle: &Handle,
    ) -> Result<Found> {
        let key = handle.key();
        if index.is_missing(key) {
            return Err(Error::Stale);
        }
        let follow = || unless_absent(self.follow_hints(export, index, key.inode));
        let mut found = follow()?.filter(|found| found.status.stx_ino == key.inode);
        if found.is_none() {
            // The second try finds a file that was renamed through the server during the search.
            found = match self.search(export, index, key.inode)? {
                None => follow()?.filter(|found| found.status.stx_ino == key.inode),
                searched => searched,
            };
        }
        match found {
            Some(found) if found.handle == *handle => Ok(found),
            // The inode number has passed to another file.
            Some(_) => Err(Error::Stale),
            None => {
                index.note_missing(key);
                Err(Error::Stale)
            }
        }
    }

    fn follow_hints(&self, export: &Export, index: &NameIndex, inode: u64) -> Result<Found> {
        let names = index
            .names_up_to(export.root.key().inode, inode)
            .ok_or(Error::NoEnt)?;
        let mut reached: Option<OwnedFd> = None;
        for name in names.iter().rev() {
            let directory = reached.as_ref().map_or(export.root.fd(), AsFd::as_fd);
            reached = Some(fs::openat2(
                directory,
                &**name,
                ENTRY_FLAGS,
                Mode::empty(),
                STAY_INSIDE,
            )?);
        }
        self.identify(&export.root, reached.ok_or(Error::NoEnt)?)
    }

    /// Looks for an inode breadth first, and refills the index on the way.
    fn search(&self, export: &Export, index: &NameIndex, inode: u64) -> Result<Option<Found>> {
        let root = &export.root;
        let mut buffer = vec![MaybeUninit::uninit(); 32 * 1024];
        let mut pending = VecDeque::from([(root.key().inode, b".".to_vec())]);
        let mut entries_read = 0;
        while let Some((parent, path)) = pending.pop_front() {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let opened = fs::openat2(root.fd(), &path[..], flags, Mode::empty(), STAY_INSIDE);
            let Some(directory) = unless_absent(opened.map_err(Error::from))? else {
                continue;
            };
            let status = crate::attributes::status_of(directory.as_fd())?;
            if parent != root.key().inode && self.permit_entry(root.volume(), &status).is_err() {
                continue;
            }
            let mut entries = RawDir::new(&directory, &mut buffer);
            while let Some(Ok(entry)) = entries.next() {
                entries_read += 1;
                if entries_read > SEARCH_LIMIT {
                    return Ok(None);
                }
                let Ok(name) = Name::new(entry.file_name().to_bytes()) else {
                    continue;
                };
                let may_be_directory =
                    matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
                if may_be_directory || entry.ino() == inode || index.has_room_for(entry.ino()) {
                    index.note_entry(parent, name, entry.ino());
                }
                if entry.ino() == inode {
                    let opened = fs::openat2(
                        &directory,
                        name.as_bytes(),
                        ENTRY_FLAGS,
                        Mode::empty(),
                        STAY_INSIDE,
                    );
                    let found = unless_absent(
                        opened
                            .map_err(Error::from)
                            .and_then(|fd| self.identify(root, fd)),
                    )?;
                    if found.is_some() {
                        return Ok(found);
                    }
                } else if may_be_directory {
                    pending.push_back((entry.ino(), [&path, &b"/"[..], name.as_bytes()].concat()));
                }
            }
        }
        Ok(None)
    }
}
