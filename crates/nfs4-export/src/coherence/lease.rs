//! Finding out when a local program opens or changes a file that is delegated to a client.
//!
//! A kernel lease shows that no local program has the file open, and blocks `truncate`. A mark of the
//! open gate, or failing that the kernel lease, blocks local opens. An inotify watch reports the other
//! changes. All the `FileLease`s of a file share one of each.

use super::lease_watcher::{InotifyWatch, LeaseWatcher};
use super::open_gate::{FileId, HeldOpen};
use super::own_changes::OwnActivity;
use crate::error::{Error, Result};
use crate::fs::{Descriptor, HeldLease, Node, Opener, Pin};
use crate::sys::{self, LeaseType};
use parking_lot::Mutex;
use rustix::fs::Statx;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// Which local opens break a lease. Local changes of names and attributes always do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excludes {
    Writers,
    Everyone,
}

/// Pins a file, and blocks conflicting local opens until the file's last `FileLease` is dropped, or at
/// least for the kernel's `lease-break-time`. Dropping it never waits for the disk.
#[derive(derive_more::Debug)]
pub struct FileLease {
    #[debug("broken: {}", lease_state.is_broken())]
    lease_state: Arc<LeaseState>,
    pin: Pin,
}

impl FileLease {
    /// True from just before [`Settings::on_lease_break`](crate::Settings::on_lease_break) is called.
    /// That call comes once for all of a file's leases, and can come before `take_lease` returns.
    pub fn is_broken(&self) -> bool {
        self.lease_state.is_broken()
    }

    /// When a local program began to wait in its open. The lease may have been broken earlier.
    pub fn open_blocked_at(&self) -> Option<Instant> {
        self.lease_state.open_blocked_at.get().copied()
    }

    pub fn node(&self) -> &Node {
        self.pin.node()
    }

    /// Whether `status` is known to be of this file, whose number no other can get while it is open.
    pub(crate) fn is_of(&self, status: &Statx) -> bool {
        self.lease_state.resources.lock().mark == Some(FileId::of(status))
    }

    pub(crate) fn take(
        node: &Node,
        excludes: Excludes,
        pin: Pin,
        watcher: Arc<LeaseWatcher>,
    ) -> Result<Self> {
        let opener = Opener::of(node);
        if let Some(lease_state) = LeaseState::of(node)
            && lease_state.join(excludes)?
        {
            return Ok(Self { lease_state, pin });
        }
        let file = match excludes {
            Excludes::Writers => opener.stop_writing(),
            Excludes::Everyone => opener.open_alone(),
        }?;
        let kind = match excludes {
            Excludes::Writers if !file.can_write => LeaseType::Read,
            _ => LeaseType::Write,
        };
        let lease_state = Arc::new(LeaseState {
            node: node.clone(),
            watcher,
            broken: AtomicBool::new(false),
            open_blocked_at: OnceLock::new(),
            resources: Mutex::default(),
            own_activity: OwnActivity::default(),
        });
        lease_state.start(file, kind)?;
        Ok(Self { lease_state, pin })
    }
}

impl Drop for FileLease {
    fn drop(&mut self) {
        let lease_state = &self.lease_state;
        let mut resources = lease_state.resources.lock();
        resources.holders -= 1;
        if resources.holders == 0 {
            lease_state.release(&mut resources);
            lease_state.node.set_lease(None);
        }
    }
}

/// The kernel lease, the mark and the inotify watch that all `FileLease`s of one file share.
pub(crate) struct LeaseState {
    node: Node,
    watcher: Arc<LeaseWatcher>,
    broken: AtomicBool,
    open_blocked_at: OnceLock<Instant>,
    resources: Mutex<LeaseResources>,
    own_activity: OwnActivity,
}

#[derive(Default)]
struct LeaseResources {
    /// How many `FileLease`s there are.
    holders: usize,
    lease: Option<(Arc<Descriptor>, LeaseType)>,
    /// Set while the open gate has a mark on the file. The kernel lease can then end early.
    mark: Option<FileId>,
    held_opens: Vec<HeldOpen>,
    watch: Option<InotifyWatch>,
}

impl LeaseResources {
    /// A lease that is being broken shows the type that it is to be reduced to.
    fn lease_is_broken(&self) -> bool {
        let lease = self.lease.as_ref();
        lease.is_some_and(|(file, kind)| sys::lease_of(file.as_fd()) != Some(*kind))
    }
}

impl LeaseState {
    pub(super) fn of(node: &Node) -> Option<Arc<Self>> {
        let lease: Arc<dyn std::any::Any + Send + Sync> = node.lease()?;
        lease.downcast().ok()
    }

    pub(super) fn node(&self) -> &Node {
        &self.node
    }

    pub(super) fn own_activity(&self) -> &OwnActivity {
        &self.own_activity
    }

    /// Handles all the inotify events that have been queued for the file so far.
    pub(super) fn drain_events(&self) {
        let watch = self.resources.lock().watch;
        if let Some(watch) = watch {
            self.watcher.drain_events(watch);
        }
    }

