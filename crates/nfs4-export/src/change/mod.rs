//! Reading the change attribute of a cached file.

mod fanotify;
mod memory;
mod state;

pub(crate) use fanotify::FanotifyMark;
pub(crate) use memory::ChangeMemory;
pub(crate) use state::{ChangeState, Monitors, Purpose, Sample};

use crate::sys;
use rustix::fs::Statx;
use state::SETTLED;

/// A directory's change attribute just before and after a change, with no other made through
/// the server in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeInfo {
    pub before: u64,
    pub after: u64,
}

/// Where ctime is fine-grained it needs no help. The offset keeps the value from going back when
/// the disk was last served by an older kernel.
pub(crate) fn of_fine_ctime(status: &Statx) -> u64 {
    sys::ctime(status).wrapping_add(SETTLED)
}
