//! The files of one file system that have been given handles, and what was last seen of each.
//!
//! Under `r` and a slot the store has a [`Record`]: twelve big-endian numbers, in which 0 stands for
//! none, and then the bytes of the file's name. Under `l`, `n` or `p` and a lasting id, node or place
//! it has a slot. A file's slot is its number, unless others can have that too.
//!
//! Under `q` and a position it has the slots of the files that went missing last, in a ring.

use super::evidence::{Evidence, Traits};
use super::logged_store::{LoggedStore, key};
use super::{Handle, InodeKey, identity};
use crate::sys::KernelHandle;
use parking_lot::Mutex;
use std::sync::Arc;

/// The kernel's handle types are small and positive.
const DERIVED_KIND: i32 = -1;
const RANDOM_KIND: i32 = -2;

/// How many records of missing files are kept. Under this position the store has the next to be used.
const MOST_MISSING: u64 = 65_536;

/// A name that can be worked out again from the file.
pub(super) fn derived_name(serial: u64) -> KernelHandle {
    KernelHandle::new(DERIVED_KIND, &serial.to_be_bytes())
}

/// A name that only its record ties to a file.
pub(super) fn random_name(serial: u64) -> KernelHandle {
    KernelHandle::new(RANDOM_KIND, &serial.to_be_bytes())
}

/// The part of a handle that names the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileId {
    pub(crate) number: u64,
    pub(crate) name: KernelHandle,
}

impl FileId {
    pub(super) fn of(handle: &Handle) -> Self {
        Self {
            number: handle.key().inode,
            name: handle.kernel_handle(),
        }
    }

    pub(super) fn is_derived(self) -> bool {
        self.name.kind() == DERIVED_KIND
    }

    pub(crate) fn key(self, file_system: u64) -> InodeKey {
        InodeKey::new(file_system, self.number, self.name.bytes())
    }

    /// The slot of a file whose number others can have.
    pub(super) fn own_slot(self) -> u64 {
        identity(&[&self.number.to_be_bytes(), self.name.bytes()])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) slot: u64,
    pub(super) id: FileId,
    pub(super) evidence: Evidence,
}

impl Record {
    fn encode(&self) -> Vec<u8> {
        let (id, it) = (self.id, &self.evidence);
        let always = [it.traits.bits(), it.inode, it.file_type, it.node, it.stamp];
        let maybe = [it.contents, it.lasting, it.place, it.parent_time, it.sample];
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
        let mut numbers = numbers
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_be_bytes);
        let mut next = || numbers.next();
        let known = |number| (number != 0).then_some(number);
        Some(Self {
            slot,
            id: FileId {
                number: next()?,
                name: KernelHandle::new(next()? as i32, name),
            },
            evidence: Evidence {
                traits: Traits::from_bits_truncate(next()?),
                inode: next()?,
                file_type: next()?,
                node: next()?,
                stamp: next()?,
                contents: known(next()?),
                lasting: known(next()?),
                place: known(next()?),
                parent_time: known(next()?),
                sample: known(next()?),
            },
        })
    }
}

fn indexes(evidence: &Evidence) -> impl Iterator<Item = (u8, u64)> {
    let all = [
        (b'l', evidence.lasting),
        (b'n', Some(evidence.node)),
        (b'p', evidence.place),
    ];
    all.into_iter().filter_map(|(kind, it)| Some((kind, it?)))
}

pub(super) struct Records {
    file_system: u64,
    store: Arc<LoggedStore>,
    /// Only the store's own locks are taken under it.
    changing: Mutex<()>,
}

impl Records {
    pub(super) fn open(file_system: u64, store: &Arc<LoggedStore>) -> Self {
        store.open();
        Self {
            file_system,
            store: Arc::clone(store),
            changing: Mutex::new(()),
        }
    }

    pub(super) fn get(&self, slot: u64) -> Option<Record> {
        let bytes = self.store.get(key(b'r', self.file_system, slot))?;
        Record::decode(slot, &bytes)
    }

    pub(super) fn at(&self, place: u64) -> Option<Record> {
        let record = self.get(self.slot_under((b'p', place))?);
        record.filter(|record| record.evidence.place == Some(place))
    }

