//! The file systems in use. Each has one `Filesystem`, however many exports reach it.

use super::{Filesystem, FsContext, FsPools, SyncJobs};
use crate::handle::{FsIds, stable_hash};
use crate::records::{LoggedStore, lasting_fs_id};
use crate::sys::{self, DeviceNumber};
use crate::threads::Threads;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

/// A new file system copies only one shard of the indexes.
const SHARDS: usize = 64;

pub(crate) struct FilesystemTable {
    context: Arc<FsContext>,
    threads: Threads,
    sync_jobs: SyncJobs,
    records: Arc<LoggedStore>,
    /// By key. Taken only to open a mount or subvolume that is not open yet.
    known: Mutex<FxHashMap<u64, KnownFs>>,
    /// By key. An index outlasts its `Filesystem`, so that the file system keeps its workers.
    indexes: [ArcSwap<FxHashMap<u64, u16>>; SHARDS],
    next_index: AtomicUsize,
}

/// What is remembered of a file system while it is idle.
#[derive(Clone)]
struct KnownFs {
    fs: Weak<Filesystem>,
    device: DeviceNumber,
    path: PathBuf,
    has_writers: bool,
}

impl FilesystemTable {
    pub(crate) fn new(
        context: Arc<FsContext>,
        threads: &Threads,
        sync_jobs: SyncJobs,
        state_dir: &Path,
    ) -> Self {
        Self {
            context,
            threads: threads.clone(),
            sync_jobs,
            records: Arc::new(LoggedStore::new(state_dir)),
            known: Mutex::default(),
            indexes: std::array::from_fn(|_| ArcSwap::default()),
            next_index: AtomicUsize::new(0),
        }
    }

    pub(crate) fn finish_records(&self) {
        self.records.finish();
    }

    pub(crate) fn index_of(&self, key: u64) -> Option<u16> {
        self.shard(key).load().get(&key).copied()
    }

    fn shard(&self, key: u64) -> &ArcSwap<FxHashMap<u64, u16>> {
        &self.indexes[key as usize % SHARDS]
    }

    pub(crate) fn live(&self) -> Vec<Arc<Filesystem>> {
        let known = self.known.lock();
        known.values().filter_map(|it| it.fs.upgrade()).collect()
    }

    /// The device of each file system in use, and where it was found. Unlike `live` this holds none,
    /// so its caller never has to close one.
    pub(crate) fn in_use(&self) -> Vec<(DeviceNumber, PathBuf)> {
        let known = self.known.lock();
        let in_use = known.values().filter(|it| it.fs.strong_count() != 0);
        in_use.map(|it| (it.device, it.path.clone())).collect()
    }

    /// Records for good that some client may change the file system.
    pub(crate) fn note_writers(&self, fs: &Filesystem) {
        fs.note_writers();
        if let Some(known) = self.known.lock().get_mut(&fs.fs_ids().key) {
            known.has_writers = true;
        }
    }

    /// The file system of `directory`. A subvolume shares the pools of the file system that it lies
    /// `within`. `last_seen` tells where an earlier run found the file system with a given identity.
    pub(crate) fn open(
        &self,
        directory: &OwnedFd,
        path: &Path,
        within: Option<&Filesystem>,
        last_seen: impl FnOnce(u64) -> Option<PathBuf>,
    ) -> io::Result<Arc<Filesystem>> {
        // The file system is examined with no lock held, since it may hang.
        let (id, device) = self.identify(directory, path)?;
        let key = self.key_for(id, device, path, last_seen);
        let find = |known: &FxHashMap<u64, KnownFs>| known.get(&key)?.fs.upgrade();
        let open = find(&self.known.lock());
        if let Some(open) = open {
            return reuse(open, device);
        }
        let new_pools = || FsPools::new(&self.threads, self.sync_jobs);
        let pools = within.map_or_else(new_pools, |it| Arc::clone(it.pools()));
        let (directory, context) = (directory.try_clone()?, Arc::clone(&self.context));
        let mut fs = Filesystem::open(directory, id, FsIds::default(), pools, context)?;
        fs.open_registry(&self.records)?;

        let mut known = self.known.lock();
        if let Some(open) = find(&known) {
            drop(known);
            return reuse(open, device);
        }
        let index = self.index_of(key).unwrap_or_else(|| {
            // The last index is that of the pseudo directories.
            let next = || (self.next_index.fetch_add(1, SeqCst) % usize::from(u16::MAX)) as u16;
            let index = within.map_or_else(next, |fs| fs.index());
            let mut indexes = FxHashMap::clone(&self.shard(key).load());
            indexes.insert(key, index);
            self.shard(key).store(Arc::new(indexes));
            index
        });
        fs.set_fs_ids(FsIds {
            index,
            key,
            fsid: id,
        });
        let has_writers = known.get(&key).is_some_and(|it| it.has_writers);
        if has_writers {
            fs.note_writers();
        }
        let fs = Arc::new(fs);
        let remembered = KnownFs {
            fs: Arc::downgrade(&fs),
            device,
            path: path.into(),
            has_writers,
        };
        known.insert(key, remembered);
        Ok(fs)
    }

    /// A file system's key is its identity, unless it is the clone of one that came first. State is
    /// kept by key, so a disk that returns under another device number gets its old key.
    fn key_for(
        &self,
        id: u64,
        device: DeviceNumber,
        path: &Path,
        last_seen: impl FnOnce(u64) -> Option<PathBuf>,
    ) -> u64 {
        let number = fs::makedev(device.0, device.1);
        let as_clone = stable_hash(&[&id.to_be_bytes(), &number.to_be_bytes()]);
        let known = self.known.lock();
        let first = known.get(&id).cloned();
        // The original can come back under the device number that its clone had.
        let was_clone =
            (known.get(&as_clone)).is_some_and(|it| it.path == path || it.fs.strong_count() != 0);
        drop(known);
        let first_path = match first {
            None => last_seen(id),
            Some(first) if first.device == device => return id,
            Some(first) if was_clone && first.path != path => return as_clone,
            Some(first) => {
                let open = first.fs.upgrade();
                let now = open.and_then(|it| self.context.path_of(it.directory()).ok());
                Some(now.unwrap_or(first.path))
            }
        };
        let is_still_there = first_path.is_some_and(|path| {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let found = fs::open(&path, flags, Mode::empty()).map_err(io::Error::from);
            let found = found.and_then(|first| self.identify(&first, &path));
            found.is_ok_and(|(its_id, its_device)| its_id == id && its_device != device)
        });
        if is_still_there { as_clone } else { id }
    }

    fn identify(&self, directory: &OwnedFd, path: &Path) -> io::Result<(u64, DeviceNumber)> {
        let device = sys::device(&sys::status_of(directory.as_fd())?);
        let id = lasting_fs_id(directory.as_fd(), path, &self.records)?;
        Ok((id, device))
    }
}

/// A key has one `Filesystem`, so a disk that has come back waits until its old one is dropped.
fn reuse(open: Arc<Filesystem>, device: DeviceNumber) -> io::Result<Arc<Filesystem>> {
    if open.device() == device {
        return Ok(open);
    }
    open.supersede();
    Err(Errno::AGAIN.into())
}
