//! Finding out when a local program disturbs a file that a client has been promised.
//!
//! A kernel lease holds up local opens, and an inotify watch tells of what breaks no lease. All
//! the guards of a file share one of each.

mod events;
mod lookout;

pub(crate) use events::{OwnChange, OwnWrite};
pub(crate) use lookout::LazyLookout;

use crate::descriptor::{Descriptor, Opener};
use crate::fs::Format;
use crate::sys::{self, LeaseType};
use crate::{Error, Exports, MayWait, Node, Pin, Result, attributes};
use events::Events;
use lookout::{Lookout, Watch};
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
    guarded: Arc<Guarded>,
    pin: Pin,
}

impl FileLease {
    /// True from just before [`Settings::on_lease_break`](crate::Settings::on_lease_break) is
    /// called. That happens once for all of a file's guards, and can be before `guard` returns.
    pub fn is_broken(&self) -> bool {
        self.guarded.is_broken()
    }

    /// When a local program began to wait in its open. That need not be the first disturbance.
    pub fn open_blocked_at(&self) -> Option<Instant> {
        self.guarded.open_blocked_at.get().copied()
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
        let guarded = &self.guarded;
        let mut holdings = guarded.holdings.lock();
        holdings.guards -= 1;
        if holdings.guards == 0 {
            guarded.end_lease(&mut holdings);
            if let Some(watch) = holdings.watch.take() {
                guarded.lookout.unwatch(watch);
            }
            guarded.node.guarded().replace(None);
        }
    }
}

/// What the guards of one file share.
pub(crate) struct Guarded {
    node: Node,
    lookout: Arc<Lookout>,
    disturbed: AtomicBool,
    open_blocked_at: OnceLock<Instant>,
    holdings: Mutex<Holdings>,
    events: Events,
}

struct Holdings {
    guards: usize,
    lease: Option<(Arc<Descriptor>, LeaseType)>,
    watch: Option<Watch>,
}

impl Holdings {
    /// A lease that is being broken shows the type that it is to be reduced to.
    fn lease_is_broken(&self) -> bool {
        let lease = self.lease.as_ref();
        lease.is_some_and(|(file, kind)| sys::lease_of(file.as_fd()) != Some(*kind))
    }
}

impl Guarded {
    pub(crate) fn is_broken(&self) -> bool {
        self.disturbed.load(SeqCst)
    }

    fn disturb(&self) {
        if !self.disturbed.swap(true, SeqCst) {
            self.lookout.report(self.node.key());
        }
    }

    fn check_lease(&self) {
        if self.holdings.lock().lease_is_broken() {
            self.open_blocked_at.get_or_init(Instant::now);
            self.disturb();
        }
    }

    /// Ends the lease early, as a disturbance, so that the server itself can open the file.
    pub(crate) fn give_up(&self) {
        let mut holdings = self.holdings.lock();
        if holdings.lease.is_some() {
            self.disturb();
            self.end_lease(&mut holdings);
        }
    }

    fn end_lease(&self, holdings: &mut Holdings) {
        // The node keeps the descriptor, and the cache closes it.
        if let Some((file, _)) = holdings.lease.take() {
            self.lookout.forget_lease(file.as_fd().as_raw_fd());
            sys::end_lease(file.as_fd());
        }
    }

    /// Counts one more guard, unless the last one has just gone.
    fn join(&self, excludes: Excludes) -> Result<bool> {
        let mut holdings = self.holdings.lock();
        if holdings.guards == 0 {
            return Ok(false);
        }
        if self.disturbed.load(SeqCst) || holdings.lease_is_broken() {
            return Err(Error::Delay);
        }
        if let (Excludes::Everyone, Some((file, kind @ LeaseType::Read))) =
            (excludes, &mut holdings.lease)
        {
            self.lookout.take_lease(file.as_fd(), LeaseType::Write)?;
            *kind = LeaseType::Write;
        }
        holdings.guards += 1;
        Ok(true)
    }

    fn start(self: &Arc<Self>, file: Arc<Descriptor>, kind: LeaseType) -> Result<()> {
        let mut holdings = self.holdings.lock();
        self.lookout.expect_lease(file.as_fd().as_raw_fd(), self);
        let (file, _) = holdings.lease.insert((file, kind));
        let watched = self
            .lookout
            .take_lease(file.as_fd(), kind)
            .and_then(|()| self.lookout.watch(self));
        holdings.watch = Some(watched.inspect_err(|_| self.end_lease(&mut holdings))?);
        self.node.guarded().replace(Some(Arc::clone(self)));
        Ok(())
    }
}

impl Exports {
    /// Whether a guard would hear of every change. A FUSE daemon's files can change behind its mount.
    pub fn can_be_leased(&self, node: &Node) -> bool {
        node.volume().properties.format != Format::Fuse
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
        let lookout = self.lookout.get()?;
        self.cache.make_room(node.volume(), may_wait.into())?;

        let opener = Opener::of(node);
        if let Some(guarded) = node.guarded().get()
            && guarded.join(excludes)?
        {
            return Ok(FileLease { guarded, pin });
        }
        let file = match excludes {
            Excludes::Writers => opener.stop_writing(),
            Excludes::Everyone => opener.open_alone(),
        }?;
        let kind = match excludes {
            Excludes::Writers if !file.can_write => LeaseType::Read,
            _ => LeaseType::Write,
        };
        let guarded = Arc::new(Guarded {
            node: node.clone(),
            lookout,
            disturbed: AtomicBool::new(false),
            open_blocked_at: OnceLock::new(),
            holdings: Mutex::new(Holdings {
                guards: 1,
                lease: None,
                watch: None,
            }),
            events: Events::default(),
        });
        guarded.start(file, kind)?;
        let guard = FileLease { guarded, pin };
        // The watch would never tell of a removal that came before it.
        if attributes::status_of(node.fd())?.stx_nlink == 0 {
            return Err(Error::Stale);
        }
        Ok(guard)
    }
}
