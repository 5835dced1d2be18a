//! One client's stateids, by serial number. The methods for each kind have a file of their own.
//!
//! The table has up to 64 shards, each with a mutex, and a serial's highest bits name its shard.
//! `placement.rs` chooses the shard of a new stateid. No method holds two shards' mutexes.
//!
//! A caller that removes an entry holds a reference to it, so no destructor runs under a mutex.
//! No method visits all of a shard's entries under one hold of its mutex.

mod delegations;
mod locks;
mod opens;
mod owners;
mod placement;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::DerefMut;
use std::time::Duration;
use std::{iter, mem};

use super::open::OpenKey;
use super::owner_table::{OwnerKey, OwnerTable};
use super::serial_map::SerialMap;
use super::shards::{SHARDS, Shards};
use super::{AdminRevoked, LockStateid, Open, OpenPhase, Owner, OwnerKind};
use crate::file::{Delegation, File, FileRef, FileTable, FileUse, Listed, Recalls};
use crate::lock::{BATCH, LockEditor, LockManager, RangeTable};
use crate::sync::{Arc, AsyncGuard, CachePadded, FixedState, Mutex, Ordering, Rank};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize};
use crate::types::*;
use delegations::DelegationCounts;
use tally::{Counted, Tally};

pub(crate) use placement::{ShardCursor, shard_of_owner, shard_of_serial};

/// The state that a valid stateid stands for.
pub(crate) enum State<H: Host> {
    Open(Arc<Open<H>>),
    Lock(Arc<LockStateid<H>>),
    Delegation(Arc<Delegation<H>>),
}

impl<H: Host> State<H> {
    pub(crate) fn file(&self) -> &Arc<File<H>> {
        match self {
            Self::Open(open) => &open.file,
            Self::Lock(lock) => &lock.open.file,
            Self::Delegation(delegation) => &delegation.file,
        }
    }

