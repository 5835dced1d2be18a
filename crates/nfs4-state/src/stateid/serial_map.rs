//! A map by serial number that grows, shrinks and is visited in steps of bounded cost.

use std::collections::BTreeMap;
use std::mem;

use crate::types::Serial;

/// This many consecutive serials share a hash table, which they fill to its load limit.
const CHUNK: Serial = 896;

type Chunk<T> = hashbrown::HashTable<(Serial, T)>;

#[derive_where::derive_where(Default)]
pub(super) struct SerialMap<T> {
    /// The chunk that was begun last. Only this one may be empty: it is kept for the next serial.
    latest: Chunk<T>,
    latest_index: Serial,
    earlier: BTreeMap<Serial, Chunk<T>>,
    len: u32,
}

/// The server chooses the serials, so the hash needs no key.
#[inline]
fn hash(serial: Serial) -> u64 {
    u64::from(serial).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn rehash<T>(entry: &(Serial, T)) -> u64 {
    hash(entry.0)
}

impl<T> SerialMap<T> {
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn get(&self, serial: Serial) -> Option<&T> {
        let chunk = match serial / CHUNK {
            index if index == self.latest_index => &self.latest,
            index => self.earlier.get(&index)?,
        };
        Some(&chunk.find(hash(serial), |it| it.0 == serial)?.1)
    }

    pub(super) fn contains(&self, serial: Serial) -> bool {
        self.get(serial).is_some()
    }

    /// `serial` must not be in the map.
    #[inline]
    pub(super) fn insert(&mut self, serial: Serial, value: T) {
        debug_assert!(!self.contains(serial));
        let chunk = match serial / CHUNK {
            index if index == self.latest_index => &mut self.latest,
            index => self.other_chunk(index),
        };
        chunk.insert_unique(hash(serial), (serial, value), rehash);
        self.len += 1;
    }

    #[cold]
    fn other_chunk(&mut self, index: Serial) -> &mut Chunk<T> {
        if !self.earlier.contains_key(&index) {
            let previous = mem::replace(&mut self.latest_index, index);
            if !self.latest.is_empty() {
                self.earlier.insert(previous, mem::take(&mut self.latest));
            }
        }
        self.earlier.get_mut(&index).unwrap_or(&mut self.latest)
    }

    #[inline]
    pub(super) fn remove(&mut self, serial: Serial) -> Option<T> {
        let (index, is_latest) = (serial / CHUNK, serial / CHUNK == self.latest_index);
        let chunk = match is_latest {
            true => &mut self.latest,
            false => self.earlier.get_mut(&index)?,
        };
        let found = chunk.find_entry(hash(serial), |it| it.0 == serial);
        let ((_, removed), _) = found.ok()?.remove();
        self.len -= 1;
        if !is_latest && chunk.is_empty() {
            self.earlier.remove(&index);
        } else if !is_latest && chunk.len() < chunk.capacity() / 8 {
            chunk.shrink_to_fit(rehash);
        }
        Some(removed)
    }

    /// Frees the memory of a map that is empty.
    pub(super) fn shrink(&mut self) {
        if self.len == 0 {
            *self = Self::default();
        }
    }

    /// The next few values, in order. `cursor` starts at zero.
    pub(super) fn next_batch(&self, cursor: &mut Serial) -> Option<impl Iterator<Item = &T>> {
        let latest = (self.latest_index >= *cursor).then_some((&self.latest_index, &self.latest));
        let chunks = self.earlier.range(*cursor..).take(1).chain(latest);
        let (index, chunk) = chunks.min_by_key(|&(index, _)| index)?;
        *cursor = index + 1;
        let mut batch = Vec::from_iter(chunk);
        batch.sort_unstable_by_key(|it| it.0);
        Some(batch.into_iter().map(|(_, value)| value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visit_is_in_order_and_in_bounded_steps_and_emptied_chunks_go() {
        let mut map = SerialMap::default();
        let serials = || (1..5000).chain([Serial::MAX - 1]);
        // As after the serials have wrapped.
        let wrapped = serials().skip(3000).chain(serials().take(3000));
        wrapped.for_each(|serial| map.insert(serial, serial));
        let (mut cursor, mut seen) = (0, Vec::new());
        while let Some(batch) = map.next_batch(&mut cursor) {
            let batch = Vec::from_iter(batch.copied());
            assert!(batch.len() <= CHUNK as usize);
            seen.extend(batch);
        }
        assert!(seen.into_iter().eq(serials()));
        assert!(serials().all(|serial| map.remove(serial) == Some(serial)));
        assert_eq!((map.len(), map.earlier.len()), (0, 0));
    }
}
