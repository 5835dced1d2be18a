//! Files that were removed while a client might still reclaim an open of them.
//!
//! The client records do not say which files are open. So each removed file is pinned until the
//! grace period is over; otherwise the reclaim would find its handle stale.

use crossbeam_queue::SegQueue;
use nfs4_export::Pin;

use super::{RemovedPin, State, convert};

#[derive(Default)]
pub(crate) struct RemovedInGrace(SegQueue<Pin>);

impl RemovedInGrace {
    pub(crate) fn keep(&self, file: Pin) {
        self.0.push(file);
    }

    /// After the grace period, hands each pin to the file's opens, or drops it if there are none.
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
