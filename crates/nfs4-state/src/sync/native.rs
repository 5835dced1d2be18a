//! The primitives of a real server.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
#[cfg(debug_assertions)]
pub(super) use std::thread_local;

pub(crate) use crossbeam_queue::SegQueue;
pub(super) use parking_lot::{Mutex, MutexGuard};

/// The size of a table that spreads contention. A fuzzer makes a manager for each input and ticks
/// at each step, so at full size it would do little but build and visit empty shards.
pub(crate) const fn spread(entries: usize) -> usize {
    match cfg!(fuzzing) {
        true if entries <= 1024 => 2,
        true => 16,
        false => entries,
    }
}

/// Where a model checker may run another thread.
#[inline]
pub(super) fn preemption_point() {}
