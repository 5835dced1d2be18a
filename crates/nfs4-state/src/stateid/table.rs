//! A client's owners and stateids.
//!
//! What is removed is borrowed or handed back, so that no last reference goes under this lock.
//! Nothing visits all of them under one hold of it.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Bound;

use foldhash::fast::FixedState;

use crate::admin_revoked::AdminRevoked;
use crate::client::Client;
use crate::delegations::Delegation;
use crate::file::File;
use crate::locks::{BATCH, Lock};
use crate::open_key::OpenKey;
use crate::open_state::{Open, Phase};
use crate::owner::{Owner, OwnerKind};
use crate::serial_index::SerialIndex;
use crate::serial_map::SerialMap;
use crate::stateid::Serial;
use crate::sync::Arc;
use crate::{Counts, Error, Host, LockKind, Result, StateId, Time};

/// What a valid stateid stands for.
pub(crate) enum State<H: Host> {
    Open(Arc<Open<H>>),
    Lock(Arc<Lock<H>>),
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
}

enum Entry<H: Host> {
    Open(Arc<Open<H>>),
    Lock(Arc<Lock<H>>),
    /// A closed 4.0 open, which still leads a retried CLOSE to its owner.
    Closed(Arc<Owner<H>>),
}

impl<H: Host> Entry<H> {
    fn as_open(&self) -> Option<&Arc<Open<H>>> {
        match self {
            Self::Open(open) => Some(open),
            Self::Lock(_) | Self::Closed(_) => None,
        }
    }

    fn as_lock(&self) -> Option<&Arc<Lock<H>>> {
        match self {
            Self::Lock(lock) => Some(lock),
            Self::Open(_) | Self::Closed(_) => None,
        }
    }
}

type Name = std::sync::Arc<[u8]>;

pub(crate) struct StateidTable<H: Host> {
    last_serial: Serial,
    stateids: SerialMap<Entry<H>>,
    /// By owner name and file.
    opens: SerialIndex,
    /// Opens that count against the limit before they exist.
    pub(crate) promised_opens: usize,
    /// By open and lock owner. `None` bounds a range: an empty `Name` has a process-wide count.
    locks: BTreeMap<(Serial, Option<Name>), Arc<Lock<H>>>,
    delegations: SerialMap<Arc<Delegation<H>>>,
    write_delegations: usize,
    /// Delegations whose revocation the client has not acknowledged, and when it happened.
    revoked: BTreeMap<Serial, Time>,
    pub(crate) admin_revoked: AdminRevoked,
    /// By kind and name.
    owners: [SerialIndex; 2],
    hasher: FixedState,
    owners_by_serial: SerialMap<Arc<Owner<H>>>,
    last_owner: Serial,
    /// When to look for idle owners next.
    pub(crate) next_sweep: Time,
}

impl<H: Host> Client<H> {
    /// The state of this client that `stateid` names, whatever its seqid.
    pub(crate) fn state(&self, stateid: StateId) -> Result<State<H>> {
        let (client, serial) = stateid.parse()?;
        let tables = (client == self.id)
            .then(|| self.tables.lock())
            .ok_or(Error::BadStateId)?;
        match tables.stateids.get(serial) {
            Some(Entry::Open(open)) => Ok(State::Open(open.clone())),
            Some(Entry::Lock(lock)) => Ok(State::Lock(lock.clone())),
            _ if self.uses_sessions() && tables.revoked.contains_key(&serial) => {
                Err(Error::DelegRevoked)
            }
            _ => tables
                .delegations
                .get(serial)
                .cloned()
                .map(State::Delegation)
                .ok_or_else(|| tables.unknown(serial)),
        }
    }

    /// Oldest first, a batch at a time. What is added or removed meanwhile may or may not be seen.
    fn visit<T, U>(
        &self,
        map: fn(&StateidTable<H>) -> &SerialMap<T>,
        pick: fn(&T) -> Option<&Arc<U>>,
    ) -> impl Iterator<Item = Arc<U>> {
        let mut cursor = 0;
        let batches = std::iter::from_fn(move || {
            let tables = self.tables.lock();
            let batch = map(&tables).next_batch(&mut cursor)?;
            Some(Vec::from_iter(batch.filter_map(pick).cloned()))
        });
        batches.flatten()
    }

    pub(crate) fn opens(&self) -> impl Iterator<Item = Arc<Open<H>>> {
        self.visit(|it| &it.stateids, Entry::as_open)
    }

    pub(crate) fn locks(&self) -> impl Iterator<Item = Arc<Lock<H>>> {
        self.visit(|it| &it.stateids, Entry::as_lock)
    }

