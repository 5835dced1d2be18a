//! The lock order, and a mutex that checks it in debug builds.
//!
//! A task waits for gates first: a 4.0 open owner's turn, a 4.0 lock owner's, one open's gate,
//! then its file's. Only those are held across an `await` or the embedder's work, and no mutex is
//! held while waiting for one. Mutexes follow,
//! in the order of [`Rank`]; a thread never holds two of one rank.

use std::ops::{Deref, DerefMut};

use super::raw;

/// The locks, outermost first.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rank {
    /// One stripe of client names. Held to create, confirm or retire a client.
    Names,
    /// Who is awaited in the grace period.
    Grace,
    /// Whether a client is on record.
    StableRecord,
    /// A client's callback, sessions and CREATE_SESSION cache.
    ClientChannels,
    /// A client's owners and stateids.
    StateidTable,
    /// One 4.0 owner.
    Owner,
    /// One open.
    Open,
    /// One file's shares, byte-range locks and delegations.
    File,
    /// One slot of a session.
    Slot,
    /// A map's shard, a gate's queue or another lock under which nothing is taken.
    Leaf,
}

#[cfg(debug_assertions)]
raw::thread_local! {
    static HELD: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

/// Records, while it lives, that this thread holds a lock of some rank.
pub(super) struct Ranked(#[cfg_attr(not(debug_assertions), allow(dead_code))] Rank);

impl Ranked {
    #[inline]
    pub(super) fn enter(rank: Rank) -> Self {
        #[cfg(debug_assertions)]
        HELD.with(|held| {
            let ranks = held.get();
            assert!(
                ranks >> rank as u32 == 0,
                "lock order: {rank:?} taken under ranks {ranks:#b}"
            );
            held.set(ranks | 1 << rank as u32);
        });
        Self(rank)
    }
}

#[cfg(debug_assertions)]
impl Drop for Ranked {
    fn drop(&mut self) {
        HELD.with(|held| held.set(held.get() & !(1 << self.0 as u32)));
    }
}

/// Checks, in debug builds, that this thread holds no mutex.
#[inline]
pub(crate) fn assert_unlocked() {
    #[cfg(debug_assertions)]
    HELD.with(|held| {
        let ranks = held.get();
        assert!(
            ranks == 0 || std::thread::panicking(),
            "lock order: ranks {ranks:#b} are held"
        );
    });
}

pub(crate) struct Mutex<T> {
    rank: Rank,
    inner: raw::Mutex<T>,
}

impl<T> Mutex<T> {
    pub(crate) fn new(rank: Rank, value: T) -> Self {
        Self {
            rank,
            inner: raw::Mutex::new(value),
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> impl DerefMut<Target = T> {
        let ranked = Ranked::enter(self.rank);
        Guard {
            inner: self.inner.lock(),
            _ranked: ranked,
        }
    }
}

struct Guard<'a, T> {
    inner: raw::MutexGuard<'a, T>,
    _ranked: Ranked,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "lock order")]
    fn an_outer_lock_under_an_inner_one_panics() {
        let (outer, inner) = (
            Mutex::new(Rank::StateidTable, ()),
            Mutex::new(Rank::File, ()),
        );
        let _inner = inner.lock();
        let _outer = outer.lock();
    }
}
