//! Finding serial numbers by a hash, in tables that stay small enough to be rehashed on a request.

use crate::types::Serial;

/// At this size, one table becomes [`PARTS`].
const SPLIT_AT: usize = 4096;
const PARTS: usize = 256;
/// A table with no more room than this is not worth shrinking.
const SMALL: usize = 64;

type Table = hashbrown::HashTable<(u32, Serial)>;

#[derive(Default)]
pub(super) struct SerialIndex {
    /// Empty once there are `parts`.
    whole: Table,
    parts: Box<[Table]>,
    len: usize,
}

/// A table uses a hash's lowest and highest bits.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Chosen by the middle bits, which a table does not use.
fn part_of(hash: u32) -> usize {
    (hash >> 17) as usize % PARTS
}

fn shrink_if_sparse(table: &mut Table) {
    if table.capacity() > SMALL && table.len() < table.capacity() / 8 {
        table.shrink_to_fit(|&(hash, _)| widened(hash));
    }
}

impl SerialIndex {
    fn table_mut(&mut self, hash: u32) -> &mut Table {
        self.parts.get_mut(part_of(hash)).unwrap_or(&mut self.whole)
    }

    #[inline]
    pub(super) fn find(&self, hash: u32) -> impl Iterator<Item = Serial> {
        let table = self.parts.get(part_of(hash)).unwrap_or(&self.whole);
        let entries = table.iter_hash(widened(hash));
        entries.filter_map(move |&(it, serial)| (it == hash).then_some(serial))
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u32, serial: Serial) {
        if self.whole.len() == SPLIT_AT {
            self.split();
        }
        let table = self.table_mut(hash);
        table.insert_unique(widened(hash), (hash, serial), |&(hash, _)| widened(hash));
        self.len += 1;
    }

    #[cold]
    fn split(&mut self) {
        let whole = std::mem::take(self).whole;
        self.parts = (0..PARTS).map(|_| Table::new()).collect();
        for (hash, serial) in whole {
            self.insert(hash, serial);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: u32, serial: Serial) {
        let table = self.table_mut(hash);
        if let Ok(entry) = table.find_entry(widened(hash), |&(_, it)| it == serial) {
            entry.remove();
            self.len -= 1;
        }
        if let Some(part) = self.parts.get_mut(part_of(hash)) {
            shrink_if_sparse(part);
        }
    }

    /// Frees the memory that a past burst of entries left.
    pub(super) fn shrink(&mut self) {
        shrink_if_sparse(&mut self.whole);
        if self.len == 0 {
            self.parts = Box::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_table_grows_large_and_everything_is_found() {
        let hash = |serial: Serial| serial.wrapping_mul(0x9e37_79b9);
        let (mut index, serials) = (SerialIndex::default(), 0..20_000);
        serials.clone().for_each(|it| index.insert(hash(it), it));
        let mut tables = index.parts.iter().chain(Some(&index.whole));
        assert!(tables.all(|it| it.len() < 200));
        assert_eq!(index.len, 20_000);
        for serial in serials {
            assert!(index.find(hash(serial)).eq([serial]));
            index.remove(hash(serial), serial);
        }
        index.shrink();
        assert_eq!((index.len, index.parts.len()), (0, 0));
    }
}