    /// The records that a file may have, likeliest first. One can come several times.
    pub(super) fn candidates(&self, seen: &Evidence) -> impl Iterator<Item = Record> {
        indexes(seen)
            .filter_map(|index| self.slot_under(index))
            .chain(seen.has(Traits::OWN_NUMBER).then_some(seen.inode))
            .filter_map(|slot| self.get(slot))
    }

    pub(super) fn put(&self, record: &Record) {
        let _changing = self.changing.lock();
        self.set(record.slot, Some(record));
    }

    /// Like `put`, unless the slot has passed to another file since the record was read.
    pub(super) fn revise(&self, record: &Record) {
        self.set_if_current(record, Some(record));
    }

    pub(super) fn remove(&self, record: &Record) {
        self.set_if_current(record, None);
    }

    /// Like `revise`, for a file that is gone or has moved. Unless it is seen again, its record goes
    /// once [`MOST_MISSING`] others have followed it.
    pub(super) fn set_missing(&self, mut record: Record) {
        let _changing = self.changing.lock();
        let is_missing = |it: &Record| it.evidence.has(Traits::MISSING);
        if !(self.get(record.slot)).is_some_and(|it| it.id == record.id && !is_missing(&it)) {
            return;
        }
        let position = self.slot_under((b'q', MOST_MISSING)).unwrap_or(0);
        let oldest = self.slot_under((b'q', position));
        if let Some(oldest) = oldest.and_then(|slot| self.get(slot)).filter(is_missing) {
            self.set(oldest.slot, None);
        }
        let ring = [
            (position, record.slot),
            (MOST_MISSING, (position + 1) % MOST_MISSING),
        ];
        let change =
            |(at, it): (u64, u64)| (key(b'q', self.file_system, at), it.to_be_bytes().into());
        self.store.put(ring.map(change).into());
        record.evidence.traits |= Traits::MISSING;
        self.set(record.slot, Some(&record));
    }

    fn set_if_current(&self, old: &Record, new: Option<&Record>) {
        let _changing = self.changing.lock();
        if self.get(old.slot).is_some_and(|it| it.id == old.id) {
            self.set(old.slot, new);
        }
    }

    fn set(&self, slot: u64, record: Option<&Record>) {
        let old = self.get(slot);
        if old.as_ref() == record {
            return;
        }
        let key = |(kind, number)| key(kind, self.file_system, number);
        let leads_here = |index: &(u8, u64)| self.slot_under(*index) == Some(slot);
        let wanted: Vec<_> = record.iter().flat_map(|it| indexes(&it.evidence)).collect();
        let outdated = old.iter().flat_map(|it| indexes(&it.evidence));
        let outdated = outdated.filter(|index| !wanted.contains(index) && leads_here(index));
        let mut changes: Vec<_> = outdated.map(|index| (key(index), Vec::new())).collect();
        changes.push((
            key((b'r', slot)),
            record.map(Record::encode).unwrap_or_default(),
        ));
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
        let records = Records::open(1, &store);
        let record = |number| Record {
            slot: number,
            id: FileId {
                number,
                name: random_name(number),
            },
            evidence: Evidence::default(),
        };
        let lose = |number| {
            records.put(&record(number));
            records.set_missing(record(number));
        };
        (1..=3).for_each(lose);
        records.put(&record(2));
        let last = (MOST_MISSING - 1).to_be_bytes().into();
        store.put(vec![(key(b'q', 1, MOST_MISSING), last)]);
        (4..=6).for_each(lose);
        assert!(
            (1..=6)
                .filter(|&slot| records.get(slot).is_some())
                .eq(2..=6)
        );
    }

    #[test]
    fn a_record_of_format_1_keeps_being_read_and_written() {
        let numbers = [9, -2_i64 as u64, 0x21, 1, 8, 2, 3, 4, 0, 5, 6, 7, 10];
        let bytes = numbers.map(u64::to_be_bytes).concat();
        let record = Record::decode(9, &bytes).unwrap();
        assert!(record.id.number == 9 && record.id.name == random_name(10));
        let evidence = Evidence {
            traits: Traits::OWN_NUMBER | Traits::SETTLED,
            inode: 1,
            file_type: 8,
            node: 2,
            stamp: 3,
            contents: Some(4),
            lasting: None,
            place: Some(5),
            parent_time: Some(6),
            sample: Some(7),
        };
        assert_eq!((record.evidence, record.encode()), (evidence, bytes));
    }
}
