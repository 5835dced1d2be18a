//! One client's stateids, by serial number.
//!
//! A caller that removes an entry holds a reference to it, so no destructor runs under the mutex.
//! No method visits all entries under one hold of the mutex.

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

/// Stateids of any kind.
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

/// Opens.
impl<H: Host> StateidTable<H> {
    /// The open that `stateid` names, whatever its seqid.
    pub(crate) fn open(&self, stateid: StateId) -> Result<Arc<Open<H>>> {
        let (serial, entries) = (self.serial_of(stateid)?, self.lock());
        let open = entries.open(serial).cloned();
        open.ok_or_else(|| entries.error_for_missing(serial))
    }

    pub(crate) fn opens(&self) -> impl Iterator<Item = Arc<Open<H>>> {
        self.visit(|it| &it.stateids, Entry::as_open)
    }

    #[inline]
    pub(crate) fn open_key<'a>(&self, owner: &'a [u8], file: FileKey) -> OpenKey<'a> {
        let hash = self.hasher.hash_one((owner, file)) as u32;
        OpenKey { owner, file, hash }
    }

    /// Finds an owner's open of a file, or adds one under the same hold of the mutex. For a new
    /// open, `admit` gets the number of opens, and says whether this one was promised.
    pub(crate) fn find_or_add_open(
        &self,
        key: OpenKey<'_>,
        owner: Option<&Arc<Owner<H>>>,
        file: &mut FileUse<'_, H>,
        admit: impl FnOnce(usize) -> Result<bool>,
    ) -> Result<FoundOpen<H>> {
        let mut entries = self.lock();
        if let Some(open) = entries.find_open(key) {
            return Ok(FoundOpen::Existing(open.clone()));
        }
        let was_promised = admit(entries.opens.len() + entries.promised_opens)?;
        entries.promised_opens -= usize::from(was_promised);
        let serial = entries.new_serial();
        let open = AsyncGuard::new(Open::new(serial, key, owner, file.hand_over()));
        entries.opens.insert(key.hash, serial);
        entries.stateids.insert(serial, Entry::Open(open.clone()));
        Ok(FoundOpen::New(open))
    }

    /// Counts an open that does not exist yet, if `check_limit` passes the number of opens.
    pub(crate) fn promise_open(&self, check_limit: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        let mut entries = self.lock();
        check_limit(entries.opens.len() + entries.promised_opens)?;
        entries.promised_opens += 1;
        Ok(())
    }

    pub(crate) fn cancel_promised_open(&self) {
        self.lock().promised_opens -= 1;
    }

    /// Takes an open out of the table, its owner and its file. A second call does nothing.
    pub(crate) fn remove_open(&self, open: &Arc<Open<H>>, end: OpenEnd) {
        let mut entries = self.lock();
        let Some(share) = open.mark_closed() else {
            return;
        };
        self.count_deny_modes(share, Share::default());
        entries.opens.remove(open.hash, open.serial);
        let (stateids, owner) = (&mut entries.stateids, open.owner.as_ref());
        match owner.filter(|_| end == OpenEnd::Close) {
            Some(it) => stateids.insert(open.serial, Entry::Closed(it.clone())),
            None => drop(stateids.remove(open.serial)),
        }
        if let Some(earlier) = owner.and_then(|it| it.remove_open(open.serial, end)) {
            stateids.remove(earlier);
        }
        drop(entries);
        self.files.remove_open(&open.file, self.client, share);
    }

    pub(crate) fn forget_closed(&self, serial: Serial) {
        self.lock().stateids.remove(serial);
    }

    pub(crate) fn has_deny_modes(&self) -> bool {
        self.deny_modes.load(Ordering::Relaxed) > 0
    }

    pub(super) fn count_deny_modes(&self, before: Share, after: Share) {
        match (before.deny != Modes::NONE, after.deny != Modes::NONE) {
            (false, true) => self.deny_modes.fetch_add(1, Ordering::Relaxed),
            (true, false) => self.deny_modes.fetch_sub(1, Ordering::Relaxed),
            _ => return,
        };
    }
}

/// Lock stateids.
impl<H: Host> StateidTable<H> {
    pub(crate) fn locks(&self) -> impl Iterator<Item = Arc<LockStateid<H>>> {
        self.visit(|it| &it.stateids, Entry::as_lock)
    }

    pub(crate) fn lock_by_serial(&self, serial: Serial) -> Option<Arc<LockStateid<H>>> {
        self.lock().stateids.get(serial)?.as_lock().cloned()
    }

    pub(crate) fn find_lock(&self, open: Serial, owner: &OwnerName) -> Option<Arc<LockStateid<H>>> {
        self.lock().locks.get(&(open, Some(owner.clone()))).cloned()
    }

