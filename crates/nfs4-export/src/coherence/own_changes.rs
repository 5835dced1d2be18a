//! Telling local changes from the server's own, which inotify reports alike.
//!
//! The server empties the queue before and after a change of its own. Events outside such a change
//! are local. Those inside it are local if the file has changed in a way that was not expected.
//! Writes are too frequent for that, and are known by the times that they leave.

use super::lease::LeaseState;
use crate::attributes::NewAttributes;
use crate::fs::Node;
use crate::sys::{self, Timestamp};
use parking_lot::Mutex;
use rustix::fs::Statx;
use rustix::fs::inotify::ReadFlags;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

#[derive(Default)]
pub(crate) struct OwnActivity {
    own_changes: Mutex<OwnChanges>,
    writes_in_progress: AtomicUsize,
    /// When the server last finished a write, in nanoseconds.
    written_at: AtomicU64,
}

#[derive(Default)]
struct OwnChanges {
    /// How many changes of its own the server is making.
    changes: usize,
    moved_meanwhile: bool,
    /// The mtime after the server's last change.
    mtime: Option<Timestamp>,
}

impl OwnActivity {
    fn has_written_since(&self, time: Timestamp) -> bool {
        self.writes_in_progress.load(SeqCst) != 0
            || (1..=self.written_at.load(SeqCst)).contains(&time.as_nanoseconds())
    }
}

impl LeaseState {
    pub(super) fn note_event(&self, event: ReadFlags) {
        let mut own_changes = self.own_activity().own_changes.lock();
        if own_changes.changes != 0 {
            own_changes.moved_meanwhile |= event.contains(ReadFlags::MOVE_SELF);
            return;
        }
        // A `statx` in the middle of a write can find mtime set and not yet ctime, so try twice.
        if event != ReadFlags::MODIFY || !(0..2).any(|_| self.shows_own_write(&own_changes)) {
            self.mark_broken();
        }
    }

    /// Setting mtime alone gives the same event as a write, which makes mtime equal to ctime.
    fn shows_own_write(&self, own_changes: &OwnChanges) -> bool {
        self.status().is_some_and(|status| {
            let mtime = Timestamp::of(status.stx_mtime);
            (mtime == Timestamp::of(status.stx_ctime) || Some(mtime) == own_changes.mtime)
                && self.own_activity().has_written_since(mtime)
        })
    }

    fn status(&self) -> Option<Statx> {
        sys::status_of(self.node().fd()).ok()
    }
}

/// Exists while the server writes to a leased file.
pub(crate) struct OwnWrite(Arc<LeaseState>);

impl OwnWrite {
    pub(crate) fn to(node: &Node) -> Option<Self> {
        let lease_state = LeaseState::of(node)?;
        let activity = lease_state.own_activity();
        activity.writes_in_progress.fetch_add(1, SeqCst);
        Some(Self(lease_state))
    }
}

impl Drop for OwnWrite {
    fn drop(&mut self) {
        let (activity, now) = (self.0.own_activity(), sys::now());
        activity.written_at.fetch_max(now.as_nanoseconds(), SeqCst);
        activity.writes_in_progress.fetch_sub(1, SeqCst);
    }
}

/// The effect of the server's change, if it succeeds.
#[derive(Default)]
struct Expected {
    attributes: NewAttributes,
    links: i32,
    moved: bool,
}

/// Exists while the server changes the names or attributes of a leased file.
pub(crate) struct OwnChange {
    lease_state: Arc<LeaseState>,
    before: Option<Statx>,
    expected: Expected,
}

impl OwnChange {
    pub(crate) fn of_attributes(node: &Node, new: &NewAttributes) -> Option<Self> {
        Self::begin(node, |expected| expected.attributes = new.clone())
    }

    pub(crate) fn of_links(node: &Node, added: i32) -> Option<Self> {
        Self::begin(node, |expected| expected.links = added)
    }

    pub(crate) fn of_name(node: &Node) -> Option<Self> {
        Self::begin(node, |expected| expected.moved = true)
    }

    fn begin(node: &Node, describe: impl FnOnce(&mut Expected)) -> Option<Self> {
        let lease_state = LeaseState::of(node)?;
        let mut expected = Expected::default();
        describe(&mut expected);
        // A local change is either in the inotify queue by now, or will differ from `before`.
        let before = lease_state.status();
        lease_state.drain_events();
        lease_state.own_activity().own_changes.lock().changes += 1;
        Some(Self {
            lease_state,
            before,
            expected,
        })
    }

    /// Ends a rename. The kernel merges its event with that of a local rename that follows at once.
    pub(crate) fn end_if(self, is_in_place: impl FnOnce() -> bool) {
        let lease_state = Arc::clone(&self.lease_state);
        drop(self);
        if !is_in_place() {
            lease_state.mark_broken();
        }
    }

    fn explains(&self, before: &Statx, after: &Statx) -> bool {
        let new = &self.expected.attributes;
        let either = |found, old, new| found == old || Some(found) == new;
        // The kernel clears the setuid and setgid bits as a side effect.
        let permissions = |mode: u32| mode & 0o1777;
        let mode = |status: &Statx| permissions(status.stx_mode.into());
        let links = before.stx_nlink.checked_add_signed(self.expected.links);
        let mtime = Timestamp::of(after.stx_mtime);
        either(mode(after), mode(before), new.mode.map(permissions))
            && either(after.stx_uid, before.stx_uid, new.uid)
            && either(after.stx_gid, before.stx_gid, new.gid)
            && either(after.stx_nlink, before.stx_nlink, links)
            && (mtime == Timestamp::of(before.stx_mtime)
                || new.mtime.is_some()
                || new.size.is_some()
                || (mtime > Timestamp::of(before.stx_mtime)
                    && self.lease_state.own_activity().has_written_since(mtime)))
    }
}

impl Drop for OwnChange {
    fn drop(&mut self) {
        let lease_state = &self.lease_state;
        lease_state.drain_events();
        let mut own_changes = lease_state.own_activity().own_changes.lock();
        let after = lease_state.status();
        own_changes.changes -= 1;
        own_changes.mtime = after.map(|after| Timestamp::of(after.stx_mtime));
        let moved = std::mem::take(&mut own_changes.moved_meanwhile);
        let explained = self.before.zip(after);
        let explained = explained.is_some_and(|(before, after)| self.explains(&before, &after));
        if !explained || (moved && !self.expected.moved) {
            lease_state.mark_broken();
        }
    }
}
