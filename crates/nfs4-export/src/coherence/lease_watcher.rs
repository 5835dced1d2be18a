//! The thread that receives lease signals, inotify events and local opens, and reports broken leases.

use super::lease::LeaseState;
use super::open_gate::{FileId, OpenGate};
use crate::error::{Error, Result};
use crate::fs::{HeldLease, Node};
use crate::handle::InodeKey;
use crate::settings::Settings;
use crate::sys::{self, FsType, LeaseSignal, LeaseType, proc_path};
use crate::threads::{BackgroundTask, BackgroundTasks, Importance};
use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::event::{self, EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak, mpsc};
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
type LeasedFiles<K = i32> = crossbeam_utils::CachePadded<Mutex<FxHashMap<K, Arc<LeaseState>>>>;

/// Starts the thread for the first lease, and ends it when dropped.
pub(crate) struct LazyLeaseWatcher {
    callback: Option<Callback>,
    background: BackgroundTasks,
    gate: Option<Arc<OpenGate>>,
    needs_marks: bool,
    watcher: OnceLock<Arc<LeaseWatcher>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl LazyLeaseWatcher {
    pub(crate) fn new(settings: Settings) -> Self {
        let start = |groups| OpenGate::start(groups, settings.background.clone()).ok();
        Self {
            gate: settings.permission_groups.and_then(start).map(Arc::new),
            needs_marks: !settings.leases_may_fail_opens,
            callback: settings.on_lease_break,
            background: settings.background,
            watcher: OnceLock::new(),
            thread: Mutex::new(None),
        }
    }

    pub(crate) fn holds_opens(&self) -> bool {
        self.gate.is_some()
    }

    /// Breaks the leases of all marked files, and marks no more.
    pub(crate) fn stop_holding_opens(&self) {
        self.gate.iter().for_each(|it| it.refuse_marks());
        let marked = self.watcher.get().map(|it| all_in(&it.marked));
        marked.iter().flatten().for_each(|it| it.break_for_server());
    }

    /// Leaves no mark and no unanswered event in the permission groups.
    pub(crate) fn stop_gate(&self) {
        self.stop_holding_opens();
        self.gate.iter().for_each(|it| it.stop());
    }

    pub(crate) fn permits_leases(&self) -> bool {
        self.holds_opens() || !self.needs_marks
    }

    pub(crate) fn get(&self) -> Result<Arc<LeaseWatcher>> {
        if !self.permits_leases() {
            return Err(Error::Perm);
        }
        if let Some(watcher) = self.watcher.get() {
            return Ok(Arc::clone(watcher));
        }
        let mut thread = self.thread.lock();
        if let Some(watcher) = self.watcher.get() {
            return Ok(Arc::clone(watcher));
        }
        let (sender, receiver) = mpsc::channel();
        let (callback, background) = (self.callback.clone(), self.background.clone());
        let (gate, needs_marks) = (self.gate.clone(), self.needs_marks);
        let builder = thread::Builder::new().name("nfs4d-guards".into());
        let started = builder.spawn(move || {
            let made = LeaseWatcher::for_this_thread(gate, needs_marks).map(Arc::new);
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
            // Nobody is left to answer the opens of marked files.
            self.stop_gate();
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
    gate: Option<Arc<OpenGate>>,
    needs_marks: bool,
    marked: [LeasedFiles<FileId>; LEASE_SHARDS],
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

fn all_in<K>(shards: &[LeasedFiles<K>]) -> Vec<Arc<LeaseState>> {
    let of_shard = |shard: &LeasedFiles<K>| Vec::from_iter(shard.lock().values().cloned());
    shards.iter().flat_map(of_shard).collect()
}

impl LeaseWatcher {
    fn for_this_thread(gate: Option<Arc<OpenGate>>, needs_marks: bool) -> Result<Self> {
        Ok(Self {
            thread: rustix::thread::gettid(),
            signals: sys::receive_lease_signals()?,
            eventfd: event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            stopping: AtomicBool::new(false),
            reports: SegQueue::new(),
            leases: std::array::from_fn(|_| LeasedFiles::default()),
            instances: Default::default(),
            gate,
            needs_marks,
            marked: std::array::from_fn(|_| LeasedFiles::default()),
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

    fn marked_shard_of(&self, id: FileId) -> &LeasedFiles<FileId> {
        &self.marked[id.inode as usize % LEASE_SHARDS]
    }

    /// Has the file's local opens handed to `lease_state`. Gives `None` if it may do without that.
    pub(super) fn mark(
        &self,
        id: FileId,
        file: BorrowedFd<'_>,
        lease_state: &Arc<LeaseState>,
    ) -> Result<Option<FileId>> {
        let Some(gate) = &self.gate else {
            return Ok(None);
        };
        match self.marked_shard_of(id).lock().entry(id) {
            Entry::Occupied(_) => return Err(Error::Delay),
            Entry::Vacant(entry) => entry.insert(Arc::clone(lease_state)),
        };
        // The gate opens each marked file, and must not wait for a daemon or another machine.
        let marked = match lease_state.node().fs().fs_type() {
            FsType::Fuse | FsType::Unknown => Err(Errno::NOTSUP),
            _ => gate.mark(id, file),
        };
        let Err(errno) = marked else {
            return Ok(Some(id));
        };
        self.marked_shard_of(id).lock().remove(&id);
        match self.needs_marks {
            true => Err(errno.into()),
            false => Ok(None),
        }
    }

    pub(super) fn unmark(&self, id: FileId, file: BorrowedFd<'_>, node: &Node) {
        if let Some(gate) = &self.gate {
            gate.unmark(id, file, node.proc_link());
        }
        self.marked_shard_of(id).lock().remove(&id);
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
        // The files whose write leases block a `truncate`.
        let mut truncating = Vec::new();
        while !self.stopping.load(SeqCst) {
            self.sleep(pausing);
            let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
            while let Some(signal) = sys::next_lease_signal(self.signals.as_fd()) {
                task.step(|| self.check_leases(signal, &mut truncating));
            }
            task.step(|| {
                self.consider_opens(&mut truncating);
                pausing = !truncating.is_empty();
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
            .chain(self.gate.as_deref().map(OpenGate::on_arrival))
            .map(|source| PollFd::new(source, PollFlags::IN))
            .collect();
        // Waking for nothing does no harm.
        let _ = event::poll(&mut sources, pausing.then_some(&PAUSE));
    }

    /// A signal can be older than its descriptor's number, so the lease itself is checked.
    fn check_leases(&self, signal: LeaseSignal, truncating: &mut Vec<Weak<LeaseState>>) {
        let leased: Vec<_> = match signal {
            LeaseSignal::Broken(fd) => Vec::from_iter(self.shard_of(fd).lock().get(&fd).cloned()),
            LeaseSignal::Overflow => all_in(&self.leases),
        };
        let blocking = leased.iter().filter(|it| it.check_lease());
        truncating.extend(blocking.map(Arc::downgrade));
    }

    fn consider_opens(&self, truncating: &mut Vec<Weak<LeaseState>>) {
        let Some(gate) = &self.gate else { return };
        for (id, open) in gate.arrivals() {
            let lease_state = self.marked_shard_of(id).lock().get(&id).cloned();
            if let Some(lease_state) = lease_state {
                lease_state.consider(open);
            }
        }
        truncating.retain(|it| it.strong_count() != 0);
        // The kernel does not signal an open of such a file. Its `truncate` goes ahead of the
        // recall, as a rename would, so that other files' opens do not wait for that recall.
        if !truncating.is_empty() && gate.is_blocked() {
            let leases = truncating.drain(..).filter_map(|it| it.upgrade());
            leases.for_each(|it| it.end_kernel_lease());
        }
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
