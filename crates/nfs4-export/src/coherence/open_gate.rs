//! Making local opens of leased files wait, where a kernel lease alone would fail those that pass
//! `O_NONBLOCK`.
//!
//! A file's `FAN_OPEN_PERM` mark stops each open before it meets the lease, until the event is
//! answered. Reading an event opens the file for reading, and the kernel denies the program's open if
//! that fails. So the thread that reads has a descriptor table of its own, which the rest of the
//! server cannot fill, and takes no signal. It touches nothing else of the server, whose descriptors
//! it does not have.
//!
//! The groups can outlast the gate, through an upgrade. The kernel then answers nothing by itself, so
//! a gate answers all that it has read before it stops, and the next one what was still queued.

use crate::sys::{self, DeviceNumber, PermissionGroups, ProcLink};
use crate::threads::BackgroundTasks;
use crossbeam_queue::SegQueue;
use nix::sys::signal::SigSet;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::event::{self, EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::Statx;
use rustix::io::{self, Errno};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// A read that takes this long is waiting for a kernel lease.
const LONG_READ: Duration = Duration::from_millis(100);
const PAUSE_WITHOUT_DESCRIPTORS: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// A file, as `statx` names it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileId {
    device: DeviceNumber,
    pub(super) inode: u64,
}

impl FileId {
    pub(super) fn of(status: &Statx) -> Self {
        Self {
            device: sys::device(status),
            inode: status.stx_ino,
        }
    }
}

#[derive(Clone, Copy)]
struct Event {
    group: usize,
    /// In the reading thread's table.
    descriptor: RawFd,
}

/// A local program's open, which goes on when this is dropped.
pub(super) struct HeldOpen(Arc<Shared>, Event);

impl Drop for HeldOpen {
    fn drop(&mut self) {
        self.0.allow(self.1);
    }
}

pub(crate) struct OpenGate {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    refuses_marks: AtomicBool,
}

/// Its descriptors have the same numbers in both tables.
struct Shared {
    groups: PermissionGroups,
    arrived: SegQueue<(FileId, Event)>,
    on_arrival: OwnedFd,
    /// The descriptors that the reading thread may close.
    answered: SegQueue<RawFd>,
    on_answer: OwnedFd,
    reading_since: Mutex<Option<Instant>>,
    /// Until then nobody takes the arrivals, and any event is for a mark of an earlier gate.
    has_marked: AtomicBool,
    stopping: AtomicBool,
}

fn signal(eventfd: &OwnedFd) {
    // This fails only if it has been signalled already.
    let _ = io::write(eventfd, &1u64.to_ne_bytes());
}

impl OpenGate {
    pub(crate) fn start(
        groups: PermissionGroups,
        background: BackgroundTasks,
    ) -> std::io::Result<Self> {
        let eventfd = || event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let shared = Arc::new(Shared {
            groups,
            arrived: SegQueue::new(),
            on_arrival: eventfd()?,
            answered: SegQueue::new(),
            on_answer: eventfd()?,
            reading_since: Mutex::new(None),
            has_marked: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        });
        let (own, (sender, receiver)) = (Arc::clone(&shared), mpsc::channel());
        let builder = thread::Builder::new().name("nfs4d-opens".into());
        let thread = builder.spawn(move || {
            let _task = background.fail_on_panic("opens");
            let isolated = own.isolate_thread();
            if let (Ok(()), Ok(())) = (sender.send(isolated), isolated) {
                own.read_events();
            }
        })?;
        let thread = Mutex::new(Some(thread));
        let gate = Self {
            shared,
            thread,
            refuses_marks: AtomicBool::new(false),
        };
        receiver.recv().unwrap_or(Err(Errno::INTR))?;
        Ok(gate)
    }

    pub(super) fn refuse_marks(&self) {
        self.refuses_marks.store(true, SeqCst);
    }

    pub(super) fn mark(&self, id: FileId, file: BorrowedFd<'_>) -> io::Result<()> {
        if self.refuses_marks.load(SeqCst) {
            return Err(Errno::AGAIN);
        }
        if !self.shared.has_marked.load(SeqCst) {
            self.shared.has_marked.store(true, SeqCst);
        }
        sys::mark_opens(self.group_of(id), libc::FAN_MARK_ADD, file)
    }

    /// `link` serves if `file` has become `O_PATH`. A mark that stays only costs opens a moment.
    pub(super) fn unmark(&self, id: FileId, file: BorrowedFd<'_>, (directory, name): ProcLink<'_>) {
        let (group, remove) = (self.group_of(id), libc::FAN_MARK_REMOVE);
        if sys::mark_opens(group, remove, file) == Err(Errno::BADF) {
            let link = (directory, name.as_c_str());
            let _ = sys::fanotify_mark(group, remove, libc::FAN_OPEN_PERM, link);
        }
    }

