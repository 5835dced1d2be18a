//! The primitives under shuttle, which may run another thread before each use of one.
//!
//! The maps and queues are the real ones. No call to them has a preemption point inside, so each
//! is one atomic step.

use std::time::Duration;

pub(super) use shuttle::sync::MutexGuard;
pub(crate) use shuttle::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
#[cfg(debug_assertions)]
pub(super) use shuttle::thread_local;

/// Every schedule builds a manager of its own, so its tables are tiny.
pub(crate) const fn spread(_entries: usize) -> usize {
    2
}

pub(super) fn preemption_point() {
    // Unlike a yield, this leaves the thread's priority alone.
    shuttle::thread::sleep(Duration::ZERO);
}

pub(super) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(|poison| poison.into_inner())
    }
}

#[derive_where::derive_where(Default)]
pub(crate) struct SegQueue<T>(crossbeam_queue::SegQueue<T>);

impl<T> SegQueue<T> {
    pub(crate) fn push(&self, value: T) {
        preemption_point();
        self.0.push(value);
    }

    pub(crate) fn pop(&self) -> Option<T> {
        preemption_point();
        let value = self.0.pop();
        // A reader that has found nothing can be overtaken before it goes to sleep.
        preemption_point();
        value
    }

    pub(crate) fn len(&self) -> usize {
        preemption_point();
        self.0.len()
    }
}
