//! The primitives of a real server.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
#[cfg(debug_assertions)]
pub(super) use std::thread_local;

pub(crate) use crossbeam_queue::SegQueue;
pub(super) use parking_lot::{Mutex, MutexGuard};

/// The size of a table that spreads contention.
pub(crate) const fn spread(entries: usize) -> usize {
    entries
}

/// Where a model checker may run another thread.
#[inline]
pub(super) fn preemption_point() {}
