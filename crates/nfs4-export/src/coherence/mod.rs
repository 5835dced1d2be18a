//! Finding out when a local program disturbs a file that a client has been promised.
//!
//! A kernel lease holds up local opens, and an inotify watch tells of what breaks no lease. All
//! the guards of a file share one of each.

mod lease_watcher;
mod local_locks;
mod own_changes;

pub(crate) use lease_watcher::LazyLeaseWatcher;
pub(crate) use local_locks::MirrorState;
pub use local_locks::{LocalLocks, LockedRange};
pub(crate) use own_changes::{OwnChange, OwnWrite};

use crate::attributes;
use crate::error::{Error, Result};
use crate::fs::{Descriptor, Node, Opener, Pin};
use crate::ops::Exports;
use crate::sys::{self, FsType, LeaseType};
use crate::threads::MayWait;
use lease_watcher::{InotifyWatch, LeaseWatcher};
use own_changes::OwnActivity;
use parking_lot::Mutex;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// Whose local opens disturb a guard. Local changes of names and attributes always do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excludes {
    Writers,
    Everyone,
}

/// Pins a file, and holds up conflicting local opens until the file's last guard is dropped or
/// the kernel's `lease-break-time` has passed. Dropping it never waits for the disk.
pub struct FileLease {
    lease_state: Arc<LeaseState>,
    pin: Pin,
}

impl FileLease {
    /// True from just before [`Settings::on_lease_break`](crate::Settings::on_lease_break) is
    /// called. That happens once for all of a file's guards, and can be before `lease` returns.
    pub fn is_broken(&self) -> bool {
        self.lease_state.is_broken()
    }

    /// When a local program began to wait in its open. That need not be the first disturbance.
    pub fn open_blocked_at(&self) -> Option<Instant> {
        self.lease_state.open_blocked_at.get().copied()
    }

    pub fn node(&self) -> &Node {
        self.pin.node()
    }
}

impl fmt::Debug for FileLease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("node", self.node())
            .field("disturbed", &self.is_broken())
            .finish()
    }
}

impl Drop for FileLease {
    fn drop(&mut self) {
        let lease_state = &self.lease_state;
        let mut resources = lease_state.resources.lock();
        resources.leases -= 1;
        if resources.leases == 0 {
            lease_state.end_lease(&mut resources);
            if let Some(watch) = resources.watch.take() {
                lease_state.watcher.unwatch(watch);
            }
            lease_state.node.lease_state().replace(None);
        }
    }
}

/// What the guards of one file share.
pub(crate) struct LeaseState {
    node: Node,
    watcher: Arc<LeaseWatcher>,
    broken: AtomicBool,
    open_blocked_at: OnceLock<Instant>,
    resources: Mutex<LeaseResources>,
    events: OwnActivity,
}

struct LeaseResources {
    leases: usize,
    lease: Option<(Arc<Descriptor>, LeaseType)>,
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
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.load(SeqCst)
    }

    fn mark_broken(&self) {
        if !self.broken.swap(true, SeqCst) {
            self.watcher.report(self.node.key());
        }
    }

    fn check_lease(&self) {
        if self.resources.lock().lease_is_broken() {
            self.open_blocked_at.get_or_init(Instant::now);
            self.mark_broken();
        }
    }

    /// Ends the lease early, as a disturbance, so that the server itself can open the file.
    pub(crate) fn break_for_server(&self) {
        let mut resources = self.resources.lock();
        if resources.lease.is_some() {
            self.mark_broken();
            self.end_lease(&mut resources);
        }
    }

    fn end_lease(&self, resources: &mut LeaseResources) {
        // The node keeps the descriptor, and the cache closes it.
        if let Some((file, _)) = resources.lease.take() {
            self.watcher.forget_lease(file.as_fd().as_raw_fd());
            sys::end_lease(file.as_fd());
        }
    }

    /// Counts one more guard, unless the last one has just gone.
    fn join(&self, excludes: Excludes) -> Result<bool> {
        let mut resources = self.resources.lock();
        if resources.leases == 0 {
            return Ok(false);
        }
        if self.broken.load(SeqCst) || resources.lease_is_broken() {
            return Err(Error::Delay);
        }
        if let (Excludes::Everyone, Some((file, kind @ LeaseType::Read))) =
            (excludes, &mut resources.lease)
        {
            self.watcher.set_lease(file.as_fd(), LeaseType::Write)?;
            *kind = LeaseType::Write;
        }
        resources.leases += 1;
        Ok(true)
    }

    fn start(self: &Arc<Self>, file: Arc<Descriptor>, kind: LeaseType) -> Result<()> {
        let mut resources = self.resources.lock();
        self.watcher.expect_lease(file.as_fd().as_raw_fd(), self);
        let (file, _) = resources.lease.insert((file, kind));
        let watched = self
            .watcher
            .set_lease(file.as_fd(), kind)
            .and_then(|()| self.watcher.watch(self));
        resources.watch = Some(watched.inspect_err(|_| self.end_lease(&mut resources))?);
        self.node.lease_state().replace(Some(Arc::clone(self)));
        Ok(())
    }
}

impl Exports {
    /// Whether a guard would hear of every change. A FUSE daemon's files can change behind its mount.
    pub fn can_be_leased(&self, node: &Node) -> bool {
        node.fs().properties.fs_type != FsType::Fuse
    }

    /// Guards a regular file. Fails where a lease or a watch cannot be had, if a local program has
    /// the file open in conflict, if its guards are disturbed, or if too many files are pinned.
    ///
    /// Guards of one file are all as strict as the strictest has been. While it is
    /// [prepared](Exports::prepare_locks) for write locks, they all exclude everyone.
    pub fn take_lease(
        &self,
        node: &Node,
        excludes: Excludes,
        may_wait: MayWait,
    ) -> Result<FileLease> {
        may_wait.check();
        node.require_regular()?;
        let pin = node.pin()?;
        let watcher = self.watcher.get()?;
        self.cache.make_room(node.fs(), may_wait.into())?;

        let opener = Opener::of(node);
        if let Some(lease_state) = node.lease_state().get()
            && lease_state.join(excludes)?
        {
            return Ok(FileLease { lease_state, pin });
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
            resources: Mutex::new(LeaseResources {
                leases: 1,
                lease: None,
                watch: None,
            }),
            events: OwnActivity::default(),
        });
        lease_state.start(file, kind)?;
        let lease = FileLease { lease_state, pin };
        // The watch would never tell of a removal that came before it.
        if attributes::status_of(node.fd())?.stx_nlink == 0 {
            return Err(Error::Stale);
        }
        Ok(lease)
    }
}
