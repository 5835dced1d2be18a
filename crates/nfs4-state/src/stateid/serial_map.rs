//! A map by serial number that grows, shrinks and is visited in steps of bounded cost.

use std::collections::{BTreeMap, HashMap};

use crate::sync::FixedState;
use crate::types::Serial;

/// This many consecutive serials share a hash table, which they fill to its load limit.
const CHUNK: Serial = 896;

pub(super) struct SerialMap<T> {
    hasher: FixedState,
    /// Only the last chunk may be empty. It is kept for the next serial.
    chunks: BTreeMap<Serial, HashMap<Serial, T, FixedState>>,
    len: usize,
}

impl<T> SerialMap<T> {
    pub(super) fn new(hasher: FixedState) -> Self {
        Self {
            hasher,
            chunks: BTreeMap::new(),
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn get(&self, serial: Serial) -> Option<&T> {
        self.chunks.get(&(serial / CHUNK))?.get(&serial)
    }

    pub(super) fn contains(&self, serial: Serial) -> bool {
        self.get(serial).is_some()
    }

    pub(super) fn insert(&mut self, serial: Serial, value: T) {
        if let Some(last) = self.chunks.last_entry()
            && *last.key() < serial / CHUNK
            && last.get().is_empty()
        {
            last.remove();
        }
        let chunk = self.chunks.entry(serial / CHUNK);
        let chunk = chunk.or_insert_with(|| HashMap::with_hasher(self.hasher.clone()));
        self.len += usize::from(chunk.insert(serial, value).is_none());
    }

    pub(super) fn remove(&mut self, serial: Serial) -> Option<T> {
        let is_last = *self.chunks.last_key_value()?.0 == serial / CHUNK;
        let chunk = self.chunks.get_mut(&(serial / CHUNK))?;
        let removed = chunk.remove(&serial)?;
        self.len -= 1;
        if !is_last && chunk.is_empty() {
            self.chunks.remove(&(serial / CHUNK));
        } else if !is_last && chunk.len() < chunk.capacity() / 8 {
            chunk.shrink_to_fit();
        }
        Some(removed)
    }

    /// The next few values, in order. `cursor` starts at zero.
    pub(super) fn next_batch(&self, cursor: &mut Serial) -> Option<impl Iterator<Item = &T>> {
        let (index, chunk) = self.chunks.range(*cursor..).next()?;
        *cursor = index + 1;
        let mut batch = Vec::from_iter(chunk);
        batch.sort_unstable_by_key(|&(&serial, _)| serial);
        Some(batch.into_iter().map(|(_, value)| value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visit_is_in_order_and_in_bounded_steps_and_emptied_chunks_go() {
        let mut map = SerialMap::new(FixedState::default());
        let serials = || (1..5000).chain([Serial::MAX - 1]);
        serials().for_each(|serial| map.insert(serial, serial));
        let (mut cursor, mut seen) = (0, Vec::new());
        while let Some(batch) = map.next_batch(&mut cursor) {
            let batch = Vec::from_iter(batch.copied());
            assert!(batch.len() <= CHUNK as usize);
            seen.extend(batch);
        }
        assert!(seen.into_iter().eq(serials()));
        assert!(serials().all(|serial| map.remove(serial) == Some(serial)));
        assert_eq!((map.len(), map.chunks.len()), (0, 1));
    }
}
