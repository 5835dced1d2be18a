//! A client's owners and stateids.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::open_state::Open;
use crate::owner::Owner;
use crate::stateid::Serial;
use crate::sync::Arc;
use crate::{Counts, Error, FileKey, Host, Result, Time};

/// What a stateid stands for.
enum State<H: Host> {
    Open(Arc<Open<H>>),
    /// A closed 4.0 open, which still leads a retried CLOSE to its owner.
    Closed(Arc<Owner<H>>),
}

pub(crate) struct Tables<H: Host> {
    hasher: FixedState,
    last_serial: Serial,
    stateids: HashMap<Serial, State<H>, FixedState>,
    /// By owner name and file.
    opens: HashTable<Arc<Open<H>>>,
    owners: HashMap<Arc<[u8]>, Arc<Owner<H>>, FixedState>,
    /// When to look for idle owners next.
    pub(crate) next_sweep: Time,
}

impl<H: Host> Tables<H> {
    pub(crate) fn new(hasher: FixedState) -> Self {
        Self {
            last_serial: 0,
            stateids: HashMap::with_hasher(hasher.clone()),
            opens: HashTable::new(),
            owners: HashMap::with_hasher(hasher.clone()),
            next_sweep: Time::default(),
            hasher,
        }
    }

    /// A serial number that is free, and that makes no special stateid.
    pub(crate) fn new_serial(&mut self) -> Serial {
        loop {
            self.last_serial = self.last_serial % (Serial::MAX - 1) + 1;
            if !self.stateids.contains_key(&self.last_serial) {
                return self.last_serial;
            }
        }
    }

    pub(crate) fn open(&self, serial: Serial) -> Result<Arc<Open<H>>> {
        match self.stateids.get(&serial) {
            Some(State::Open(open)) => Ok(open.clone()),
            Some(State::Closed(_)) | None => Err(Error::BadStateId),
        }
    }

    pub(crate) fn find_open(&self, owner: &[u8], file: FileKey) -> Option<Arc<Open<H>>> {
        let key = (owner, file);
        self.opens
            .find(self.hasher.hash_one(key), |open| open.key() == key)
            .cloned()
    }

    pub(crate) fn insert_open(&mut self, open: &Arc<Open<H>>) {
        let hash = |open: &Arc<Open<H>>| self.hasher.hash_one(open.key());
        self.opens.insert_unique(hash(open), open.clone(), hash);
        self.stateids.insert(open.serial, State::Open(open.clone()));
    }

    /// Borrows the open, so that its last reference does not go under this lock.
    pub(crate) fn remove_open(&mut self, open: &Arc<Open<H>>, keep_for_replay: bool) {
        let hash = self.hasher.hash_one(open.key());
        if let Ok(entry) = self
            .opens
            .find_entry(hash, |found| Arc::ptr_eq(found, open))
        {
            entry.remove();
        }
        match &open.owner {
            Some(owner) if keep_for_replay => self
                .stateids
                .insert(open.serial, State::Closed(owner.clone())),
            _ => self.stateids.remove(&open.serial),
        };
    }

    pub(crate) fn forget_closed(&mut self, serial: Serial) {
        self.stateids.remove(&serial);
    }

    pub(crate) fn opens(&self) -> Vec<Arc<Open<H>>> {
        self.opens.iter().cloned().collect()
    }

    pub(crate) fn open_count(&self) -> usize {
        self.opens.len()
    }

    /// The 4.0 owner of that name, made if need be.
    pub(crate) fn owner(&mut self, name: &[u8], now: Time) -> Arc<Owner<H>> {
        if let Some(owner) = self.owners.get(name) {
            return owner.clone();
        }
        let owner = Arc::new(Owner::new(name.into(), now));
        self.owners.insert(owner.name.clone(), owner.clone());
        owner
    }

    pub(crate) fn owner_of(&self, serial: Serial) -> Option<Arc<Owner<H>>> {
        match self.stateids.get(&serial)? {
            State::Open(open) => open.owner.clone(),
            State::Closed(owner) => Some(owner.clone()),
        }
    }

    pub(crate) fn remove_owner(&mut self, owner: &Owner<H>) {
        self.owners.remove(&owner.name);
    }

    pub(crate) fn owners(&self) -> Vec<Arc<Owner<H>>> {
        self.owners.values().cloned().collect()
    }

    /// Gives back the memory of a burst that has passed.
    pub(crate) fn shrink(&mut self) {
        let sparse = |len: usize, capacity: usize| capacity > 64 && len < capacity / 8;
        if sparse(self.stateids.len(), self.stateids.capacity()) {
            self.stateids.shrink_to_fit();
            self.opens
                .shrink_to_fit(|open| self.hasher.hash_one(open.key()));
        }
        if sparse(self.owners.len(), self.owners.capacity()) {
            self.owners.shrink_to_fit();
        }
    }

    pub(crate) fn count_into(&self, counts: &mut Counts) {
        counts.owners += self.owners.len();
        counts.opens += self.opens.len();
        counts.stateids += self.stateids.len();
    }
}
