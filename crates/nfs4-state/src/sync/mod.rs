//! Every synchronisation primitive of the crate, so that a model checker can swap them here.

mod gate;
mod map;
mod order;
mod signal;

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
pub(crate) use std::sync::{Arc, OnceLock};

pub(crate) use arc_swap::ArcSwap;
pub(crate) use gate::{Gate, Gated, Held};
pub(crate) use map::ArcMap;
pub(crate) use order::{Mutex, Rank, assert_unlocked};

pub(crate) use signal::{Signal, Trigger};

mod raw {
    #[cfg(debug_assertions)]
    pub(super) use std::thread_local;

    pub(super) use dashmap::DashMap;
    pub(super) use parking_lot::{Mutex, MutexGuard};
}
