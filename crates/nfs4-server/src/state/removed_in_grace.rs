//! Files that were removed while a client might still reclaim an open of them.
//!
//! The records do not say which files are open. So each is kept usable until the grace period is
//! over, or the reclaim would find its handle stale.

use crossbeam_queue::SegQueue;
use nfs4_export::Pin;

use super::{RemovedPin, State, convert};

#[derive(Default)]
pub(crate) struct RemovedInGrace(SegQueue<Pin>);

impl RemovedInGrace {
    pub(crate) fn keep(&self, file: Pin) {
        self.0.push(file);
    }

    /// After the grace period, leaves each file to its opens or to the cache, which frees it.
    pub(crate) fn sweep(&self, state: &State) {
        while !state.in_grace()
            && let Some(pin) = self.0.pop()
        {
            if let Some(open) = state.file(convert::file_key(pin.node().key())) {
                open.pins.keep_removed(RemovedPin::reclaimed(pin));
            }
        }
    }
}
