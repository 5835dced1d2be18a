//! One shard of a client's 4.0 owners, by kind and name. The shard's mutex guards them.

use super::serial_index::SerialIndex;
use super::serial_map::SerialMap;
use super::{Owner, OwnerKind};
use crate::sync::Arc;
use crate::types::{Host, Serial, Time};

/// The key of an owner. It is hashed before the shard is locked.
#[derive(Clone, Copy)]
pub(super) struct OwnerKey<'a> {
    pub(super) kind: OwnerKind,
    pub(super) name: &'a [u8],
    pub(super) hash: u32,
}

#[derive_where::derive_where(Default)]
pub(super) struct OwnerTable<H: Host> {
    /// One index for each [`OwnerKind`].
    by_name: [SerialIndex; 2],
    by_serial: SerialMap<Arc<Owner<H>>>,
    last_serial: Serial,
}

impl<H: Host> OwnerTable<H> {
    pub(super) fn all(&self) -> &SerialMap<Arc<Owner<H>>> {
        &self.by_serial
    }

    pub(super) fn find(&self, key: OwnerKey<'_>) -> Option<Arc<Owner<H>>> {
        let serials = self.by_name[key.kind as usize].find(key.hash);
        let mut owners = serials.filter_map(|serial| self.by_serial.get(serial));
        owners.find(|owner| *owner.name == *key.name).cloned()
    }

    pub(super) fn add(&mut self, key: OwnerKey<'_>, now: Time) -> Arc<Owner<H>> {
        while self.by_serial.contains(self.last_serial) {
            self.last_serial = self.last_serial.wrapping_add(1);
        }
        let owner = Arc::new(Owner::new(key.kind, key.name.into(), self.last_serial, now));
        self.by_serial.insert(owner.serial, owner.clone());
        self.by_name[key.kind as usize].insert(key.hash, owner.serial);
        owner
    }

    pub(super) fn remove(&mut self, key: OwnerKey<'_>, serial: Serial) {
        self.by_name[key.kind as usize].remove(key.hash, serial);
        self.by_serial.remove(serial);
    }

    pub(super) fn shrink(&mut self) {
        self.by_name.iter_mut().for_each(SerialIndex::shrink);
    }
}
