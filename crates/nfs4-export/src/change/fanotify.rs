//! Noticing local changes that leave a file's timestamps as they were.
//!
//! Unlike inotify, fanotify tells the server's own changes from those of other processes. No thread
//! waits for events: a reader of the change attribute empties the queue.

use crate::sys::{self, FanotifyEvent, ProcLink};
use parking_lot::Mutex;
use rustix::io::Errno;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;

/// Few, because a user may have only 128 groups. They are per process, since events are told apart by
/// pid.
static GROUPS: [OnceLock<Group>; 8] = [const { OnceLock::new() }; 8];

/// All events that move ctime. Writes through a mapping or AIO show only when the file is closed.
const EVENTS: u64 = libc::FAN_MODIFY
    | libc::FAN_CLOSE_WRITE
    | libc::FAN_ATTRIB
    | libc::FAN_MOVE_SELF
    | libc::FAN_CREATE
    | libc::FAN_DELETE
    | libc::FAN_MOVE
    | libc::FAN_ONDIR;

#[derive(derive_more::Constructor)]
struct Group {
    queue: OwnedFd,
    /// Held while the queue is read, so that every event that has been read is also counted.
    local_events: Mutex<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct FanotifyMark(&'static Group);

impl FanotifyMark {
    /// Fails in most containers, and without root before Linux 5.13.
    pub(crate) fn start(inode: u64, file: ProcLink<'_>) -> rustix::io::Result<Self> {
        let slot = &GROUPS[inode as usize % GROUPS.len()];
        let group = match slot.get() {
            Some(group) => group,
            None => {
                let queue = sys::fanotify_group()?;
                slot.get_or_init(|| Group::new(queue, Mutex::new(0)))
            }
        };
        Self(group).mark(libc::FAN_MARK_ADD, file)?;
        Ok(Self(group))
    }

    pub(crate) fn end(self, file: ProcLink<'_>) {
        // The kernel has dropped the mark of a file that was removed.
        let _ = self.mark(libc::FAN_MARK_REMOVE, file);
    }

    /// Grows when another process changes this file, or one that shares its group.
    pub(crate) fn local_events(self) -> u64 {
        let mut count = self.0.local_events.lock();
        let mut buffer = [0; 4096];
        loop {
            match rustix::io::read(&self.0.queue, &mut buffer) {
                Ok(length) => {
                    let mut events = FanotifyEvent::all_in(&buffer[..length]);
                    *count += u64::from(events.any(|it| it.is_local()));
                }
                Err(errno) => {
                    *count += u64::from(errno != Errno::AGAIN);
                    return *count;
                }
            }
        }
    }

    fn mark(self, action: u32, (directory, link): ProcLink<'_>) -> rustix::io::Result<()> {
        let file = (directory, link.as_c_str());
        sys::fanotify_mark(self.0.queue.as_fd(), action, EVENTS, file)
    }
}
