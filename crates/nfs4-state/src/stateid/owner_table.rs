//! One client's 4.0 owners, by kind and name. The stateid table's mutex guards them.

use std::hash::BuildHasher;

use super::serial_index::SerialIndex;
use super::serial_map::SerialMap;
use super::{Owner, OwnerKind};
use crate::sync::{Arc, FixedState};
use crate::types::{Host, Serial, Time};

pub(super) struct OwnerTable<H: Host> {
    hasher: FixedState,
    /// One index for each [`OwnerKind`].
    by_name: [SerialIndex; 2],
    by_serial: SerialMap<Arc<Owner<H>>>,
    last_serial: Serial,
}

impl<H: Host> OwnerTable<H> {
    pub(super) fn new(hasher: FixedState) -> Self {
        Self {
            by_name: Default::default(),
            by_serial: SerialMap::new(hasher.clone()),
            hasher,
            last_serial: 0,
        }
    }

    pub(super) fn all(&self) -> &SerialMap<Arc<Owner<H>>> {
        &self.by_serial
    }

    fn hash(&self, name: &[u8]) -> u32 {
        self.hasher.hash_one(name) as u32
    }

    pub(super) fn find(&self, kind: OwnerKind, name: &[u8]) -> Option<Arc<Owner<H>>> {
        let serials = self.by_name[kind as usize].find(self.hash(name));
        let mut owners = serials.filter_map(|serial| self.by_serial.get(serial));
        owners.find(|owner| *owner.name == *name).cloned()
    }

    pub(super) fn count(&self, kind: OwnerKind) -> usize {
        self.by_name[kind as usize].len()
    }

    pub(super) fn add(&mut self, kind: OwnerKind, name: &[u8], now: Time) -> Arc<Owner<H>> {
        while self.by_serial.contains(self.last_serial) {
            self.last_serial = self.last_serial.wrapping_add(1);
        }
        let owner = Arc::new(Owner::new(kind, name.into(), self.last_serial, now));
        self.by_serial.insert(owner.serial, owner.clone());
        let hash = self.hash(name);
        self.by_name[kind as usize].insert(hash, owner.serial);
        owner
    }

    pub(super) fn remove(&mut self, owner: &Owner<H>) {
        let hash = self.hash(&owner.name);
        self.by_name[owner.kind as usize].remove(hash, owner.serial);
        self.by_serial.remove(owner.serial);
    }

    pub(super) fn shrink(&mut self) {
        self.by_name.iter_mut().for_each(SerialIndex::shrink);
    }
}
