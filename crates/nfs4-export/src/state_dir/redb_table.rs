//! A table of bytes in the state directory, which the server can do without if it must.

use redb::{Builder, Database, ReadableDatabase, ReadableTable, TableDefinition};
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CACHE_BYTES: usize = 16 << 20;

type Table = redb::ReadOnlyTable<&'static [u8], &'static [u8]>;
type Bytes<'a> = redb::AccessGuard<'a, &'static [u8]>;

pub(crate) struct RedbTable {
    path: PathBuf,
    table: TableDefinition<'static, &'static [u8], &'static [u8]>,
    /// What losing the file means, for the log.
    consequence: &'static str,
    /// Opened on first use. Most servers never need it.
    database: OnceLock<Option<Database>>,
    has_failed: AtomicBool,
}

impl RedbTable {
    pub(crate) fn new(path: PathBuf, table: &'static str, consequence: &'static str) -> Self {
        Self {
            path,
            table: TableDefinition::new(table),
            consequence,
            database: OnceLock::new(),
            has_failed: AtomicBool::new(false),
        }
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.read(|table| Ok(table.get(key)?.map(|value| value.value().to_vec())))?
    }

    /// The first `count` keys in a range, with their values.
    pub(crate) fn range(&self, keys: RangeInclusive<&[u8]>, count: usize) -> Vec<[Vec<u8>; 2]> {
        let read = |table: Table| {
            let entries = table.range(keys)?.take(count);
            let copy =
                |(key, value): (Bytes<'_>, Bytes<'_>)| [key, value].map(|it| it.value().into());
            entries.map(|entry| Ok(copy(entry?))).collect()
        };
        self.read(read).unwrap_or_default()
    }

    fn read<T>(&self, read: impl FnOnce(Table) -> Result<T, redb::Error>) -> Option<T> {
        let database = self.database()?;
        self.attempt(|| match database.begin_read()?.open_table(self.table) {
            Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
            table => read(table?).map(Some),
        })?
    }

    /// Sets or removes keys, and returns whether that has reached the disk.
    pub(crate) fn apply<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        changes: impl IntoIterator<Item = (K, Option<V>)>,
        mut on_new_key: impl FnMut(&[u8]),
    ) -> bool {
        let apply = |database: &Database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(self.table)?;
            let mut is_change = false;
            for (key, value) in changes {
                let (key, value) = (key.as_ref(), value.as_ref().map(V::as_ref));
                if table.get(key)?.as_ref().map(|old| old.value()) == value {
                    continue;
                }
                is_change = true;
                let old = match value {
                    Some(value) => table.insert(key, value)?,
                    None => table.remove(key)?,
                };
                if old.is_none() {
                    on_new_key(key);
                }
            }
            drop(table);
            if is_change {
                transaction.commit()?;
            }
            Ok(())
        };
        let database = self.database();
        database.is_some_and(|database| self.attempt(|| apply(database)).is_some())
    }

    /// For a process that ends without dropping the table. redb would otherwise read the whole file
    /// when it is next opened.
    pub(crate) fn finish(&self) {
        if let Some(Some(database)) = self.database.get() {
            self.attempt(|| {
                let mut transaction = database.begin_write()?;
                transaction.set_quick_repair(true);
                Ok(transaction.commit()?)
            });
        }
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
                .create_with_backend(redb::backends::FileBackend::new(file))?)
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
            let (path, consequence) = (self.path.display(), self.consequence);
            tracing::warn!("cannot use {path}: {cause}; {consequence}");
        }
        None
    }
}
