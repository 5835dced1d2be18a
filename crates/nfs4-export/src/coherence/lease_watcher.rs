//! The thread that receives lease signals and inotify events, and reports broken leases.

use super::lease::LeaseState;
use crate::error::{Error, Result};
use crate::handle::InodeKey;
use crate::sys::{self, LeaseSignal, LeaseType, proc_path};
use crate::threads::{BackgroundTask, BackgroundTasks, Importance};
use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::event::{self, EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

/// A user may have only 128 inotify instances by default.
const INSTANCES: usize = 8;
const LEASE_SHARDS: usize = 64;
/// The pause after inotify events, so that not each of the server's own writes wakes the thread.
const PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

type Callback = Arc<dyn Fn(InodeKey) + Send + Sync>;
type LeasedFiles = crossbeam_utils::CachePadded<Mutex<FxHashMap<i32, Arc<LeaseState>>>>;

/// Starts the thread for the first lease, and ends it when dropped.
pub(crate) struct LazyLeaseWatcher {
    callback: Option<Callback>,
    background: BackgroundTasks,
    watcher: OnceLock<Arc<LeaseWatcher>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl LazyLeaseWatcher {
    pub(crate) fn new(callback: Option<Callback>, background: BackgroundTasks) -> Self {
        Self {
            callback,
            background,
            watcher: OnceLock::new(),
            thread: Mutex::new(None),
        }
    }

    pub(crate) fn get(&self) -> Result<Arc<LeaseWatcher>> {
        if let Some(watcher) = self.watcher.get() {
            return Ok(Arc::clone(watcher));
        }
        let mut thread = self.thread.lock();
        if let Some(watcher) = self.watcher.get() {
            return Ok(Arc::clone(watcher));
        }
        let (sender, receiver) = mpsc::channel();
        let (callback, background) = (self.callback.clone(), self.background.clone());
        let builder = thread::Builder::new().name("nfs4d-guards".into());
        let started = builder.spawn(move || {
            let made = LeaseWatcher::for_this_thread().map(Arc::new);
            if let (Ok(()), Ok(watcher)) = (sender.send(made.clone()), made) {
                watcher.run(callback, &background.add("guards", Importance::Essential));
            }
        })?;
        let watcher = receiver.recv().map_err(|_| Error::Delay)??;
        *thread = Some(started);
        Ok(Arc::clone(self.watcher.get_or_init(|| watcher)))
    }
}

impl Drop for LazyLeaseWatcher {
    fn drop(&mut self) {
        if let Some((watcher, thread)) = self.watcher.get().zip(self.thread.get_mut().take()) {
            watcher.stopping.store(true, SeqCst);
            watcher.wake();
            // The callback can drop the server's last reference.
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

pub(crate) struct LeaseWatcher {
    thread: rustix::thread::Pid,
    signals: OwnedFd,
    eventfd: OwnedFd,
    stopping: AtomicBool,
    reports: SegQueue<InodeKey>,
    /// The leased files, by descriptor.
    leases: [LeasedFiles; LEASE_SHARDS],
    instances: [Instance; INSTANCES],
}

#[derive(Default)]
struct Instance {
    inotify: OnceLock<OwnedFd>,
    /// The leased files, by watch. Held while events are read, so the next holder has missed no event.
    files: LeasedFiles,
}

#[derive(Clone, Copy)]
pub(crate) struct InotifyWatch {
    instance: usize,
    number: i32,
}

impl LeaseWatcher {
    fn for_this_thread() -> Result<Self> {
        Ok(Self {
            thread: rustix::thread::gettid(),
            signals: sys::receive_lease_signals()?,
            eventfd: event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            stopping: AtomicBool::new(false),
            reports: SegQueue::new(),
            leases: std::array::from_fn(|_| LeasedFiles::default()),
            instances: Default::default(),
        })
    }

    pub(super) fn report(&self, file: InodeKey) {
        self.reports.push(file);
        self.wake();
    }

    fn wake(&self) {
        // This fails only if the thread is due to wake already.
        let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
    }

    fn shard_of(&self, fd: RawFd) -> &LeasedFiles {
        &self.leases[fd as usize % LEASE_SHARDS]
    }

    pub(super) fn expect_lease(&self, fd: RawFd, lease_state: Arc<LeaseState>) {
        self.shard_of(fd).lock().insert(fd, lease_state);
    }

    pub(super) fn forget_lease(&self, fd: RawFd) {
        self.shard_of(fd).lock().remove(&fd);
    }

    pub(super) fn set_lease(&self, file: BorrowedFd<'_>, kind: LeaseType) -> Result<()> {
        Ok(sys::set_lease(file, kind, self.thread)?)
    }

    pub(super) fn watch(&self, lease_state: &Arc<LeaseState>) -> Result<InotifyWatch> {
        let key = lease_state.node().key();
        let (instance, inotify) = self.instance((key.generation ^ key.inode) as usize)?;
        let path = proc_path(lease_state.node().fd());
        // Neither setting mtime alone nor `O_RDONLY | O_TRUNC` gives anything but MODIFY.
        let events = WatchFlags::ATTRIB | WatchFlags::MOVE_SELF | WatchFlags::MODIFY;
        let mut files = self.instances[instance].files.lock();
        let number = inotify::add_watch(inotify, path, events)?;
        files.insert(number, Arc::clone(lease_state));
        Ok(InotifyWatch { instance, number })
    }

    /// The instance for a hash, or any other if the kernel allows no more.
    fn instance(&self, hash: usize) -> Result<(usize, &OwnedFd)> {
        let preferred = &self.instances[hash % INSTANCES].inotify;
        if preferred.get().is_none()
            && let Ok(inotify) = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
        {
            preferred.get_or_init(|| inotify);
            self.wake();
        }
        (0..INSTANCES)
            .map(|step| (hash % INSTANCES + step) % INSTANCES)
            .find_map(|index| Some((index, self.instances[index].inotify.get()?)))
            .ok_or(Error::Delay)
    }

    pub(super) fn unwatch(&self, watch: InotifyWatch) {
        let instance = &self.instances[watch.instance];
        instance.files.lock().remove(&watch.number);
        if let Some(inotify) = instance.inotify.get() {
            // The kernel may have removed the watch along with the file's last name.
            let _ = inotify::remove_watch(inotify, watch.number);
        }
    }

    /// Dispatches all the events that have been queued so far for a watch.
    pub(super) fn drain_events(&self, watch: InotifyWatch) {
        self.instances[watch.instance].dispatch_events();
    }

    /// A panic here ends the server, or a local program would get past a delegation without a recall.
    fn run(&self, callback: Option<Callback>, task: &BackgroundTask) {
        let mut pausing = false;
        while !self.stopping.load(SeqCst) {
            self.sleep(pausing);
            let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
            while let Some(signal) = sys::next_lease_signal(self.signals.as_fd()) {
                task.step(|| self.check_leases(signal));
            }
            pausing = false;
            task.step(|| {
                for instance in &self.instances {
                    pausing |= instance.dispatch_events();
                }
            });
            while let Some(file) = self.reports.pop() {
                if let Some(callback) = &callback {
                    task.step(|| callback(file));
                }
            }
        }
    }

    fn sleep(&self, pausing: bool) {
        let instances = self.instances.iter().filter(|_| !pausing);
        let mut sources: Vec<_> = instances
            .filter_map(|instance| instance.inotify.get())
            .chain([&self.signals, &self.eventfd])
            .map(|source| PollFd::new(source, PollFlags::IN))
            .collect();
        // Waking for nothing does no harm.
        let _ = event::poll(&mut sources, pausing.then_some(&PAUSE));
    }

    /// A signal can be older than its descriptor's number, so the lease itself is checked.
    fn check_leases(&self, signal: LeaseSignal) {
        let leased: Vec<_> = match signal {
            LeaseSignal::Broken(fd) => Vec::from_iter(self.shard_of(fd).lock().get(&fd).cloned()),
            LeaseSignal::Overflow => (self.leases.iter())
                .flat_map(|shard| Vec::from_iter(shard.lock().values().cloned()))
                .collect(),
        };
        leased.iter().for_each(|it| it.check_lease());
    }
}

impl Instance {
    /// Returns whether there were any events.
    fn dispatch_events(&self) -> bool {
        let Some(inotify) = self.inotify.get() else {
            return false;
        };
        let files = self.files.lock();
        // An event without a name has 16 bytes. Later ones are left, or the loop might never end.
        let queued = rustix::io::ioctl_fionread(inotify).map_or(0, |bytes| bytes / 16);
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut seen: FxHashMap<i32, ReadFlags> = FxHashMap::default();
        let mut count = 0;
        while count < queued || !reader.is_buffer_empty() {
            let Ok(event) = reader.next() else { break };
            count += 1;
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                files.values().for_each(|it| it.mark_broken());
            }
            *seen.entry(event.wd()).or_insert(ReadFlags::empty()) |= event.events();
        }
        for (number, events) in seen {
            if let Some(lease_state) = files.get(&number) {
                lease_state.note_event(events);
            }
        }
        count != 0
    }
}
