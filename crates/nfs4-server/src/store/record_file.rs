//! The records in a redb file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::record_format::{self, Entry, Undecodable};
use super::stop_file::StopFile;
use super::{Marker, RecordChange, RecordStore, Recorded, StoreError};

pub(super) const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("records");

const CACHE_BYTES: usize = 1 << 20;

type Opener = dyn Fn(&Path) -> Result<Database, redb::DatabaseError> + Send + Sync;

pub(super) struct RecordFile {
    path: PathBuf,
    marker: Marker,
    planned_stop: StopFile,
    opener: Box<Opener>,
    /// `None` after a failure: redb refuses all work until it is opened again.
    database: Mutex<Option<Database>>,
}

impl RecordFile {
    /// Makes an empty file into a store with no records.
    pub(super) fn initialize(file: File) -> io::Result<()> {
        let initialize = || {
            let database = builder().create_with_backend(FileBackend::new(file))?;
            let (key, value) = record_format::first_entry();
            write(&database, [(key, Some(value))])?;
            Ok(database.close()?)
        };
        initialize().map_err(|error: redb::Error| match error {
            redb::Error::Io(error) => error,
            other => io::Error::other(other),
        })
    }

    pub(super) fn open(path: PathBuf) -> Result<Self, StoreError> {
        Self::open_with(path, Box::new(|path| builder().open(path)))
    }

    pub(super) fn open_with(path: PathBuf, opener: Box<Opener>) -> Result<Self, StoreError> {
        let store = Self::unopened(path, opener);
        store.check_a_copy()?;
        store.with_database(|_| Ok(()))?;
        Ok(store)
    }

    /// Writes nothing.
    pub(super) fn check(path: PathBuf) -> Result<(), StoreError> {
        Self::unopened(path, Box::new(|path| builder().open(path))).check_a_copy()
    }

    fn unopened(path: PathBuf, opener: Box<Opener>) -> Self {
        Self {
            marker: Marker::beside(&path),
            planned_stop: StopFile::beside(&path),
            path,
            opener,
            database: Mutex::default(),
        }
    }

    pub(super) fn entries(&self) -> Result<Vec<Entry>, StoreError> {
        self.with_database(read)
    }

    /// redb writes to a file as it opens it. So a copy in memory is checked first, and a damaged
    /// file stays untouched.
    fn check_a_copy(&self) -> Result<(), StoreError> {
        let bytes = fs::read(&self.path).map_err(|error| self.explain(error.into()))?;
        let read_copy = || {
            let copy = InMemoryBackend::new();
            copy.set_len(bytes.len() as u64).ok()?;
            copy.write(0, &bytes).ok()?;
            read(&builder().create_with_backend(copy).ok()?).ok()
        };
        let entries = read_copy().ok_or_else(|| StoreError::DamagedRecords(self.path.clone()))?;
        self.decode(&entries).map(drop)
    }

    fn with_database<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let mut kept = self.database.lock();
        let database = match kept.take() {
            Some(database) => database,
            None => (self.opener)(&self.path).map_err(|error| self.explain(error.into()))?,
        };
        let outcome = work(&database).map_err(|error| self.explain(error))?;
        *kept = Some(database);
        Ok(outcome)
    }

    fn decode(&self, entries: &[Entry]) -> Result<Recorded, StoreError> {
        record_format::decode(entries).map_err(|cause| match cause {
            Undecodable::Damaged => StoreError::DamagedRecords(self.path.clone()),
            Undecodable::Newer => StoreError::NewerRecords(self.path.clone()),
        })
    }

    fn explain(&self, error: redb::Error) -> StoreError {
        let path = self.path.clone();
        match error {
            redb::Error::Corrupted(_) => StoreError::DamagedRecords(path),
            redb::Error::Io(error) => StoreError::RecordsIo(path, error),
            other => StoreError::RecordsIo(path, io::Error::other(other)),
        }
    }
}

impl RecordStore for RecordFile {
    fn load(&self) -> Result<Recorded, StoreError> {
        self.decode(&self.entries()?)
    }

    fn apply(&self, changes: &[RecordChange]) -> Result<(), StoreError> {
        self.with_database(|database| write(database, changes.iter().map(record_format::encode)))
    }

    fn write_planned_stop(&self, record: &[u8]) -> Result<(), StoreError> {
        self.planned_stop.write(record)
    }

    fn read_planned_stop(&self, limit: u64) -> Result<Vec<u8>, StoreError> {
        self.planned_stop.read(limit)
    }

    fn remove_planned_stop(&self) -> Result<(), StoreError> {
        self.planned_stop.remove()
    }

    fn marker(&self) -> Option<&Marker> {
        Some(&self.marker)
    }
}

pub(super) fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    // Without the check, redb trusts the file and may panic.
    builder.set_check_integrity_on_open(true);
    builder
}

pub(super) fn read(database: &Database) -> Result<Vec<Entry>, redb::Error> {
    let table = database.begin_read()?.open_table(TABLE)?;
    let mut entries = Vec::new();
    for entry in table.iter()? {
        let (key, value) = entry?;
        entries.push((key.value().into(), value.value().into()));
    }
    Ok(entries)
}

pub(super) fn write(
    database: &Database,
    changes: impl IntoIterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(TABLE)?;
    for (key, value) in changes {
        match value {
            Some(value) => table.insert(&key[..], &value[..])?,
            None => table.remove(&key[..])?,
        };
    }
    drop(table);
    transaction.commit()?;
    // After a crash, one bad bit can make redb silently fall back to the previous commit. An empty
    // commit makes the previous one hold the same records.
    Ok(database.begin_write()?.commit()?)
}
