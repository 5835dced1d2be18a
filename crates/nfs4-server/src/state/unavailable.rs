//! A file that has state while its disk is unavailable, and its return.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nfs4_export::{Error, ExportCaller, Exports, MayWait, Node, Result};
use nfs4_state::{Modes, OpenedBy};
use parking_lot::Mutex;

use super::convert;

/// The work that must wait until a file's disk is back.
#[derive(Default)]
pub(crate) struct UnavailableFile {
    is_unavailable: AtomicBool,
    /// The file's locks are not mirrored, and now can be: its disk is back, or a pin is free.
    is_unmirrored: AtomicBool,
    unchecked: Mutex<Vec<UncheckedOpen>>,
}

/// An open that was reclaimed while its disk was unavailable, so without a check of permission.
pub(crate) struct UncheckedOpen {
    pub(crate) by: OpenedBy,
    pub(crate) caller: ExportCaller,
    pub(crate) access: Modes,
}

impl UncheckedOpen {
    /// The uid that is recorded for such an open. It matches no caller, so the open grants no
    /// access.
    pub(crate) const NO_USER: u32 = u32::MAX;
}

impl UnavailableFile {
    pub(crate) fn is_set(&self) -> bool {
        self.is_unavailable.load(SeqCst)
    }

    pub(super) fn set(&self, is_unavailable: bool) {
        self.is_unavailable.store(is_unavailable, SeqCst);
    }

    pub(crate) fn note_unmirrored(&self) {
        self.is_unmirrored.store(true, SeqCst);
    }

    pub(crate) fn take_unmirrored(&self) -> bool {
        self.is_unmirrored.swap(false, SeqCst)
    }

    pub(crate) fn note_unchecked(&self, open: UncheckedOpen) {
        let mut unchecked = self.unchecked.lock();
        let terms = |it: &UncheckedOpen| (it.by, it.caller.uid(), it.access);
        if !unchecked.iter().any(|it| terms(it) == terms(&open)) {
            unchecked.push(open);
        }
    }

    /// Checks the unchecked opens, now that the file is back. Returns the openers to refuse.
    pub(super) fn check_opens(
        &self,
        exports: &Exports,
        node: &Node,
        may_wait: MayWait,
    ) -> Result<Vec<OpenedBy>> {
        let unchecked = std::mem::take(&mut *self.unchecked.lock());
        let (mut refused, mut permitted) = (Vec::new(), Vec::new());
        for open in &unchecked {
            let intent = convert::intent(open.access);
            match exports.check_open(&open.caller, node, intent, may_wait.into()) {
                Ok(()) => permitted.push(open.by),
                Err(Error::Delay | Error::Io) => {
                    self.unchecked.lock().extend(unchecked);
                    return Err(Error::Delay);
                }
                Err(_) => refused.push(open.by),
            }
        }
        // The state manager cannot tell these users of one client apart, so one permitted user
        // keeps the open.
        refused.retain(|by| !permitted.contains(by));
        Ok(refused)
    }
}
