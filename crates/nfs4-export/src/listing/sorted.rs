//! A directory's names in the order of their hashes, or as many of them as there is room for.

use super::cookie;
use std::ops::Range;

/// A name in a directory, and where the listing goes on after it.
#[derive(Clone, Copy)]
pub(crate) struct Listed<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) inode: u64,
    pub(crate) cookie: u64,
    pub(crate) can_end_page: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Hashed {
    hash: u64,
    name: Box<[u8]>,
    inode: u64,
}

impl Hashed {
    fn bytes(&self) -> usize {
        const ALLOCATOR_OVERHEAD: usize = 16;
        size_of::<Self>() + self.name.len() + ALLOCATOR_OVERHEAD
    }
}

pub(crate) struct SortedNames {
    names: Vec<Hashed>,
    /// `names` has every name whose hash lies in this range.
    hashes: Range<u64>,
    bytes: usize,
}

impl SortedNames {
    /// Collects the names from the hash `first` on. `read` gives its argument each name, with its
    /// hash and inode number.
    pub(crate) fn collect<E>(
        first: u64,
        max_bytes: usize,
        read: impl FnOnce(&mut dyn FnMut(u64, &[u8], u64)) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut sorted = Self {
            names: Vec::new(),
            hashes: first..u64::MAX,
            bytes: 0,
        };
        read(&mut |hash, name, inode| {
            if sorted.hashes.contains(&hash) {
                let name = name.into();
                let hashed = Hashed { hash, name, inode };
                sorted.bytes += hashed.bytes();
                sorted.names.push(hashed);
                if sorted.bytes > max_bytes {
                    sorted.drop_later_half();
                }
            }
        })?;
        sorted.names.sort_unstable();
        // A directory that changes while it is read can show a name twice.
        sorted.names.dedup_by(|one, other| one.name == other.name);
        sorted.names.shrink_to_fit();
        Ok(sorted)
    }

    fn drop_later_half(&mut self) {
        let middle = self.names.len() / 2;
        let last = self.names.select_nth_unstable(middle).1.hash;
        self.names.retain(|it| it.hash <= last);
        self.hashes.end = last + 1;
        self.bytes = self.names.iter().map(Hashed::bytes).sum();
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn covers(&self, hash: u64) -> bool {
        self.hashes.contains(&hash)
    }

    /// Where the names that found no room begin.
    pub(crate) fn rest(&self) -> Option<u64> {
        Some(self.hashes.end).filter(|&end| end != u64::MAX)
    }

    pub(crate) fn starting_at(&self, hash: u64) -> impl Iterator<Item = Listed<'_>> {
        let names = &self.names[self.names.partition_point(|it| it.hash < hash)..];
        names.iter().enumerate().map(|(index, it)| {
            let is_last = names.get(index + 1).is_none_or(|next| next.hash != it.hash);
            Listed {
                name: &it.name,
                inode: it.inode,
                cookie: cookie::of_hash(it.hash, is_last),
                can_end_page: is_last,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn little_room_and_equal_hashes_neither_skip_nor_repeat_a_name() {
        let (mut seen, mut next) = (Vec::new(), Some(0));
        while let Some(first) = next {
            let sorted = SortedNames::collect(first, 1000, |add| {
                (0..=255).for_each(|name| add(u64::from(name) * 37 % 100, &[name], 1));
                Ok::<_, ()>(())
            })
            .unwrap();
            assert!(sorted.bytes() <= 1000);
            let mut hash = first;
            while sorted.starting_at(hash).next().is_some() {
                for listed in sorted.starting_at(hash) {
                    seen.push(listed.name[0]);
                    if listed.can_end_page {
                        hash = cookie::to_hash(listed.cookie, false).unwrap();
                        break;
                    }
                }
            }
            next = sorted.rest();
        }
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..=255));
    }
}
