//! The files of one file system that have been given handles, and what was last seen of each.
//!
//! Under `r` and a slot the store has a [`FileRecord`]: twelve big-endian numbers, in which 0 stands for
//! none, and then the bytes of the file's name. Under `l`, `n` or `p` and a lasting id, node or dentry
//! it has a slot. A file's slot is its number, unless others can have that too.
//!
//! Under `q` and a position it has the slots of the files that went missing last, in a ring.

use super::logged_store::{LoggedStore, key};
use super::observation::{Flags, Observation};
use crate::handle::{Handle, InodeKey, stable_hash};
use crate::sys::KernelHandle;
use derive_more::Constructor;
use parking_lot::Mutex;
use std::sync::Arc;

/// The kernel's handle types are small and positive.
const DERIVED_KIND: i32 = -1;
const RANDOM_KIND: i32 = -2;

/// How many records of missing files the ring keeps. The entry at this position holds the next position
/// to use.
const MAX_MISSING: u64 = 65_536;

/// A name that can be worked out again from the file.
pub(super) fn derived_name(serial: u64) -> KernelHandle {
    KernelHandle::new(DERIVED_KIND, &serial.to_be_bytes())
}

/// A name that only its record ties to a file.
pub(super) fn random_name(serial: u64) -> KernelHandle {
    KernelHandle::new(RANDOM_KIND, &serial.to_be_bytes())
}

/// The part of a handle that names the file.
#[derive(Clone, Copy, PartialEq, Eq, Constructor)]
pub(crate) struct RecordedId {
    pub(crate) number: u64,
    pub(crate) name: KernelHandle,
}

impl RecordedId {
    pub(crate) fn of(handle: &Handle) -> Self {
        Self::new(handle.key().inode, handle.kernel_handle())
    }

    pub(super) fn is_derived(self) -> bool {
        self.name.kind() == DERIVED_KIND
    }

    pub(crate) fn key(self, file_system: u64) -> InodeKey {
        InodeKey::new(file_system, self.number, self.name.bytes())
    }

    /// The slot of a file whose number other files can have too.
    pub(super) fn own_slot(self) -> u64 {
        stable_hash(&[&self.number.to_be_bytes(), self.name.bytes()])
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Constructor)]
pub(crate) struct FileRecord {
    pub(super) slot: u64,
    pub(super) id: RecordedId,
    pub(super) observation: Observation,
}

impl FileRecord {
    fn encode(&self) -> Vec<u8> {
        let (id, it) = (self.id, &self.observation);
        let always = [it.flags.bits(), it.inode, it.file_type, it.node, it.stamp];
        let maybe = [
            it.contents,
            it.lasting,
            it.dentry_hash,
            it.parent_time,
            it.sample,
        ];
        [id.number, id.name.kind() as u64]
            .into_iter()
            .chain(always)
            .chain(maybe.map(Option::unwrap_or_default))
            .flat_map(u64::to_be_bytes)
            .chain(id.name.bytes().iter().copied())
            .collect()
    }

    fn decode(slot: u64, bytes: &[u8]) -> Option<Self> {
        let (numbers, name) = bytes.split_at_checked(12 * 8)?;
        let name = Some(name).filter(|it| it.len() <= KernelHandle::MAX_LEN)?;
        let mut numbers = numbers.as_chunks().0.iter();
        let mut next = || numbers.next().copied().map(u64::from_be_bytes);
        let known = |number| (number != 0).then_some(number);
        Some(Self {
            slot,
            id: RecordedId::new(next()?, KernelHandle::new(next()? as i32, name)),
            observation: Observation {
                flags: Flags::from_bits_truncate(next()?),
                inode: next()?,
                file_type: next()?,
                node: next()?,
                stamp: next()?,
                contents: known(next()?),
                lasting: known(next()?),
                dentry_hash: known(next()?),
                parent_time: known(next()?),
                sample: known(next()?),
            },
        })
    }
}

fn indexes(observation: &Observation) -> impl Iterator<Item = (u8, u64)> {
    let all = [
        (b'l', observation.lasting),
        (b'n', Some(observation.node)),
        (b'p', observation.dentry_hash),
    ];
    all.into_iter().filter_map(|(kind, it)| Some((kind, it?)))
}

pub(crate) struct RecordTable {
    file_system: u64,
    store: Arc<LoggedStore>,
    /// Only the store's own locks are taken under it.
    changing: Mutex<()>,
}

impl RecordTable {
    pub(crate) fn open(file_system: u64, store: &Arc<LoggedStore>) -> Self {
        store.open();
        Self {
            file_system,
            store: Arc::clone(store),
            changing: Mutex::new(()),
        }
    }

    pub(crate) fn get(&self, slot: u64) -> Option<FileRecord> {
        let bytes = self.store.get(key(b'r', self.file_system, slot))?;
        FileRecord::decode(slot, &bytes)
    }

    pub(crate) fn at(&self, dentry_hash: u64) -> Option<FileRecord> {
        let record = self.get(self.slot_under((b'p', dentry_hash))?);
        record.filter(|record| record.observation.dentry_hash == Some(dentry_hash))
    }

