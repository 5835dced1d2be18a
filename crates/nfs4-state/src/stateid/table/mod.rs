//! One client's stateids, by serial number. The methods for each kind have a file of their own.
//!
//! A caller that removes an entry holds a reference to it, so no destructor runs under the mutex.
//! No method visits all entries under one hold of the mutex.

mod delegations;
mod locks;
mod opens;
mod owners;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Bound::Excluded;
use std::sync::LazyLock;
use std::time::Duration;
use std::{iter, mem};

use super::open::OpenKey;
use super::owner_table::OwnerTable;
use super::serial_index::SerialIndex;
use super::serial_map::SerialMap;
use super::{AdminRevoked, LockStateid, Open, OpenPhase, Owner, OwnerKind};
use crate::file::{Delegation, File, FileTable, FileUse, Recalls};
use crate::lock::{BATCH, LockEditor, LockManager, RangeTable};
use crate::sync::{
    Arc, AsyncGuard, AtomicBool, AtomicUsize, CachePadded, FixedState, Mutex, Ordering, Rank,
};
use crate::types::*;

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
    /// Whether `Revoked::delegations` has any. Set under the mutex, so that SEQUENCE need not take it.
    has_revoked: AtomicBool,
    /// The same for `Revoked::by_admin`.
    has_admin_revoked: AtomicBool,
    /// How many opens have a deny mode.
    deny_modes: AtomicUsize,
    written: CachePadded<Written<H>>,
}

/// The fields that requests write, kept off the cache line that they only read. They just fit 384
/// bytes; one more word adds 128 to every client.
struct Written<H: Host> {
    entries: Mutex<Entries<H>>,
    /// How many byte ranges the client has locked.
    ranges: AtomicUsize,
}

struct Entries<H: Host> {
    last_serial: Serial,
    stateids: SerialMap<Entry<H>>,
    /// By owner name and file.
    opens: SerialIndex,
    /// Opens that count against the limit before they exist.
    promised_opens: usize,
    /// By open and lock owner. `None` bounds a range: an empty name has a process-wide `Arc` count.
    locks: BTreeMap<(Serial, Option<OwnerName>), Arc<LockStateid<H>>>,
    delegations: SerialMap<Arc<Delegation<H>>>,
    write_delegations: u32,
    /// Allocated at the first revocation. Most clients never have one.
    revoked: Option<Box<Revoked>>,
    owners: OwnerTable<H>,
    next_sweep: Time,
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
    fn new(hasher: &FixedState) -> Self {
        Self {
            last_serial: 0,
            stateids: SerialMap::new(hasher.clone()),
            opens: SerialIndex::default(),
            promised_opens: 0,
            locks: BTreeMap::new(),
            delegations: SerialMap::new(hasher.clone()),
            write_delegations: 0,
            revoked: None,
            owners: OwnerTable::new(hasher.clone()),
            next_sweep: Time::default(),
        }
    }

    fn revoked(&self) -> &Revoked {
        static NONE: LazyLock<Revoked> = LazyLock::new(Revoked::default);
        self.revoked.as_deref().unwrap_or(&NONE)
    }

    fn revoked_mut(&mut self) -> &mut Revoked {
        self.revoked.get_or_insert_default()
    }

    /// A serial number that is free, and that makes no special stateid.
    fn new_serial(&mut self) -> Serial {
        loop {
            self.last_serial = self.last_serial % (Serial::MAX - 1) + 1;
            let serial = self.last_serial;
            if !(self.stateids.contains(serial)
                || self.delegations.contains(serial)
                || self.revoked().delegations.contains_key(&serial)
                || self.revoked().by_admin.contains(serial))
            {
                return serial;
            }
        }
    }

    fn open(&self, serial: Serial) -> Option<&Arc<Open<H>>> {
        self.stateids.get(serial)?.as_open()
    }

    fn find_open(&self, key: OpenKey<'_>) -> Option<&Arc<Open<H>>> {
        let mut opens = self.opens.find(key.hash).filter_map(|it| self.open(it));
        opens.find(|it| it.has_key(key))
    }

    fn error_for_missing(&self, serial: Serial) -> Error {
        match self.revoked().by_admin.contains(serial) {
            true => Error::AdminRevoked,
            false => Error::BadStateId,
        }
    }

    fn holds_files(&self) -> bool {
        self.opens.len() + self.delegations.len() > 0
    }
}

impl<H: Host> StateidTable<H> {
    pub(crate) fn new(
        client: ClientId,
        uses_sessions: bool,
        files: Arc<FileTable<H>>,
        hasher: FixedState,
    ) -> Self {
        let entries = Mutex::new(Rank::StateidTable, Entries::new(&hasher));
        let ranges = AtomicUsize::new(0);
        Self {
            client,
            uses_sessions,
            hasher,
            files,
            has_revoked: AtomicBool::new(false),
            has_admin_revoked: AtomicBool::new(false),
            deny_modes: AtomicUsize::new(0),
            written: CachePadded::new(Written { entries, ranges }),
        }
    }

