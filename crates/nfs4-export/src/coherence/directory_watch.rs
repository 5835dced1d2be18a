//! Finding out when a local program changes a directory that is delegated to a client.
//!
//! fanotify names the process behind each event, so the server's own changes need no bookkeeping.
//! A kernel delegation (`F_SETDELEG`) would be broken by them.

use crate::error::Result;
use crate::fs::{Node, Pin};
use crate::handle::InodeKey;
use crate::sys::{self, FanotifyEvent, KernelHandle};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{self, Access, AtFlags};
use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// Changes of the directory's entries, attributes and name, but not of the files in it.
const EVENTS: u64 = libc::FAN_CREATE
    | libc::FAN_DELETE
    | libc::FAN_MOVE
    | libc::FAN_ATTRIB
    | libc::FAN_MODIFY
    | libc::FAN_MOVE_SELF
    | libc::FAN_ONDIR;

/// Directories of two file systems can have one kernel handle, and then only cost each other a recall.
type Watched = FxHashMap<KernelHandle, FxHashMap<InodeKey, WatchedDirectory>>;

struct WatchedDirectory {
    node: Node,
    watches: usize,
    has_changed: bool,
}

impl WatchedDirectory {
    fn note_change(&mut self) -> InodeKey {
        self.has_changed = true;
        self.node.key()
    }
}

/// The queue of events for all watched directories. Its descriptor is readable while it has any.
pub struct DirectoryWatcher {
    group: OwnedFd,
    /// Held while a mark is added or removed, so that the marks agree with it, and while events are
    /// read, so that the next holder has missed none.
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
        // The mark makes the same check, which may read an ACL from the disk. Network threads take the lock.
        let (descriptors, link) = directory.proc_link();
        fs::accessat(descriptors, link, Access::READ_OK, AtFlags::EACCESS)?;
        let mut watched = self.watched.lock();
        self.mark(libc::FAN_MARK_ADD, directory)?;
        let namesakes = watched.entry(handle).or_default();
        let new = WatchedDirectory {
            node: directory.clone(),
            watches: 0,
            has_changed: false,
        };
        namesakes.entry(directory.key()).or_insert(new).watches += 1;
        drop(watched);
        let watcher = Arc::clone(self);
        Ok(DirectoryWatch {
            watcher,
            handle,
            pin,
        })
    }

    /// Reads some events, and gives the watched directories that local programs have changed.
    /// Gives `None` if there were no events. It never waits.
    pub fn take_changed(&self) -> Option<Vec<InodeKey>> {
        let (mut watched, mut buffer) = (self.watched.lock(), [0; 4096]);
        let length = match rustix::io::read(&self.group, &mut buffer) {
            Ok(length) => length,
            Err(rustix::io::Errno::AGAIN) => return None,
            Err(_) => return Some(note_all_changed(&mut watched)),
        };
        let mut changed = Vec::new();
        for event in FanotifyEvent::all_in(&buffer[..length]).filter(FanotifyEvent::is_local) {
            let Some(handle) = event.handle() else {
                // The queue has overflowed.
                return Some(note_all_changed(&mut watched));
            };
            let namesakes = watched
                .get_mut(&handle)
                .into_iter()
                .flat_map(|it| it.values_mut());
            changed.extend(namesakes.map(WatchedDirectory::note_change));
        }
        Some(changed)
    }

    /// For a change that the server has made without a recall.
    pub fn note_change(&self, directory: InodeKey) {
        let mut watched = self.watched.lock();
        let found = watched.values_mut().find_map(|it| it.get_mut(&directory));
        found.map(WatchedDirectory::note_change);
    }

    /// The watched directories that have been removed. They must be looked for, since the kernel
    /// reports the removal of a directory only when it is closed. It never waits.
    pub fn find_removed(&self) -> Vec<InodeKey> {
        let watched = self.watched.lock();
        let all = Vec::from_iter(
            watched
                .values()
                .flat_map(|it| it.values())
                .map(|it| it.node.clone()),
        );
        drop(watched);
        let is_removed = |it: &&Node| sys::status_of(it.fd()).is_ok_and(|it| it.stx_nlink == 0);
        all.iter().filter(is_removed).map(Node::key).collect()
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

fn note_all_changed(watched: &mut Watched) -> Vec<InodeKey> {
    let all = watched.values_mut().flat_map(|it| it.values_mut());
    all.map(WatchedDirectory::note_change).collect()
}

impl DirectoryWatch {
    pub fn node(&self) -> &Node {
        self.pin.node()
    }

    /// Whether the events that have been read so far show a local change.
    pub fn has_changed(&self) -> bool {
        self.watcher.watched.lock()[&self.handle][&self.node().key()].has_changed
    }
}

impl Drop for DirectoryWatch {
    fn drop(&mut self) {
        let (directory, mut watched) = (self.pin.node(), self.watcher.watched.lock());
        let namesakes = watched.entry(self.handle).or_default();
        if let Entry::Occupied(mut entry) = namesakes.entry(directory.key()) {
            entry.get_mut().watches -= 1;
            if entry.get().watches == 0 {
                entry.remove();
                // If the server may no longer read the directory, this fails and its events are ignored.
                let _ = self.watcher.mark(libc::FAN_MARK_REMOVE, directory);
            }
        }
        if namesakes.is_empty() {
            watched.remove(&self.handle);
        }
    }
}
