//! The byte-range locks of one file (RFC 8881 section 9): the ranges, the waiters, and the releases
//! that its mirror has yet to see.
//!
//! The file's mutex guards them. Start at `file_locks.rs`; lock stateids are in `stateid/lock.rs`.

mod file_locks;
mod intervals;
mod mirror_queue;
mod range_table;
mod waiters;

use std::time::Duration;

use crate::effect::{Effect, EffectQueue};
use crate::sync::{Arc, SegQueue};
use crate::types::{Config, FileKey, Host};

pub(crate) use file_locks::{FileLocks, LockEditor};
pub(crate) use range_table::{ListedLock, RangeTable};
pub(crate) use waiters::{BlockingLock, LockSpec};

/// The most ranges or lock stateids that are changed or visited under one hold of a mutex.
pub(crate) const BATCH: usize = 64;

/// The part of byte-range locking that all files share. It takes no lock.
pub(crate) struct LockManager<H: Host> {
    mirror_locks: bool,
    defer_long_work: bool,
    lease: Duration,
    effects: Arc<EffectQueue<H>>,
    /// The files that have waiters, for the next tick to visit.
    contended_files: SegQueue<FileKey>,
}

impl<H: Host> LockManager<H> {
    pub(crate) fn new(config: &Config, effects: Arc<EffectQueue<H>>) -> Self {
        Self {
            mirror_locks: config.mirror_locks,
            defer_long_work: config.defer_long_work,
            lease: config.lease,
            effects,
            contended_files: SegQueue::default(),
        }
    }

    pub(crate) fn take_contended_files(&self) -> impl Iterator<Item = FileKey> {
        (0..self.contended_files.len()).filter_map(|_| self.contended_files.pop())
    }

    pub(crate) fn send_mirror_update(&self, file: FileKey) {
        self.effects.push(Effect::UpdateMirror(file));
    }
}
