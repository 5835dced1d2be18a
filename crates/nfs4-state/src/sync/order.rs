//! The lock order, and a mutex that checks it in debug builds.
//!
//! A task takes async mutexes first, in this order. They alone are held across an `await` or the
//! server's disk work, and no other lock is held while waiting for one.
//!
//! | Async mutex of | Taken by |
//! |---|---|
//! | A 4.0 open owner | A `SeqidGuard`, for a whole operation; the tick, to forget an idle owner |
//! | A 4.0 lock owner | The same, and RELEASE_LOCKOWNER |
//! | An open | OPEN, OPEN_CONFIRM, OPEN_DOWNGRADE, CLOSE, an owner's first LOCK, revocation |
//! | A file | A `MirrorGuard`, while a slow mirror of its locks is changed |
//!
//! Blocking mutexes follow, in the order of [`Rank`]. A thread never holds two of one rank.

use super::raw;

/// The blocking mutexes, outermost first. Each is private to the file or folder that is named.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rank {
    /// One of 256 stripes of client names, in `client/names.rs`. Taken to create, confirm, expire
    /// or destroy a client, and by CREATE_SESSION.
    ClientNames,
    /// The clients that may still reclaim, in `recovery/grace.rs`. Taken to confirm a client, by
    /// RECLAIM_COMPLETE and to end the grace period; never once that is over.
    ReclaimList,
    /// One client's stable record, in `client/record/`. Taken by the client's first OPEN,
    /// expiry, revocation and the tick; with early grace also for a lock, deny mode or delegation,
    /// though only for the first after each tick if the record lists that kind for any file.
    StableRecord,
    /// One client's callback, sessions and CREATE_SESSION reply, in `client/channels.rs`. Taken by
    /// the operations that change those, and to find a way to call back.
    ClientChannels,
    /// One of up to 64 shards of a client's owners and stateids, in `stateid/table/`. Taken by OPEN
    /// and by every operation that carries a stateid.
    StateidTable,
    /// One 4.0 owner's seqid and last reply, in `stateid/owner.rs`. Taken by each operation with a
    /// seqid.
    Owner,
    /// One open's share and seqid, in `stateid/open.rs`. Taken to check or change its stateid, and
    /// by LOCK.
    Open,
    /// One file's opens, shares, byte-range locks and delegations, in `file/`. Taken by OPEN, CLOSE, the
    /// lock operations, recalls and changes to the file; not by I/O within an open's access.
    File,
    /// One session's list of slots, in `session/slot.rs`. Taken by a slot's first SEQUENCE, when the
    /// slot target changes, and to destroy the session.
    SlotTable,
    /// One slot of a session, in `session/slot.rs`. Taken by SEQUENCE, and when its request ends.
    Slot,
    /// A lock under which nothing is taken: a map's shard, an async mutex's queue, an open's users,
    /// a client's revoked stateids or its list of pin shards, a stripe of what may be reclaimed, or
    /// the list of closed connections.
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
        let inner = raw::Mutex::new(value);
        Self { rank, inner }
    }

    #[inline]
    pub(crate) fn lock(&self) -> impl std::ops::DerefMut<Target = T> {
        let _ranked = Ranked::enter(self.rank);
        let inner = self.inner.lock();
        Guard { inner, _ranked }
    }
}

#[derive(derive_more::Deref, derive_more::DerefMut)]
struct Guard<'a, T> {
    #[deref(forward)]
    #[deref_mut(forward)]
    inner: raw::MutexGuard<'a, T>,
    _ranked: Ranked,
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "lock order")]
    fn an_outer_lock_under_an_inner_one_panics() {
        let outer = Mutex::new(Rank::StateidTable, ());
        let inner = Mutex::new(Rank::File, ());
        let _inner = inner.lock();
        let _outer = outer.lock();
    }
}