    pub(super) fn mark_broken(&self) {
        if !self.broken.swap(true, SeqCst) {
            self.watcher.report(self.node.key());
        }
    }

    fn note_blocked_open(&self) {
        self.open_blocked_at.get_or_init(Instant::now);
        self.mark_broken();
    }

    /// Returns whether the kernel lease stays for a `truncate`, though it could block the open gate.
    pub(super) fn check_lease(&self) -> bool {
        let resources = self.resources.lock();
        let Some((file, kind)) = &resources.lease else {
            return false;
        };
        let wanted = sys::lease_of(file.as_fd());
        if wanted == Some(*kind) {
            return false;
        }
        self.note_blocked_open();
        if resources.mark.is_none() || *kind == LeaseType::Read {
            return false;
        }
        // Only the gate can open a marked file for reading. It has other files' events to read.
        if wanted == Some(LeaseType::Read) {
            sys::end_lease(file.as_fd());
        }
        wanted.is_none()
    }

    /// Leaves it to the mark to block local opens.
    pub(super) fn end_kernel_lease(&self) {
        if let Some((file, _)) = &self.resources.lock().lease {
            sys::end_lease(file.as_fd());
        }
    }

    /// Keeps a local open waiting, if it conflicts.
    pub(super) fn consider(&self, open: HeldOpen) {
        let resources = &mut *self.resources.lock();
        let Some((file, kind)) = &resources.lease else {
            return;
        };
        // An event does not tell its open's access. But an open that waits counts as a writer
        // already, and so keeps a read lease from being renewed.
        let is_harmless = *kind == LeaseType::Read
            && resources.held_opens.is_empty()
            && self.watcher.set_lease(file.as_fd(), *kind).is_ok();
        if !is_harmless {
            self.note_blocked_open();
            // If the server is killed, the open must find no lease that has yet to be closed.
            sys::end_lease(file.as_fd());
            resources.held_opens.push(open);
        }
    }

    fn release(&self, resources: &mut LeaseResources) {
        self.end_lease(resources);
        if let Some(watch) = resources.watch.take() {
            self.watcher.unwatch(watch);
        }
    }

    fn end_lease(&self, resources: &mut LeaseResources) {
        // The node keeps the descriptor, and the cache closes it.
        if let Some((file, _)) = resources.lease.take() {
            self.watcher.forget_lease(file.as_fd().as_raw_fd());
            sys::end_lease(file.as_fd());
            if let Some(id) = resources.mark.take() {
                self.watcher.unmark(id, file.as_fd(), &self.node);
            }
        }
        resources.held_opens.clear();
    }

    /// Counts one more `FileLease`, unless the last one has just been dropped.
    fn join(&self, excludes: Excludes) -> Result<bool> {
        let mut resources = self.resources.lock();
        if resources.holders == 0 {
            return Ok(false);
        }
        if self.broken.load(SeqCst) || resources.lease_is_broken() {
            return Err(Error::Delay);
        }
        if excludes == Excludes::Everyone
            && let Some((file, kind @ LeaseType::Read)) = &mut resources.lease
        {
            self.watcher.set_lease(file.as_fd(), LeaseType::Write)?;
            *kind = LeaseType::Write;
        }
        resources.holders += 1;
        Ok(true)
    }

    fn start(self: &Arc<Self>, file: Arc<Descriptor>, kind: LeaseType) -> Result<()> {
        let mut resources = self.resources.lock();
        let acquired = self.acquire(&mut resources, file, kind);
        acquired.inspect_err(|_| self.release(&mut resources))?;
        resources.holders = 1;
        self.node.set_lease(Some(Arc::<Self>::clone(self)));
        Ok(())
    }

    fn acquire(
        self: &Arc<Self>,
        resources: &mut LeaseResources,
        file: Arc<Descriptor>,
        kind: LeaseType,
    ) -> Result<()> {
        resources.watch = Some(self.watcher.watch(self)?);
        // The inotify watch would never report a removal that came before it began.
        let status = sys::status_of(file.as_fd())?;
        if status.stx_nlink == 0 {
            return Err(Error::Stale);
        }
        // An open that the mark comes too late for makes the kernel refuse the lease.
        resources.mark = self.watcher.mark(FileId::of(&status), file.as_fd(), self)?;
        let fd = file.as_fd().as_raw_fd();
        self.watcher.expect_lease(fd, Arc::clone(self));
        let (file, _) = resources.lease.insert((file, kind));
        self.watcher.set_lease(file.as_fd(), kind)
    }
}

impl HeldLease for LeaseState {
    fn is_broken(&self) -> bool {
        self.broken.load(SeqCst)
    }

    fn break_for_server(&self) {
        let mut resources = self.resources.lock();
        if resources.lease.is_some() {
            self.mark_broken();
            self.end_lease(&mut resources);
        }
    }
}
