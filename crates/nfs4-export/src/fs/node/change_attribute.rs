//! Reading and advancing a cached file's change attribute, under a lock of its own.
//!
//! `change` has the rules for the value.

use super::{Error, Node, Result};
use crate::change::{ChangeState, FanotifyMark, Monitors, Purpose, Sample, of_fine_ctime};
use crate::sys::{self, CtimeKind, file_clock};
use crate::threads::Wait;
use parking_lot::Mutex;
use rustix::fs::Statx;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub(crate) struct ChangeAttribute {
    tracked: Mutex<Tracked>,
    /// Counts the changes through the server, and the beginnings and ends of leases.
    count: AtomicU64,
}

struct Tracked {
    state: ChangeState,
    /// The fanotify mark. It is tried once, when a value is first handed out within its tick.
    watch: Option<rustix::io::Result<FanotifyMark>>,
}

impl ChangeAttribute {
    pub(crate) fn new(state: ChangeState) -> Self {
        Self {
            tracked: Mutex::new(Tracked { state, watch: None }),
            count: AtomicU64::new(0),
        }
    }

    pub(super) fn count_one(&self) {
        self.count.fetch_add(1, SeqCst);
    }
}

impl Node {
    /// The current attributes, with the change attribute as GETATTR gives it.
    pub(crate) fn status_and_change_attribute(&self, wait: Wait) -> Result<(Statx, u64)> {
        self.read_change(Purpose::Attribute, wait)
    }

    /// The current attributes, with a value for the `change_info4` of a request that changes nothing.
    pub(crate) fn status_and_change(&self) -> Result<(Statx, u64)> {
        self.read_change(Purpose::ChangeInfo, Wait::Never)
    }

    /// The same for a request that is about to change the file.
    pub(crate) fn status_before_change(&self) -> Result<(Statx, u64)> {
        self.read_change(Purpose::ChangeInfo, Wait::allowed())
    }

    /// A value for `change_info4`.
    pub(crate) fn change(&self) -> Result<u64> {
        Ok(self.read_change(Purpose::ChangeInfo, Wait::allowed())?.1)
    }

    /// Attributes that were read after this count was taken are out of date once it differs.
    pub(crate) fn change_count(&self) -> u64 {
        self.0.changes.count.load(SeqCst)
    }

    /// Must follow every change made through the server.
    pub(crate) fn note_change(&self) {
        self.0.changes.count_one();
        if self.fs().properties().ctime != CtimeKind::Fine {
            self.0.changes.tracked.lock().state.note_own_change();
        }
    }

    /// Changes the next value, so that clients do not cache what they are about to be told.
    pub(crate) fn invalidate_change(&self) {
        let mut tracked = self.0.changes.tracked.lock();
        tracked.state.invalidate(sys::now().as_nanoseconds());
    }

    pub(crate) fn retire_change_attribute(&self) -> ChangeState {
        let mut tracked = self.0.changes.tracked.lock();
        if let Some(Ok(watch)) = tracked.watch.take() {
            let clock = file_clock();
            let last = self.monitors(Some(watch));
            tracked.state.end_monitoring(&last, clock);
            watch.end(self.proc_link());
        }
        tracked.state.clone()
    }

    fn read_change(&self, purpose: Purpose, wait: Wait) -> Result<(Statx, u64)> {
        let kind = self.fs().properties().ctime;
        if kind == CtimeKind::Fine {
            let status = self.status()?;
            return Ok((status, of_fine_ctime(&status)));
        }
        // Reading under the lock keeps an older reading from overtaking a newer one.
        let mut tracked = self.0.changes.tracked.lock();
        let clock = file_clock();
        let status = self.status()?;
        let effective = self.fs().properties().showing_changes(self.fd(), status);
        let sample = Sample::new(kind, &effective, clock, sys::now().as_nanoseconds());
        // An unreliable ctime gets no mark: such a file can change without this kernel's knowledge.
        if kind == CtimeKind::Coarse && sample.is_within_tick() && tracked.watch.is_none() {
            let start_mark = || FanotifyMark::start(self.key().inode, self.proc_link());
            match (wait, purpose) {
                (Wait::Allowed(_), _) => tracked.watch = Some(start_mark()),
                (Wait::Never, Purpose::Attribute) => return Err(Error::WouldBlock),
                (Wait::Never, Purpose::ChangeInfo) => {}
            }
        }
        let monitors = match sample.is_within_tick() || tracked.state.is_provisional() {
            true => self.monitors(tracked.watch.and_then(Result::ok)),
            false => Monitors::default(),
        };
        Ok((status, tracked.state.read(sample, monitors, purpose)))
    }

    fn monitors(&self, watch: Option<FanotifyMark>) -> Monitors {
        let lease = self.lease().filter(|it| !it.is_broken());
        Monitors {
            events: watch.map(FanotifyMark::local_events),
            lease: lease.map(|it| Arc::downgrade(&it) as _),
        }
    }
}
