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

pub(crate) type ParentAndName = (u64, Arc<[u8]>);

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
    pub(crate) fn number(self) -> u64 {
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
        [
            &[kind][..],
            &file_system.to_be_bytes(),
            &self.number().to_be_bytes(),
        ]
        .concat()
    }
}

pub(crate) struct NameStore(RedbTable);

impl NameStore {
    pub(crate) fn new(state_dir: &Path) -> Self {
        let consequence = "files will be searched for instead, and it is safe to delete";
        Self(RedbTable::new(state_dir.join(FILE), "names-1", consequence))
    }

    pub(crate) fn get(&self, key: HintKey) -> Option<ParentAndName> {
        decode(&self.0.get(&key.bytes())?)
    }

    /// Up to `count` files, by inode number from `first` on.
    pub(crate) fn files(
        &self,
        file_system: u64,
        first: u64,
        count: usize,
    ) -> Vec<(u64, ParentAndName)> {
        let [first, last] =
            [first, u64::MAX].map(|inode| HintKey::File(file_system, inode).bytes());
        let stored = self.0.range(&*first..=&*last, count).into_iter();
        let file = |[key, value]: [Vec<u8>; 2]| Some((file_of(&key)?.1, decode(&value)?));
        stored.filter_map(file).collect()
    }

    /// `on_new_file` is given the file system of each file that was not there before.
    pub(crate) fn apply(
        &self,
        changes: &[(HintKey, Option<ParentAndName>)],
        mut on_new_file: impl FnMut(u64),
    ) {
        let encode = |(parent, name): &ParentAndName| [&parent.to_be_bytes()[..], name].concat();
        self.0.apply(
            changes
                .iter()
                .map(|(key, entry)| (key.bytes(), entry.as_ref().map(encode))),
            |key| file_of(key).into_iter().for_each(|it| on_new_file(it.0)),
        );
    }
}

fn decode(value: &[u8]) -> Option<ParentAndName> {
    let (parent, name) = value.split_first_chunk()?;
    Some((u64::from_be_bytes(*parent), name.into()))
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
        assert_eq!(
            store.get(HintKey::File(1, 2)),
            Some((3, b"file"[..].into()))
        );
        assert_eq!(store.get(subtree), Some((4, b"mount"[..].into())));
    }
}