    fn group_of(&self, id: FileId) -> BorrowedFd<'_> {
        let groups = &self.shared.groups.0;
        groups[id.inode as usize % groups.len()].as_fd()
    }

    /// Becomes readable when there are [`Self::arrivals`].
    pub(super) fn on_arrival(&self) -> &OwnedFd {
        &self.shared.on_arrival
    }

    pub(super) fn arrivals(&self) -> impl Iterator<Item = (FileId, HeldOpen)> {
        let _ = io::read(self.on_arrival(), &mut [0; 8]);
        let arrived = (0..self.shared.arrived.len()).map_while(|_| self.shared.arrived.pop());
        arrived.map(|(file, event)| (file, HeldOpen(Arc::clone(&self.shared), event)))
    }

    /// Whether a kernel lease keeps an event from being read, and with it all later ones.
    pub(super) fn is_blocked(&self) -> bool {
        let since = *self.shared.reading_since.lock();
        since.is_some_and(|it| it.elapsed() > LONG_READ)
    }

    /// Lets all opens through. No marked file may have a kernel lease.
    pub(super) fn stop(&self) {
        self.shared.groups.remove_marks();
        self.shared.stopping.store(true, SeqCst);
        signal(&self.shared.on_answer);
        // The thread must not be the last to hold the descriptors, or it would close only its copies.
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
        self.arrivals().for_each(drop);
    }
}

impl Drop for OpenGate {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn allow(&self, event: Event) {
        let response = [event.descriptor as u32, libc::FAN_ALLOW].map(u32::to_ne_bytes);
        // This fails only if the program has been killed, or the gate has stopped.
        let _ = io::write(&self.groups.0[event.group], response.as_flattened());
        self.answered.push(event.descriptor);
        signal(&self.on_answer);
    }

    fn isolate_thread(&self) -> io::Result<()> {
        SigSet::all().thread_block().map_err(|_| Errno::INVAL)?;
        let own = (self.groups.0.iter()).chain([&self.on_arrival, &self.on_answer]);
        let standard_error = 2;
        sys::keep_only_descriptors(own.map(AsRawFd::as_raw_fd).chain([standard_error]))
    }

    fn read_events(&self) {
        let mut unanswered = FxHashMap::default();
        loop {
            let is_last_round = self.stopping.load(SeqCst);
            let _ = io::read(&self.on_answer, &mut [0; 8]);
            let mut has_room = true;
            let mut has_read = false;
            for group in 0..self.groups.0.len() {
                while let Some(descriptor) = self.answered.pop() {
                    unanswered.remove(&descriptor);
                }
                has_room = io::fcntl_dupfd_cloexec(&self.on_answer, 0).is_ok();
                if has_room && let Some((event, file)) = self.read_event(group) {
                    unanswered.insert(event.descriptor, (event, file));
                    has_read = true;
                }
            }
            match (has_read, is_last_round) {
                (false, true) => return unanswered.values().for_each(|it| self.allow(it.0)),
                (false, false) if !self.stopping.load(SeqCst) => self.sleep(has_room),
                _ => {}
            }
        }
    }

    /// Also gives the event's descriptor, whose number names the event until it is answered.
    fn read_event(&self, group: usize) -> Option<(Event, OwnedFd)> {
        *self.reading_since.lock() = Some(Instant::now());
        let read = sys::next_open_event(self.groups.0[group].as_fd());
        *self.reading_since.lock() = None;
        let (file, process) = read?;
        let descriptor = file.as_raw_fd();
        let event = Event { group, descriptor };
        // A thread of the server that waited could be the one that has to end the lease.
        let is_local = process != std::process::id();
        match sys::cached_status_of(file.as_fd()) {
            Ok(status) if is_local && self.has_marked.load(SeqCst) => {
                self.arrived.push((FileId::of(&status), event));
                signal(&self.on_arrival);
            }
            _ => self.allow(event),
        }
        Some((event, file))
    }

    fn sleep(&self, has_room: bool) {
        let groups = self.groups.0.iter().filter(|_| has_room);
        let sources = groups.chain([&self.on_answer]);
        let mut sources = Vec::from_iter(sources.map(|it| PollFd::new(it, PollFlags::IN)));
        let pause = (!has_room).then_some(&PAUSE_WITHOUT_DESCRIPTORS);
        // `poll` refuses more descriptors than the limit allows.
        if event::poll(&mut sources, pause).is_err() {
            thread::sleep(LONG_READ);
        }
    }
}
