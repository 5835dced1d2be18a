//! The rules for the change attribute, which must differ after every change and never go back.
//!
//! Start at `state.rs`. A cached file keeps its state under a lock in
//! `fs/node/change_attribute.rs`; `memory.rs` keeps the state of other files, under the lock of a
//! cache shard.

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

/// A fine-grained ctime is enough. The offset keeps the value from going back when the disk was last
/// served by an older kernel.
pub(crate) fn of_fine_ctime(status: &Statx) -> u64 {
    sys::ctime(status).wrapping_add(SETTLED)
}
