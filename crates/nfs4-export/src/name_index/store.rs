//! The name index on disk. The server works without it, only with more searching.
//!
//! The table's name carries the format version. A key is `f`, the file system and the inode number,
//! or `b`, the file system and the subtree's tag; a value is the parent's inode number and the name.
//! Pruning adds keys with a number and no name: `r`, the file system and the inode number of a subtree's
//! root; and `c`, the file system and 0, for the inode number that is checked next.
//! Numbers take eight bytes, big-endian.

use crate::handle::SubtreeId;
use crate::state_dir::RedbTable;
use std::path::Path;
use std::sync::Arc;

const FILE: &str = "names.redb";

/// Where a file was seen: the number of its directory, and its name there.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ParentAndName {
    pub(crate) parent: u64,
    pub(crate) name: Arc<[u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum HintKey {
    /// A file system and an inode number.
    File(u64, u64),
    Subtree(SubtreeId),
    /// A subtree's root: a file system and an inode number.
    Root(u64, u64),
    /// Where pruning goes on in a file system.
    Cursor(u64),
}

impl HintKey {
    pub(super) fn number(self) -> u64 {
        match self {
            Self::File(_, inode) | Self::Root(_, inode) => inode,
            Self::Cursor(_) => 0,
            Self::Subtree(id) => id.tag.into(),
        }
    }

    fn bytes(self) -> Vec<u8> {
        let (kind, file_system) = match self {
            Self::File(file_system, _) => (b'f', file_system),
            Self::Subtree(id) => (b'b', id.file_system),
            Self::Root(file_system, _) => (b'r', file_system),
            Self::Cursor(file_system) => (b'c', file_system),
        };
        let numbers = [file_system, self.number()].map(u64::to_be_bytes);
        [&[kind], numbers.as_flattened()].concat()
    }
}

/// An entry to store, or with `None` to delete.
pub(super) type Change = (HintKey, Option<ParentAndName>);

pub(super) struct NameStore(RedbTable);

impl NameStore {
    pub(super) fn new(state_dir: &Path) -> Self {
        let consequence = "files will be searched for instead, and it is safe to delete";
        Self(RedbTable::new(state_dir.join(FILE), "names-1", consequence))
    }

    pub(super) fn get(&self, key: HintKey) -> Option<ParentAndName> {
        decode(&self.0.get(&key.bytes())?)
    }

    /// Up to `count` files of the file system `fs`, by inode number from `first` on.
    pub(super) fn files(&self, fs: u64, first: u64, count: usize) -> Vec<(u64, ParentAndName)> {
        let [first, last] = [first, u64::MAX].map(|inode| HintKey::File(fs, inode).bytes());
        let stored = self.0.range(&*first..=&*last, count).into_iter();
        let file = |[key, value]: [Vec<u8>; 2]| Some((file_of(&key)?.1, decode(&value)?));
        stored.filter_map(file).collect()
    }

    /// `on_new_file` is given the file system of each file that was not there before.
    pub(super) fn apply(&self, changes: &[Change], mut on_new_file: impl FnMut(u64)) {
        let encode = |it: &ParentAndName| [&it.parent.to_be_bytes()[..], &it.name].concat();
        let encode = |(key, entry): &Change| (key.bytes(), entry.as_ref().map(encode));
        let on_new = |key: &[u8]| file_of(key).into_iter().for_each(|it| on_new_file(it.0));
        let mut changes = Vec::from_iter(changes.iter().map(encode));
        // In the table's order, each page is needed only once.
        changes.sort_by(|(one, _), (other, _)| one.cmp(other));
        self.0.apply(changes, on_new);
    }

    pub(super) fn finish(&self) {
        self.0.finish();
    }
}

fn decode(value: &[u8]) -> Option<ParentAndName> {
    let (parent, name) = value.split_first_chunk()?;
    let (parent, name) = (u64::from_be_bytes(*parent), name.into());
    Some(ParentAndName { parent, name })
}

/// The file system and the inode number.
fn file_of(key: &[u8]) -> Option<(u64, u64)> {
    let numbers = key.strip_prefix(b"f")?.as_chunks().0.first_chunk::<2>()?;
    Some(numbers.map(u64::from_be_bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_a_release_wrote_opens() {
        let subtree = HintKey::Subtree(SubtreeId {
            file_system: 1,
            tag: 2,
        });
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(FILE), include_bytes!("names-1.redb")).unwrap();
        let store = NameStore::new(home.path());
        let get = |key| store.get(key).map(|it| (it.parent, it.name));
        assert_eq!(get(HintKey::File(1, 2)), Some((3, b"file"[..].into())));
        assert_eq!(get(subtree), Some((4, b"mount"[..].into())));
    }
}