    fn lock(&self) -> impl std::ops::DerefMut<Target = Entries<H>> {
        self.written.entries.lock()
    }

    fn serial_of(&self, stateid: StateId) -> Result<Serial> {
        let (client, serial) = stateid.parse()?;
        let is_own = client == self.client;
        is_own.then_some(serial).ok_or(Error::BadStateId)
    }

    /// The state that `stateid` names, whatever its seqid.
    pub(crate) fn get(&self, stateid: StateId) -> Result<State<H>> {
        let (serial, entries) = (self.serial_of(stateid)?, self.lock());
        match entries.stateids.get(serial) {
            Some(Entry::Open(open)) => Ok(State::Open(open.clone())),
            Some(Entry::Lock(lock)) => Ok(State::Lock(lock.clone())),
            _ if self.uses_sessions && entries.revoked().delegations.contains_key(&serial) => {
                Err(Error::DelegRevoked)
            }
            _ => match entries.delegations.get(serial) {
                Some(delegation) => Ok(State::Delegation(delegation.clone())),
                None => Err(entries.error_for_missing(serial)),
            },
        }
    }

    /// The same, if it is state in `file`.
    pub(crate) fn get_in(&self, stateid: StateId, file: FileKey) -> Result<State<H>> {
        let state = Some(self.get(stateid)?).filter(|it| it.file().key == file);
        state.ok_or(Error::BadStateId)
    }

    /// Oldest first, a batch at a time. An entry that is added or removed meanwhile may be missed.
    fn visit<T, U>(
        &self,
        map: fn(&Entries<H>) -> &SerialMap<T>,
        pick: fn(&T) -> Option<&Arc<U>>,
    ) -> impl Iterator<Item = Arc<U>> {
        let mut cursor = 0;
        let batches = iter::from_fn(move || {
            let entries = self.lock();
            let batch = map(&entries).next_batch(&mut cursor)?;
            Some(Vec::from_iter(batch.filter_map(pick).cloned()))
        });
        batches.flatten()
    }

    pub(crate) fn counts(&self) -> Counts {
        let entries = self.lock();
        let revoked = entries.revoked().delegations.len() + entries.revoked().by_admin.len();
        Counts {
            owners: entries.owners.all().len(),
            opens: entries.opens.len(),
            lock_stateids: entries.locks.len(),
            delegations: entries.delegations.len(),
            stateids: entries.stateids.len() + entries.delegations.len() + revoked,
            ..Counts::default()
        }
    }

    /// Whether the client has an open or a delegation.
    pub(crate) fn holds_files(&self) -> bool {
        self.lock().holds_files()
    }

    /// The same, but an OPEN that may yet be refused does not count.
    pub(crate) fn holds_granted_files(&self) -> bool {
        let entries = self.lock();
        let mut opens = entries.opens.iter().filter_map(|it| entries.open(it));
        entries.delegations.len() > 0 || opens.any(|it| it.state().phase != OpenPhase::Reserved)
    }

    /// The latest serial number, if the client holds no files. If two calls give the same, the
    /// client has held none in between.
    pub(crate) fn idle_serial(&self) -> Option<Serial> {
        let entries = self.lock();
        (!entries.holds_files()).then_some(entries.last_serial)
    }

    /// The kinds of state that the client holds now.
    pub(crate) fn holdings(&self) -> Holdings {
        let entries = self.lock();
        let writes = entries.write_delegations as usize;
        Holdings::matching(|kind| match kind {
            Holdings::LOCKS => self.range_count() > 0,
            Holdings::DENY_MODES => self.has_deny_modes(),
            Holdings::READ_DELEGATIONS => entries.delegations.len() > writes,
            _ => writes > 0,
        })
    }

    /// Once in each `interval`, frees spare memory and gives `true`.
    pub(crate) fn begin_sweep(&self, interval: Duration, now: Time) -> bool {
        let mut entries = self.lock();
        self.update_has_revoked(&entries);
        let is_due = now >= entries.next_sweep;
        if is_due {
            entries.next_sweep = now + interval;
            entries.opens.shrink();
            entries.owners.shrink();
        }
        is_due
    }

    /// Frees the owners and revoked stateids of a retired client. Otherwise that work would fall to
    /// whichever thread drops the client last.
    pub(crate) fn clear(&self) {
        let mut entries = self.lock();
        let old = mem::replace(&mut *entries, Entries::new(&self.hasher));
        // A `PendingOpen` can outlast its request, and then cancels its promise.
        entries.promised_opens = old.promised_opens;
        drop(entries);
    }
}