    /// Checks that `stateid` has the current seqid, and is usable. Gives the share that it stands for.
    pub(crate) fn check(&self, stateid: StateId, uses_sessions: bool) -> Result<Share> {
        match self {
            Self::Open(it) => it.check(stateid, uses_sessions, OpenPhase::Usable),
            Self::Lock(it) => {
                it.check(stateid, uses_sessions)?;
                Ok(it.open.state().share)
            }
            Self::Delegation(it) => it.check(stateid, uses_sessions),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenEnd {
    /// In 4.0 the stateid still leads a retry of the CLOSE to its owner.
    Close,
    /// The open was rolled back, revoked or expired.
    Discard,
}

pub(crate) enum FoundOpen<H: Host> {
    Existing(Arc<Open<H>>),
    New(AsyncGuard<Open<H>>),
}

pub(crate) struct StateidTable<H: Host> {
    pub(super) client: ClientId,
    uses_sessions: bool,
    hasher: FixedState,
    /// Guards reach the files through their client, so that they write no server-wide `Arc` count.
    files: Arc<FileTable<H>>,
    shards: Shards<Shard<H>>,
    /// How many shards one [`ShardCursor`] goes through.
    width: AtomicUsize,
    /// Added to each choice of a shard.
    rotation: AtomicUsize,
    /// Each count over all shards, in whole blocks.
    blocks: Tally,
    /// Whether `Revoked::delegations` has any. Set under its mutex, so that SEQUENCE need not take it.
    has_revoked: AtomicBool,
    /// The same for `Revoked::by_admin`.
    has_admin_revoked: AtomicBool,
    written: CachePadded<Written>,
}

/// The fields that delegations and the tick write, kept off the cache lines that requests read.
struct Written {
    delegations: DelegationCounts,
    /// Allocated at the first revocation. Most clients never have one.
    revoked: Mutex<Option<Box<Revoked>>>,
    next_sweep: AtomicU64,
}

struct Shard<H: Host> {
    entries: Mutex<Entries<H>>,
    tally: Tally,
}

impl<H: Host> Default for Shard<H> {
    fn default() -> Self {
        Self {
            entries: Mutex::new(Rank::StateidTable, Entries::default()),
            tally: Tally::default(),
        }
    }
}

#[derive_where::derive_where(Default)]
struct Entries<H: Host> {
    /// How many serials the shard has issued.
    issued: u64,
    /// How many of the stateids are opens.
    opens: u32,
    stateids: SerialMap<Entry<H>>,
    /// By open and lock owner. `None` bounds a range: an empty name has a process-wide `Arc` count.
    locks: BTreeMap<(Serial, Option<OwnerName>), Arc<LockStateid<H>>>,
    /// Each with its place in the order of the client's grants.
    delegations: SerialMap<(u64, Arc<Delegation<H>>)>,
    owners: Option<Box<OwnerTable<H>>>,
}

#[derive(Default)]
struct Revoked {
    /// Delegations whose revocation the client has not acknowledged, and when it happened.
    delegations: BTreeMap<Serial, Time>,
    by_admin: AdminRevoked,
}

enum Entry<H: Host> {
    Open(Arc<Open<H>>),
    Lock(Arc<LockStateid<H>>),
    /// A closed 4.0 open, which still leads a retried CLOSE to its owner.
    Closed(Arc<Owner<H>>),
}

impl<H: Host> Entry<H> {
    fn as_open(&self) -> Option<&Arc<Open<H>>> {
        let Self::Open(open) = self else { return None };
        Some(open)
    }

    fn as_lock(&self) -> Option<&Arc<LockStateid<H>>> {
        let Self::Lock(lock) = self else { return None };
        Some(lock)
    }
}

impl<H: Host> Entries<H> {
    fn open(&self, serial: Serial) -> Option<&Arc<Open<H>>> {
        self.stateids.get(serial)?.as_open()
    }

    #[inline]
    fn state(&self, serial: Serial) -> Option<State<H>> {
        Some(match self.stateids.get(serial) {
            Some(Entry::Open(open)) => State::Open(open.clone()),
            Some(Entry::Lock(lock)) => State::Lock(lock.clone()),
            _ => State::Delegation(self.delegations.get(serial)?.1.clone()),
        })
    }

    fn shrink(&mut self) {
        self.stateids.shrink();
        self.delegations.shrink();
        if self.locks.is_empty() {
            self.locks = BTreeMap::new();
        }
        self.owners.take_if(|it| it.all().len() == 0);
        self.owners.iter_mut().for_each(|it| it.shrink());
    }
}

impl<H: Host> StateidTable<H> {
    pub(crate) fn new(
        client: ClientId,
        uses_sessions: bool,
        files: Arc<FileTable<H>>,
        hasher: FixedState,
    ) -> Self {
        Self {
            client,
            uses_sessions,
            hasher,
            files,
            shards: Shards::default(),
            width: AtomicUsize::new(1),
            rotation: AtomicUsize::new(0),
            blocks: Tally::default(),
            has_revoked: AtomicBool::new(false),
            has_admin_revoked: AtomicBool::new(false),
            written: CachePadded::new(Written {
                delegations: DelegationCounts::default(),
                revoked: Mutex::new(Rank::Leaf, None),
                next_sweep: AtomicU64::new(0),
            }),
        }
    }

    fn lock(&self, shard: usize) -> impl DerefMut<Target = Entries<H>> {
        self.shards.get_or_add(shard).entries.lock()
    }

    /// Looks in the shard of `serial`. A serial that a client has made up allocates none.
    #[inline]
    fn look_up<T>(&self, serial: Serial, find: impl FnOnce(&Entries<H>) -> Option<T>) -> Option<T> {
        find(&self.shards.get(shard_of_serial(serial))?.entries.lock())
    }

    fn serial_of(&self, stateid: StateId) -> Result<Serial> {
        let (client, serial) = stateid.parse()?;
        let is_own = client == self.client;
        is_own.then_some(serial).ok_or(Error::BadStateId)
    }

    #[cold]
    fn error_for_missing(&self, serial: Serial) -> Error {
        match self.is_revoked(|it| it.by_admin.contains(serial)) {
            true => Error::AdminRevoked,
            false => Error::BadStateId,
        }
    }

    /// The state that `stateid` names, whatever its seqid.
    #[inline]
    pub(crate) fn get(&self, stateid: StateId) -> Result<State<H>> {
        let serial = self.serial_of(stateid)?;
        self.look_up(serial, |it| it.state(serial)).ok_or_else(|| {
            match self.uses_sessions && self.is_revoked(|it| it.delegations.contains_key(&serial)) {
                true => Error::DelegRevoked,
                false => self.error_for_missing(serial),
            }
        })
    }

    /// The same, if it is state in `file`.
    pub(crate) fn get_in(&self, stateid: StateId, file: FileKey) -> Result<State<H>> {
        let state = Some(self.get(stateid)?).filter(|it| it.file().key == file);
        state.ok_or(Error::BadStateId)
    }

    /// Shard by shard, a batch at a time. An entry that is added or removed meanwhile may be missed.
    fn visit<T, U>(
        &self,
        map: fn(&Entries<H>) -> Option<&SerialMap<T>>,
        pick: fn(&T) -> Option<U>,
    ) -> impl Iterator<Item = U> {
        let (mut shard, mut cursor) = (0, 0);
        let batches = iter::from_fn(move || {
            while shard < SHARDS {
                if let Some(entries) = self.shards.get(shard).map(|it| it.entries.lock())
                    && let Some(batch) = map(&entries).and_then(|it| it.next_batch(&mut cursor))
                {
                    return Some(Vec::from_iter(batch.filter_map(pick)));
                }
                (shard, cursor) = (shard + 1, 0);
            }
            None
        });
        batches.flatten()
    }

    pub(crate) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for shard in self.shards.iter() {
            let entries = shard.entries.lock();
            counts.owners += entries.owners.as_ref().map_or(0, |it| it.all().len());
            counts.opens += entries.opens as usize;
            counts.lock_stateids += entries.locks.len();
            counts.delegations += entries.delegations.len();
            counts.stateids += entries.stateids.len() + entries.delegations.len();
        }
        if let Some(revoked) = &*self.written.revoked.lock() {
            counts.stateids += revoked.delegations.len() + revoked.by_admin.len();
        }
        counts
    }

    /// Whether the client has an open or a delegation, or had one during this call.
    pub(crate) fn holds_files(&self) -> bool {
        self.idle_serial().is_none()
    }

    /// The same, but an OPEN that may yet be refused does not count, and a file that is opened
    /// during this call may be missed.
    pub(crate) fn holds_granted_files(&self) -> bool {
        let granted = |it: &Entry<H>| it.as_open()?.state().is_granted().then_some(());
        self.delegation_count() > 0
            || self
                .visit(|it| Some(&it.stateids), granted)
                .next()
                .is_some()
    }

    /// A number that changes with each new stateid, if the client holds no files. If two calls give
    /// the same, the client has held none in between.
    pub(crate) fn idle_serial(&self) -> Option<Serial> {
        let scan = || {
            let grants = self.written.delegations.grants() as Serial;
            self.shards.iter().try_fold(grants, |sum, shard| {
                let entries = shard.entries.lock();
                let is_idle = entries.opens == 0 && entries.delegations.len() == 0;
                is_idle.then_some(sum.wrapping_add(entries.issued as Serial))
            })
        };
        // One scan would miss a client that opens a file in a shard behind it, and then closes one
        // in a shard ahead.
        scan().filter(|&first| scan() == Some(first))
    }

    /// Whether the client has an open or a delegation of `file`. The file goes into `seen`, which
    /// the caller drops once it holds no mutex.
    pub(crate) fn holds(&self, file: FileKey, seen: &mut Vec<FileRef<H>>) -> bool {
        let Some(file) = self.files.get(file) else {
            return false;
        };
        let is_held = file.is_held_by(self.client);
        seen.push(FileRef(file));
        is_held
    }

    /// Whether it has an open, or a delegation that it could reclaim.
    pub(crate) fn holds_regular_files(&self) -> bool {
        let delegations =
            [LockKind::Read, LockKind::Write].map(|it| self.file_delegation_count(it));
        self.counts().opens > 0 || delegations != [0, 0]
    }

    /// Once in each `interval`, frees spare memory and gives `true`.
    pub(crate) fn begin_sweep(&self, interval: Duration, now: Time) -> bool {
        if self.has_revoked() {
            self.edit_revoked_delegations(|_| ());
        }
        let next_sweep = &self.written.next_sweep;
        let is_due = now.as_millis() >= next_sweep.load(Ordering::Relaxed);
        if is_due {
            next_sweep.store((now + interval).as_millis(), Ordering::Relaxed);
            self.shards.iter().for_each(|it| it.entries.lock().shrink());
        }
        is_due
    }

    /// Frees the owners and revoked stateids of a retired client. Otherwise that work would fall to
    /// whichever thread drops the client last.
    pub(crate) fn clear(&self) {
        for shard in self.shards.iter() {
            let _entries = mem::take(&mut *shard.entries.lock());
        }
        let _revoked = self.written.revoked.lock().take();
    }
}