    /// The records that a file may have, likeliest first. One can come several times.
    pub(crate) fn candidates(&self, seen: &Observation) -> impl Iterator<Item = FileRecord> {
        indexes(seen)
            .filter_map(|index| self.slot_under(index))
            .chain(seen.has(Flags::OWN_NUMBER).then_some(seen.inode))
            .filter_map(|slot| self.get(slot))
    }

    pub(crate) fn put(&self, record: &FileRecord) {
        let _changing = self.changing.lock();
        self.set(record.slot, Some(record));
    }

    /// Like `put`, unless the slot has passed to another file since the record was read.
    pub(super) fn revise(&self, record: &FileRecord) {
        self.set_if_current(record, Some(record));
    }

    pub(crate) fn remove(&self, record: &FileRecord) {
        self.set_if_current(record, None);
    }

    /// Like `revise`, for a file that is gone or has moved. Unless it is seen again, its record goes
    /// once [`MAX_MISSING`] others have followed it.
    pub(super) fn set_missing(&self, mut record: FileRecord) {
        let _changing = self.changing.lock();
        let is_missing = |it: &FileRecord| it.observation.has(Flags::MISSING);
        if !(self.get(record.slot)).is_some_and(|it| it.id == record.id && !is_missing(&it)) {
            return;
        }
        let position = self.slot_under((b'q', MAX_MISSING)).unwrap_or(0);
        let oldest = self.slot_under((b'q', position));
        if let Some(oldest) = oldest.and_then(|slot| self.get(slot)).filter(is_missing) {
            self.set(oldest.slot, None);
        }
        let ring = [
            (position, record.slot),
            (MAX_MISSING, (position + 1) % MAX_MISSING),
        ];
        let change =
            |(at, it): (u64, u64)| (key(b'q', self.file_system, at), it.to_be_bytes().into());
        self.store.put(ring.map(change).into());
        record.observation.flags |= Flags::MISSING;
        self.set(record.slot, Some(&record));
    }

    fn set_if_current(&self, old: &FileRecord, new: Option<&FileRecord>) {
        let _changing = self.changing.lock();
        if self.get(old.slot).is_some_and(|it| it.id == old.id) {
            self.set(old.slot, new);
        }
    }

    fn set(&self, slot: u64, record: Option<&FileRecord>) {
        let old = self.get(slot);
        if old.as_ref() == record {
            return;
        }
        let key = |(kind, number)| key(kind, self.file_system, number);
        let leads_here = |index: &(u8, u64)| self.slot_under(*index) == Some(slot);
        let wanted = Vec::from_iter(record.iter().flat_map(|it| indexes(&it.observation)));
        let outdated = old.iter().flat_map(|it| indexes(&it.observation));
        let outdated = outdated.filter(|index| !wanted.contains(index) && leads_here(index));
        let mut changes: Vec<_> = outdated.map(|index| (key(index), Vec::new())).collect();
        let encoded = record.map(FileRecord::encode).unwrap_or_default();
        changes.push((key((b'r', slot)), encoded));
        let missing = wanted.iter().filter(|index| !leads_here(index));
        changes.extend(missing.map(|&index| (key(index), slot.to_be_bytes().into())));
        self.store.put(changes);
    }

    fn slot_under(&self, (kind, value): (u8, u64)) -> Option<u64> {
        let bytes = self.store.get(key(kind, self.file_system, value))?;
        Some(u64::from_be_bytes(bytes.try_into().ok()?))
    }
}

/// State directories outlast upgrades: these values must never be changed to make a test pass.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_s_record_goes_when_the_ring_comes_round_unless_it_was_seen_again() {
        let home = tempfile::tempdir().unwrap();
        let store = Arc::new(LoggedStore::new(home.path()));
        let records = RecordTable::open(1, &store);
        let id = |number| RecordedId::new(number, random_name(number));
        let record = |number| FileRecord::new(number, id(number), Observation::default());
        let lose = |number| {
            records.put(&record(number));
            records.set_missing(record(number));
        };
        (1..=3).for_each(lose);
        records.put(&record(2));
        let last = (MAX_MISSING - 1).to_be_bytes().into();
        store.put(vec![(key(b'q', 1, MAX_MISSING), last)]);
        (4..=6).for_each(lose);
        let kept = (1..=6).filter(|&slot| records.get(slot).is_some());
        assert!(kept.eq(2..=6));
    }

    #[test]
    fn a_record_of_format_1_keeps_being_read_and_written() {
        let numbers = [9, -2_i64 as u64, 0x21, 1, 8, 2, 3, 4, 0, 5, 6, 7, 10];
        let bytes = numbers.map(u64::to_be_bytes).concat();
        let record = FileRecord::decode(9, &bytes).unwrap();
        assert!(record.id.number == 9 && record.id.name == random_name(10));
        let observation = Observation {
            flags: Flags::OWN_NUMBER | Flags::SETTLED,
            inode: 1,
            file_type: 8,
            node: 2,
            stamp: 3,
            contents: Some(4),
            lasting: None,
            dentry_hash: Some(5),
            parent_time: Some(6),
            sample: Some(7),
        };
        assert_eq!((record.observation, record.encode()), (observation, bytes));
    }
}
