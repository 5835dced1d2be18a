//! Tallies of the busiest keys, in bounded memory: the Space-Saving algorithm, evicting in batches.
//!
//! A key that has over 2/capacity of the whole load is always there at the end, and its tally lacks
//! no more than that share.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Tally;

pub(crate) struct Busiest<K> {
    entries: IndexMap<K, Entry, RandomState>,
    capacity: usize,
    /// No absent key has had more load than this.
    evicted_load: u64,
    /// The sum of the evicted tallies.
    rest: Tally,
}

struct Entry {
    tally: Tally,
    /// The most load that the key can have had before this entry was made.
    earlier_load: u64,
}

impl Entry {
    fn most_load(&self) -> u64 {
        self.earlier_load + self.tally.load()
    }
}

impl<K: Hash + Eq> Busiest<K> {
    /// Allocates only as it fills.
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            entries: IndexMap::default(),
            capacity,
            evicted_load: 0,
            rest: Tally::default(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, key: K, tally: Tally) {
        if self.entries.len() >= self.capacity && !self.entries.contains_key(&key) {
            self.evict_half();
        }
        let entry = self.entries.entry(key).or_insert(Entry {
            tally: Tally::default(),
            earlier_load: self.evicted_load,
        });
        entry.tally += tally;
    }

    #[cold]
    fn evict_half(&mut self) {
        let mut loads = Vec::from_iter(self.entries.values().map(Entry::most_load));
        let median = *loads.select_nth_unstable(self.capacity / 2).1;
        self.evicted_load = median;
        self.entries.retain(|_, entry| {
            let stays = entry.most_load() > median;
            if !stays {
                self.rest += entry.tally;
            }
            stays
        });
    }

    /// Leaves it empty.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.capacity))
    }

    /// Adds up several summaries, and evicts nothing more. Also returns what they had evicted.
    pub(super) fn sum(parts: impl Iterator<Item = Self>) -> (Vec<(K, Tally)>, Tally) {
        let (mut sums, mut rest) = (
            IndexMap::<_, Tally, RandomState>::default(),
            Tally::default(),
        );
        for part in parts {
            rest += part.rest;
            for (key, entry) in part.entries {
                *sums.entry(key).or_default() += entry.tally;
            }
        }
        (sums.into_iter().collect(), rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Tally = Tally {
        count: 1,
        errors: 0,
        nanos: 0,
        throttled_nanos: 0,
        bytes_read: 0,
        bytes_written: 0,
    };

    #[test]
    fn the_busiest_come_out_of_a_million_keys_that_are_seen_once() {
        const CAPACITY: usize = 2048;
        const SINGLES: u64 = 1_000_000;
        let [steady, late, bulky] = [SINGLES, SINGLES + 1, SINGLES + 2];
        let mut busiest = Busiest::new(CAPACITY);
        let bytes_written = 32 << 20;
        busiest.add(
            bulky,
            Tally {
                bytes_written,
                ..ONE
            },
        );
        for key in 0..SINGLES {
            busiest.add(key, ONE);
            if key % 200 == 0 {
                busiest.add(steady, ONE);
            }
            if key >= SINGLES - 100_000 && key % 25 == 0 {
                busiest.add(late, ONE);
            }
        }
        assert!(busiest.entries.capacity() <= 2 * CAPACITY);

        let (mut rows, mut total) = Busiest::sum([busiest].into_iter());
        rows.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.load()));
        let first = Vec::from_iter(rows[..3].iter().map(|(key, tally)| (*key, tally.count)));
        assert_eq!(first, [(steady, 5000), (late, 4000), (bulky, 1)]);
        rows.into_iter().for_each(|(_, tally)| total += tally);
        assert_eq!(
            (total.count, total.bytes_written),
            (SINGLES + 9001, bytes_written)
        );
    }

    #[test]
    fn a_steady_key_displaces_those_that_were_busy_earlier() {
        let mut busiest = Busiest::new(16);
        for key in 0..7 {
            busiest.add(key, Tally { count: 50, ..ONE });
        }
        for key in 100..10_100 {
            busiest.add(key, ONE);
            if key % 5 == 0 {
                busiest.add(99, ONE);
            }
        }
        let (rows, _) = Busiest::sum([busiest].into_iter());
        let (key, tally) = rows.iter().max_by_key(|(_, tally)| tally.load()).unwrap();
        assert_eq!(*key, 99);
        assert!(tally.count >= 2000 - 12_350 / 8, "{tally:?}");
    }
}
