//! The index of names on disk. The server works without it, only with more searching.
//!
//! The table's name carries the format version. A key is `f`, the file system and the inode number,
//! or `b`, the file system and the branch's tag; a value is the parent's inode number and the name.
//! Numbers take eight bytes, big-endian.

use crate::handle::BranchId;
use redb::backends::FileBackend;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, TableDefinition};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

const FILE: &str = "names.redb";
const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("names-1");
const CACHE_BYTES: usize = 16 << 20;

type Entry = (u64, Arc<[u8]>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// A file system and an inode number.
    File(u64, u64),
    Branch(BranchId),
}

impl Key {
    pub(super) fn number(self) -> u64 {
        match self {
            Self::File(_, inode) => inode,
            Self::Branch(id) => id.tag.into(),
        }
    }

    fn bytes(self) -> Vec<u8> {
        let (kind, file_system) = match self {
            Self::File(file_system, _) => (b'f', file_system),
            Self::Branch(id) => (b'b', id.file_system),
        };
        [
            &[kind][..],
            &file_system.to_be_bytes(),
            &self.number().to_be_bytes(),
        ]
        .concat()
    }
}

pub(super) struct Store {
    path: PathBuf,
    /// Opened on first use, which most servers never come to.
    database: OnceLock<Option<Database>>,
    has_failed: AtomicBool,
}

impl Store {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self {
            path: state_dir.join(FILE),
            database: OnceLock::new(),
            has_failed: AtomicBool::new(false),
        }
    }

    pub(super) fn get(&self, key: Key) -> Option<Entry> {
        self.attempt(|| {
            let Some(database) = self.database() else {
                return Ok(None);
            };
            let table = match database.begin_read()?.open_table(TABLE) {
                Err(redb::TableError::TableDoesNotExist(_)) => return Ok(None),
                table => table?,
            };
            let value = table.get(&key.bytes()[..])?;
            Ok(value.and_then(|value| {
                let (parent, name) = value.value().split_first_chunk()?;
                Some((u64::from_be_bytes(*parent), name.into()))
            }))
        })?
    }

    pub(super) fn apply(&self, changes: &[(Key, Option<Entry>)]) {
        self.attempt(|| {
            let Some(database) = self.database() else {
                return Ok(());
            };
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            let mut is_change = false;
            for (key, entry) in changes {
                let key = &key.bytes()[..];
                let value = entry
                    .as_ref()
                    .map(|(parent, name)| [&parent.to_be_bytes()[..], name].concat());
                if table.get(key)?.as_ref().map(|old| old.value()) == value.as_deref() {
                    continue;
                }
                is_change = true;
                match value {
                    Some(value) => table.insert(key, &value[..])?,
                    None => table.remove(key)?,
                };
            }
            drop(table);
            if is_change {
                transaction.commit()?;
            }
            Ok(())
        });
    }

    fn database(&self) -> Option<&Database> {
        let open = || {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&self.path)?;
            Ok(Builder::new()
                .set_cache_size(CACHE_BYTES)
                .create_with_backend(FileBackend::new(file))?)
        };
        self.database.get_or_init(|| self.attempt(open)).as_ref()
    }

    /// redb can panic over a damaged file, and refuses all work after an error.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T, redb::Error>) -> Option<T> {
        if self.has_failed.load(Relaxed) {
            return None;
        }
        let cause = match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(outcome)) => return Some(outcome),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it is damaged".into(),
        };
        if !self.has_failed.swap(true, Relaxed) {
            tracing::warn!(
                "cannot use {}: {cause}; files will be searched for instead, and it is safe to delete",
                self.path.display()
            );
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_a_release_wrote_opens() {
        let branch = Key::Branch(BranchId {
            file_system: 1,
            tag: 2,
        });
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(FILE), include_bytes!("names-1.redb")).unwrap();
        let store = Store::new(home.path());
        assert_eq!(store.get(Key::File(1, 2)), Some((3, b"file"[..].into())));
        assert_eq!(store.get(branch), Some((4, b"mount"[..].into())));
    }
}