    pub(crate) fn delegations(&self) -> impl Iterator<Item = Arc<Delegation<H>>> {
        self.visit(|it| &it.delegations, |it| Some(it))
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = Arc<Owner<H>>> {
        self.visit(|it| &it.owners_by_serial, |it| Some(it))
    }

    pub(crate) fn locks_of_open(&self, open: Serial) -> impl Iterator<Item = Arc<Lock<H>>> {
        let first = self.tables.lock().locks_of_open(open, None);
        let batches = std::iter::successors(Some(first), move |batch| {
            let after = batch.get(BATCH - 1)?.owner.name.clone();
            Some(self.tables.lock().locks_of_open(open, Some(after)))
        });
        batches.flatten()
    }
}

impl<H: Host> StateidTable<H> {
    pub(crate) fn new(hasher: FixedState) -> Self {
        Self {
            last_serial: 0,
            stateids: SerialMap::new(hasher.clone()),
            opens: SerialIndex::default(),
            promised_opens: 0,
            locks: BTreeMap::new(),
            delegations: SerialMap::new(hasher.clone()),
            write_delegations: 0,
            revoked: BTreeMap::new(),
            admin_revoked: AdminRevoked::default(),
            owners: Default::default(),
            hasher: hasher.clone(),
            owners_by_serial: SerialMap::new(hasher),
            last_owner: 0,
            next_sweep: Time::default(),
        }
    }

    /// A serial number that is free, and that makes no special stateid.
    pub(crate) fn new_serial(&mut self) -> Serial {
        loop {
            self.last_serial = self.last_serial % (Serial::MAX - 1) + 1;
            let serial = &self.last_serial;
            if !(self.stateids.contains(*serial)
                || self.delegations.contains(*serial)
                || self.revoked.contains_key(serial)
                || self.admin_revoked.contains(*serial))
            {
                return *serial;
            }
        }
    }

    pub(crate) fn last_serial(&self) -> Serial {
        self.last_serial
    }

    pub(crate) fn is_empty(&self) -> bool {
        let others = self.owners_by_serial.len() + self.revoked.len() + self.admin_revoked.len();
        self.stateids.len() + self.delegations.len() + others == 0
    }

    /// With those that are promised.
    pub(crate) fn open_count(&self) -> usize {
        self.opens.len() + self.promised_opens
    }

    pub(crate) fn delegation_count(&self) -> usize {
        self.delegations.len()
    }

    pub(crate) fn lock_count(&self) -> usize {
        self.locks.len()
    }

    pub(crate) fn holds_files(&self) -> bool {
        self.opens.len() > 0 || self.has_delegations()
    }

    /// Like `holds_files`, but an OPEN that may yet be refused does not count.
    pub(crate) fn holds_granted_files(&self) -> bool {
        let is_granted = |open: &Arc<Open<H>>| open.state.lock().phase != Phase::Reserved;
        let mut opens = (self.opens.iter()).filter_map(|it| self.stateids.get(it)?.as_open());
        self.has_delegations() || opens.any(is_granted)
    }

    pub(crate) fn open(&self, serial: Serial) -> Result<Arc<Open<H>>> {
        let open = self.stateids.get(serial).and_then(Entry::as_open);
        open.cloned().ok_or_else(|| self.unknown(serial))
    }

    fn unknown(&self, serial: Serial) -> Error {
        match self.admin_revoked.contains(serial) {
            true => Error::AdminRevoked,
            false => Error::BadStateId,
        }
    }

    pub(crate) fn find_open(&self, key: OpenKey<'_>) -> Option<Arc<Open<H>>> {
        self.opens
            .find(key.hash)
            .filter_map(|serial| self.stateids.get(serial)?.as_open())
            .find(|open| open.has_key(key))
            .cloned()
    }

    pub(crate) fn insert_open(&mut self, open: &Arc<Open<H>>) {
        self.opens.insert(open.hash, open.serial);
        self.stateids.insert(open.serial, Entry::Open(open.clone()));
    }

    pub(crate) fn remove_open(&mut self, open: &Arc<Open<H>>, keep_for_replay: bool) {
        self.opens.remove(open.hash, open.serial);
        match &open.owner {
            Some(owner) if keep_for_replay => self
                .stateids
                .insert(open.serial, Entry::Closed(owner.clone())),
            _ => drop(self.stateids.remove(open.serial)),
        }
    }

    pub(crate) fn forget_closed(&mut self, serial: Serial) {
        self.stateids.remove(serial);
    }

    pub(crate) fn lock_stateid(&self, serial: Serial) -> Option<Arc<Lock<H>>> {
        self.stateids.get(serial)?.as_lock().cloned()
    }

    pub(crate) fn find_lock(&self, open: Serial, owner: &Name) -> Option<Arc<Lock<H>>> {
        self.locks.get(&(open, Some(owner.clone()))).cloned()
    }

    pub(crate) fn insert_lock(&mut self, lock: &Arc<Lock<H>>) {
        self.locks.insert(
            (lock.open.serial, Some(lock.owner.name.clone())),
            lock.clone(),
        );
        self.stateids.insert(lock.serial, Entry::Lock(lock.clone()));
        if let Some(record) = &lock.record {
            record.state.lock().locks.insert(lock.serial);
        }
    }

