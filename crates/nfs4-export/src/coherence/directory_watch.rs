//! Finding out when a local program changes a directory that is delegated to a client.
//!
//! fanotify names the process behind each event, so the server's own changes need no bookkeeping.
//! A kernel delegation (`F_SETDELEG`) would be broken by them.

use crate::error::{Error, Result};
use crate::fs::{Node, Pin};
use crate::handle::InodeKey;
use crate::sys::{self, FanotifyEvent, KernelHandle};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// Changes of the directory's entries, attributes and name, but not of the files in it.
const EVENTS: u64 = libc::FAN_CREATE
    | libc::FAN_DELETE
    | libc::FAN_MOVE
    | libc::FAN_ATTRIB
    | libc::FAN_MODIFY
    | libc::FAN_MOVE_SELF
    | libc::FAN_DELETE_SELF
    | libc::FAN_ONDIR;

/// How many watches each directory has. Directories of two file systems can have one kernel
/// handle, and then only cost each other a recall.
type Watched = FxHashMap<KernelHandle, FxHashMap<InodeKey, usize>>;

/// The queue of events for all watched directories. Its descriptor is readable while it has any.
pub struct DirectoryWatcher {
    group: OwnedFd,
    /// Held while a mark is added or removed, so that the marks agree with it.
    watched: Mutex<Watched>,
}

/// Pins a directory, and has its local changes reported. Dropping it never waits for the disk.
pub struct DirectoryWatch {
    watcher: Arc<DirectoryWatcher>,
    handle: KernelHandle,
    pin: Pin,
}

impl DirectoryWatcher {
    /// Fails in most containers, and without root before Linux 5.13.
    pub(crate) fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            group: sys::fanotify_group()?,
            watched: Mutex::default(),
        }))
    }

    pub(crate) fn watch(self: &Arc<Self>, pin: Pin) -> Result<DirectoryWatch> {
        let directory = pin.node();
        let handle = sys::name_to_handle(directory.fd(), false)?;
        let mut watched = self.watched.lock();
        self.mark(libc::FAN_MARK_ADD, directory)?;
        let namesakes = watched.entry(handle).or_default();
        *namesakes.entry(directory.key()).or_default() += 1;
        drop(watched);
        let watcher = Arc::clone(self);
        let watch = DirectoryWatch {
            watcher,
            handle,
            pin,
        };
        // The mark would never report a removal that came before it.
        match sys::status_of(watch.pin.node().fd())?.stx_nlink {
            0 => Err(Error::Stale),
            _ => Ok(watch),
        }
    }

    /// Reads some events, and gives the watched directories that local programs have changed.
    /// Gives `None` if there were no events. It never waits.
    pub fn take_changed(&self) -> Option<Vec<InodeKey>> {
        let mut buffer = [0; 4096];
        let length = match rustix::io::read(&self.group, &mut buffer) {
            Ok(length) => length,
            Err(rustix::io::Errno::AGAIN) => return None,
            Err(_) => return Some(self.all_watched()),
        };
        let mut changed = Vec::new();
        for event in FanotifyEvent::all_in(&buffer[..length]).filter(FanotifyEvent::is_local) {
            let Some(handle) = event.handle() else {
                // The queue has overflowed.
                return Some(self.all_watched());
            };
            let watched = self.watched.lock();
            changed.extend(watched.get(&handle).into_iter().flat_map(|it| it.keys()));
        }
        Some(changed)
    }

    fn all_watched(&self) -> Vec<InodeKey> {
        let watched = self.watched.lock();
        watched.values().flat_map(|it| it.keys()).copied().collect()
    }

    fn mark(&self, action: u32, directory: &Node) -> rustix::io::Result<()> {
        let (descriptors, link) = directory.proc_link();
        let directory = (descriptors, link.as_c_str());
        sys::fanotify_mark(self.group.as_fd(), action, EVENTS, directory)
    }
}

impl AsFd for DirectoryWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.group.as_fd()
    }
}

impl Drop for DirectoryWatch {
    fn drop(&mut self) {
        let (directory, mut watched) = (self.pin.node(), self.watcher.watched.lock());
        let namesakes = watched.entry(self.handle).or_default();
        let watches = namesakes.entry(directory.key()).or_insert(1);
        *watches -= 1;
        if *watches == 0 {
            namesakes.remove(&directory.key());
            // This fails if the server may no longer read the directory. Its events are then ignored.
            let _ = self.watcher.mark(libc::FAN_MARK_REMOVE, directory);
        }
        if namesakes.is_empty() {
            watched.remove(&self.handle);
        }
    }
}
