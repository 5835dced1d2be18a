//! Every synchronisation primitive of the crate, so that the race tests can swap them for
//! shuttle's. Start at `order.rs`, which lists every lock and the code that takes it.

mod async_mutex;
mod map;
mod order;
#[cfg_attr(feature = "internal-shuttle", path = "shuttle.rs")]
#[cfg_attr(not(feature = "internal-shuttle"), path = "native.rs")]
mod raw;
mod signal;

pub(crate) use std::sync::atomic::Ordering;
pub(crate) use std::sync::{Arc, OnceLock};

pub(crate) use arc_swap::ArcSwap;
pub(crate) use async_mutex::{AsyncGuard, AsyncMutex};
pub(crate) use crossbeam_utils::CachePadded;
pub(crate) use foldhash::fast::FixedState;
pub(crate) use map::{ArcMap, Striped};
pub(crate) use order::{Mutex, Rank, assert_unlocked};
pub(crate) use raw::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, SegQueue, spread};
pub(crate) use signal::{Signal, Trigger};