    /// A second call does nothing.
    pub(crate) fn remove_lock(&mut self, lock: &Arc<Lock<H>>) {
        if self.stateids.remove(lock.serial).is_some() {
            self.locks
                .remove(&(lock.open.serial, Some(lock.owner.name.clone())));
            if let Some(record) = &lock.record {
                record.state.lock().locks.remove(&lock.serial);
            }
        }
    }

    /// A batch of an open's lock stateids, for the owners whose names come `after` the given one.
    pub(crate) fn locks_of_open(&self, open: Serial, after: Option<Name>) -> Vec<Arc<Lock<H>>> {
        let bounds = (
            Bound::Excluded((open, after)),
            Bound::Excluded((open + 1, None)),
        );
        let locks = self.locks.range(bounds).take(BATCH);
        locks.map(|(_, lock)| lock.clone()).collect()
    }

    pub(crate) fn insert_delegation(&mut self, delegation: &Arc<Delegation<H>>) {
        self.delegations
            .insert(delegation.serial, delegation.clone());
        self.write_delegations += usize::from(delegation.kind == LockKind::Write);
    }

    /// Says whether it was there.
    pub(crate) fn remove_delegation(
        &mut self,
        delegation: &Arc<Delegation<H>>,
        revoked_at: Option<Time>,
    ) -> bool {
        let was_there = self.delegations.remove(delegation.serial).is_some();
        self.write_delegations -= usize::from(was_there && delegation.kind == LockKind::Write);
        if was_there && let Some(now) = revoked_at {
            self.revoked.insert(delegation.serial, now);
        }
        was_there
    }

    pub(crate) fn has_delegations(&self) -> bool {
        self.delegations.len() > 0
    }

    pub(crate) fn has_delegations_for(&self, kind: LockKind) -> bool {
        match kind {
            LockKind::Read => self.delegations.len() > self.write_delegations,
            LockKind::Write => self.write_delegations > 0,
        }
    }

    pub(crate) fn has_revoked(&self) -> bool {
        !self.revoked.is_empty()
    }

    pub(crate) fn forget_revoked(&mut self, serial: Serial) {
        self.revoked.remove(&serial);
    }

    pub(crate) fn forget_revoked_if(&mut self, is_old: impl Fn(Time) -> bool) {
        self.revoked.retain(|_, &mut revoked| !is_old(revoked));
    }

    pub(crate) fn find_owner(&self, kind: OwnerKind, name: &[u8]) -> Option<Arc<Owner<H>>> {
        let serials = self.owners[kind as usize].find(self.hash_of(name));
        let mut owners = serials.filter_map(|serial| self.owners_by_serial.get(serial));
        owners.find(|owner| *owner.name == *name).cloned()
    }

    fn hash_of(&self, owner: &[u8]) -> u32 {
        self.hasher.hash_one(owner) as u32
    }

    /// The 4.0 owner of that name, made if need be and if there is `room` beside so many others.
    pub(crate) fn owner(
        &mut self,
        kind: OwnerKind,
        name: &[u8],
        now: Time,
        room: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Arc<Owner<H>>> {
        if let Some(owner) = self.find_owner(kind, name) {
            return Ok(owner);
        }
        room(self.owners[kind as usize].len())?;
        while self.owners_by_serial.contains(self.last_owner) {
            self.last_owner = self.last_owner.wrapping_add(1);
        }
        let owner = Arc::new(Owner::new(kind, name.into(), self.last_owner, now));
        self.owners_by_serial.insert(owner.serial, owner.clone());
        let hash = self.hash_of(name);
        self.owners[kind as usize].insert(hash, owner.serial);
        Ok(owner)
    }

    pub(crate) fn owner_of(&self, serial: Serial) -> Option<Arc<Owner<H>>> {
        match self.stateids.get(serial)? {
            Entry::Open(open) => open.owner.clone(),
            Entry::Lock(lock) => lock.record.clone(),
            Entry::Closed(owner) => Some(owner.clone()),
        }
    }

    pub(crate) fn remove_owner(&mut self, owner: &Owner<H>) {
        let hash = self.hash_of(&owner.name);
        self.owners[owner.kind as usize].remove(hash, owner.serial);
        self.owners_by_serial.remove(owner.serial);
    }

    /// Gives back the memory of a burst that has passed.
    pub(crate) fn shrink(&mut self) {
        self.opens.shrink();
        self.owners.iter_mut().for_each(SerialIndex::shrink);
    }

    pub(crate) fn count_into(&self, counts: &mut Counts) {
        counts.owners += self.owners_by_serial.len();
        counts.opens += self.opens.len();
        counts.lock_stateids += self.locks.len();
        counts.delegations += self.delegations.len();
        counts.stateids += self.stateids.len()
            + self.delegations.len()
            + self.revoked.len()
            + self.admin_revoked.len();
    }
}