    /// A batch of an open's lock stateids, for the owners whose names come `after` the given one.
    pub(super) fn batch_of_locks(
        &self,
        open: Serial,
        after: Option<OwnerName>,
    ) -> Vec<Arc<LockStateid<H>>> {
        let bounds = (Excluded((open, after)), Excluded((open + 1, None)));
        let entries = self.lock();
        let locks = entries.locks.range(bounds).take(BATCH);
        locks.map(|(_, lock)| lock.clone()).collect()
    }

    pub(crate) fn locks_of_open(&self, open: Serial) -> impl Iterator<Item = Arc<LockStateid<H>>> {
        let batches = iter::successors(Some(self.batch_of_locks(open, None)), move |batch| {
            let after = batch.get(BATCH - 1)?.owner.name.clone();
            Some(self.batch_of_locks(open, Some(after)))
        });
        batches.flatten()
    }

    /// A serial number for a lock stateid, if `check_limit` passes the number of those.
    pub(crate) fn new_lock_serial(
        &self,
        check_limit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Serial> {
        let mut entries = self.lock();
        check_limit(entries.locks.len()).map(|()| entries.new_serial())
    }

    pub(crate) fn insert_lock(&self, lock: &Arc<LockStateid<H>>) {
        let (mut entries, name) = (self.lock(), Some(lock.owner.name.clone()));
        entries.locks.insert((lock.open.serial, name), lock.clone());
        let entry = Entry::Lock(lock.clone());
        entries.stateids.insert(lock.serial, entry);
        (lock.owner_state.as_ref()).inspect(|it| it.add_lock(lock.serial));
    }

    /// Ends a valid lock stateid if `may_end` passes its file's ranges. The table stays locked
    /// meanwhile, so a request that finds the stateid invalid finds it gone from the table too.
    pub(super) fn remove_lock_if(
        &self,
        lock: &Arc<LockStateid<H>>,
        locks: &LockManager<H>,
        may_end: impl FnOnce(&RangeTable) -> bool,
    ) -> bool {
        let mut entries = self.lock();
        let has_ended = self.edit_locks(lock, locks, |editor| {
            let ends = may_end(editor.held()) && lock.invalidate();
            if ends {
                editor.remove_stateid(&lock.owner);
            }
            ends
        });
        if has_ended && entries.stateids.remove(lock.serial).is_some() {
            let name = Some(lock.owner.name.clone());
            entries.locks.remove(&(lock.open.serial, name));
            (lock.owner_state.as_ref()).inspect(|it| it.remove_lock(lock.serial));
        }
        has_ended
    }

    /// Runs `edit` under the mutex of the stateid's file, and counts the ranges that it adds or
    /// removes as this client's.
    pub(crate) fn edit_locks<T>(
        &self,
        lock: &LockStateid<H>,
        locks: &LockManager<H>,
        edit: impl FnOnce(&mut LockEditor<'_, H>) -> T,
    ) -> T {
        lock.open.file.edit_locks(locks, |editor| {
            let before = editor.held().len();
            let outcome = edit(editor);
            let added = editor.held().len().wrapping_sub(before);
            if added != 0 {
                self.written.ranges.fetch_add(added, Ordering::Relaxed);
            }
            outcome
        })
    }

    pub(crate) fn range_count(&self) -> usize {
        self.written.ranges.load(Ordering::Relaxed)
    }
}

/// Delegations, and revoked stateids.
impl<H: Host> StateidTable<H> {
    /// The delegation of `file` that `stateid` names.
    pub(crate) fn delegation(&self, stateid: StateId, file: FileKey) -> Result<Arc<Delegation<H>>> {
        match self.get_in(stateid, file)? {
            State::Delegation(it) => it.check(stateid, self.uses_sessions).map(|_| it),
            _ => Err(Error::BadStateId),
        }
    }

    pub(crate) fn delegations(&self) -> impl Iterator<Item = Arc<Delegation<H>>> {
        self.visit(|it| &it.delegations, |it| Some(it))
    }

    pub(crate) fn delegation_count(&self) -> usize {
        self.lock().delegations.len()
    }

    pub(crate) fn new_delegation_serial(&self) -> Serial {
        self.lock().new_serial()
    }

    /// Grants an offered delegation and enters it, unless it has been withdrawn. With `recalled_at`,
    /// it counts as recalled from then.
    pub(crate) fn grant_delegation(
        &self,
        delegation: &Arc<Delegation<H>>,
        recalled_at: Option<Time>,
        recalls: &Recalls<H>,
    ) -> bool {
        let mut entries = self.lock();
        delegation.grant(recalled_at.is_some(), || {
            (entries.delegations).insert(delegation.serial, delegation.clone());
            entries.write_delegations += u32::from(delegation.kind == LockKind::Write);
            recalled_at.inspect(|&now| recalls.add_pending(delegation.stateid(), now));
        })
    }

    /// Says whether the delegation was still in the table.
    pub(crate) fn remove_delegation(
        &self,
        delegation: &Arc<Delegation<H>>,
        revoked_at: Option<Time>,
    ) -> bool {
        let mut entries = self.lock();
        let was_there = entries.delegations.remove(delegation.serial).is_some();
        if was_there {
            entries.write_delegations -= u32::from(delegation.kind == LockKind::Write);
            if let Some(now) = revoked_at {
                entries
                    .revoked_mut()
                    .delegations
                    .insert(delegation.serial, now);
            }
        }
        self.update_has_revoked(&entries);
        was_there
    }

    fn update_has_revoked(&self, entries: &Entries<H>) {
        (self.has_revoked).store(!entries.revoked().delegations.is_empty(), Ordering::Release);
    }

    /// Whether the client has yet to acknowledge the revocation of a delegation.
    pub(crate) fn has_revoked(&self) -> bool {
        self.has_revoked.load(Ordering::Acquire)
    }

    pub(crate) fn acknowledge_revocation(&self, stateid: StateId) -> Result<()> {
        let mut entries = self.lock();
        entries
            .revoked_mut()
            .delegations
            .remove(&stateid.parse()?.1);
        self.update_has_revoked(&entries);
        Ok(())
    }

    /// For RENEW: whether a delegation has been revoked, or else how many the client holds. A
    /// revocation that has been reported for a lease is forgotten.
    pub(crate) fn check_delegations(&self, lease: Duration, now: Time) -> Result<usize> {
        let mut entries = self.lock();
        if entries.revoked().delegations.is_empty() {
            return Ok(entries.delegations.len());
        }
        entries
            .revoked_mut()
            .delegations
            .retain(|_, &mut at| now <= at + lease);
        Err(Error::CbPathDown)
    }

    pub(crate) fn has_admin_revoked(&self) -> bool {
        self.has_admin_revoked.load(Ordering::Acquire)
    }

    /// Whether the client has lost state that it must not reclaim, and may not know yet.
    pub(crate) fn forbids_reclaim(&self) -> bool {
        self.has_revoked()
            || (self.has_admin_revoked() && self.lock().revoked().by_admin.forbids_reclaim())
    }

    pub(crate) fn edit_admin_revoked(&self, edit: impl FnOnce(&mut AdminRevoked)) {
        let mut entries = self.lock();
        let revoked = &mut entries.revoked_mut().by_admin;
        edit(revoked);
        (self.has_admin_revoked).store(revoked.len() > 0, Ordering::Release);
    }

    /// Like [`edit_admin_revoked`](Self::edit_admin_revoked), but takes no lock if there are none.
    pub(crate) fn if_admin_revoked(&self, edit: impl FnOnce(&mut AdminRevoked)) {
        if self.has_admin_revoked() {
            self.edit_admin_revoked(edit);
        }
    }
}

/// 4.0 owners.
impl<H: Host> StateidTable<H> {
    pub(crate) fn find_owner(&self, kind: OwnerKind, name: &[u8]) -> Option<Arc<Owner<H>>> {
        self.lock().owners.find(kind, name)
    }

    /// A new owner is added if `check_limit` passes the number of owners of its kind.
    pub(crate) fn find_or_add_owner(
        &self,
        kind: OwnerKind,
        name: &[u8],
        now: Time,
        check_limit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Arc<Owner<H>>> {
        let owners = &mut self.lock().owners;
        match owners.find(kind, name) {
            Some(owner) => Ok(owner),
            None => check_limit(owners.count(kind)).map(|()| owners.add(kind, name, now)),
        }
    }

    pub(crate) fn owner_of(&self, serial: Serial) -> Option<Arc<Owner<H>>> {
        match self.lock().stateids.get(serial)? {
            Entry::Open(open) => open.owner.clone(),
            Entry::Lock(lock) => lock.owner_state.clone(),
            Entry::Closed(owner) => Some(owner.clone()),
        }
    }

    pub(crate) fn unconfirmed_open(&self, owner: &Owner<H>) -> Option<Arc<Open<H>>> {
        let serial = owner.unconfirmed_open()?;
        self.lock().open(serial).cloned()
    }

    pub(crate) fn remove_owner_if_unused(&self, owner: &AsyncGuard<Owner<H>>) {
        let mut entries = self.lock();
        owner.remove_if_unused(|closed| {
            entries.owners.remove(owner);
            closed.and_then(|serial| entries.stateids.remove(serial));
        });
    }

    /// Removes the owners that have had no confirmed open and no request for a lease.
    pub(crate) fn remove_idle_owners(&self, lease: Duration, now: Time) {
        let owners = self.visit(|it| it.owners.all(), |it| Some(it));
        for owner in owners.filter_map(AsyncGuard::try_acquire) {
            if owner.last_used() + lease < now {
                let unconfirmed = self.unconfirmed_open(&owner);
                if let Some(open) = unconfirmed.and_then(AsyncGuard::try_acquire) {
                    self.remove_open(&open, OpenEnd::Discard);
                }
                self.remove_owner_if_unused(&owner);
            }
        }
    }
}
