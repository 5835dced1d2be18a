//! The state directory: made on first use, and locked for as long as a server uses it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::record_file::RecordFile;
use super::record_format::{self, Entry};
use super::{
    Identity, Marker, RecordStore, StoreError, Unreadable, marker, planned_stop, stop_file,
};

const IDENTITY_FILE: &str = "identity";
const EXTERNAL_IDENTITY_FILE: &str = "group-identity";
const RECORDS_FILE: &str = "clients.redb";

pub struct StateDirectory {
    path: PathBuf,
    /// Holds the file lock.
    directory: File,
}

/// All that a state directory has on record, for a move into another store.
pub struct StoredRecords {
    pub entries: Vec<Entry>,
    /// How many clients the entries name.
    pub clients: usize,
    /// The record of a planned stop, if the entries have its token.
    pub planned_stop: Option<Vec<u8>>,
}

impl Default for StoredRecords {
    fn default() -> Self {
        Self {
            entries: vec![record_format::first_entry()],
            clients: 0,
            planned_stop: None,
        }
    }
}

/// Whoever has a copy of this descriptor holds the lock.
impl AsFd for StateDirectory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

impl StateDirectory {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let opened = Self::open_unlocked(path)?;
        match opened.directory.try_lock() {
            Ok(()) => Ok(opened),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(opened.path)),
            Err(TryLockError::Error(error)) => Err(opened.failed(error)),
        }
    }

    /// For a process whose parent holds the lock.
    pub fn open_unlocked(path: &Path) -> Result<Self, StoreError> {
        let failed = |error| StoreError::Io(path.into(), error);
        let path = std::path::absolute(path).map_err(failed)?;
        create_durably(&path).map_err(failed)?;
        let directory = File::open(&path).map_err(failed)?;
        Ok(Self { path, directory })
    }

    /// Shares the lock of a directory that is open already, through a copy of its descriptor.
    pub fn from_locked(path: &Path, directory: File) -> Result<Self, StoreError> {
        let path = path.into();
        let shared = Self { path, directory };
        shared.require_in_place().map(|()| shared)
    }

    pub fn try_clone(&self) -> Result<Self, StoreError> {
        let copy = self.directory.try_clone();
        Self::from_locked(&self.path, copy.map_err(|error| self.failed(error))?)
    }

    /// Fails unless the path still leads to the directory that was opened.
    pub fn require_in_place(&self) -> Result<(), StoreError> {
        let inode = |it: io::Result<fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
        match inode(fs::metadata(&self.path)) == inode(self.directory.metadata()) {
            true => Ok(()),
            false => Err(StoreError::Moved(self.path.clone())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if the records are missing, or could not be opened. It only reads, so a server may be
    /// using them, though a write of its own can then make it fail.
    pub(crate) fn check_records(&self) -> Result<(), StoreError> {
        RecordFile::check(self.path.join(RECORDS_FILE))
    }

    /// The stored identity, or on first use a new one, which is on disk by the time it returns.
    pub fn identity(&self) -> Result<Identity, StoreError> {
        if self.external_identity()?.is_some() {
            return Err(StoreError::NeedsExternalStore(self.path.clone()));
        }
        if let Some(identity) = self.local_identity()? {
            return Ok(identity);
        }
        let identity = Identity::generate().map_err(|error| self.failed(error))?;
        self.write_identity(IDENTITY_FILE, &identity)?;
        tracing::info!(
            "made a new handle key in {}; clients that mounted under another key must mount again",
            self.path.display()
        );
        Ok(identity)
    }

    /// The identity of a server that keeps its records in this directory.
    pub fn local_identity(&self) -> Result<Option<Identity>, StoreError> {
        self.read_identity(IDENTITY_FILE)
    }

    /// The copy of an identity that an external store holds.
    pub fn external_identity(&self) -> Result<Option<Identity>, StoreError> {
        self.read_identity(EXTERNAL_IDENTITY_FILE)
    }

    fn read_identity(&self, name: &str) -> Result<Option<Identity>, StoreError> {
        let file = self.path.join(name);
        match fs::read(&file) {
            Ok(bytes) => match Identity::from_text(&bytes) {
                Ok(identity) => Ok(Some(identity)),
                Err(Unreadable::Damaged) => Err(StoreError::DamagedIdentity(file)),
                Err(Unreadable::Newer(format)) => Err(StoreError::Newer(self.path.clone(), format)),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.failed(error)),
        }
    }

    fn write_identity(&self, name: &str, identity: &Identity) -> Result<(), StoreError> {
        let fill = |mut draft: File| draft.write_all(identity.to_text().as_bytes());
        let written = self.create_atomically(&self.path.join(name), fill);
        written.map_err(|error| self.failed(error))
    }

    fn failed(&self, error: io::Error) -> StoreError {
        StoreError::Io(self.path.clone(), error)
    }

    /// Opens the recovery records, of which on first use there are none.
    pub fn records(&self) -> Result<Box<dyn RecordStore>, StoreError> {
        Ok(Box::new(self.record_file()?))
    }

    fn record_file(&self) -> Result<RecordFile, StoreError> {
        let file = self.path.join(RECORDS_FILE);
        match fs::symlink_metadata(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let created = self.create_atomically(&file, RecordFile::initialize);
                created.and_then(|()| Marker::beside(&file).create())
            }
            // The run that created the file may have been killed before it synced the directory.
            found => found.and_then(|_| self.directory.sync_all()),
        }
        .map_err(|error| self.failed(error))?;
        RecordFile::open(file)
    }

    /// Gives a small file new contents, durably.
    pub(crate) fn replace(&self, name: &str, contents: &[u8]) -> Result<(), StoreError> {
        let written =
            self.create_atomically(&self.path.join(name), |mut it| it.write_all(contents));
        written.map_err(|error| self.failed(error))
    }

    /// After a crash the file is whole or absent, so an empty or short file means damage.
    fn create_atomically(
        &self,
        path: &Path,
        fill: impl FnOnce(File) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = path.with_extension("new");
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true);
        let file = options.mode(0o600).open(&draft)?;
        fill(file.try_clone()?)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        self.directory.sync_all()
    }

    pub fn save_external_identity(&self, identity: &Identity) -> Result<(), StoreError> {
        if self.external_identity()?.as_ref() == Some(identity) {
            return Ok(());
        }
        self.write_identity(EXTERNAL_IDENTITY_FILE, identity)
    }

    pub fn stored_records(&self) -> Result<StoredRecords, StoreError> {
        let file = self.record_file()?;
        let recorded = file.load()?;
        let is_current = file.marker().is_some_and(Marker::exists);
        let token = recorded.stop_token.filter(|_| is_current);
        let mut entries = file.entries()?;
        entries.retain(|(key, _)| is_current || !record_format::needs_marker(key));
        Ok(StoredRecords {
            entries,
            clients: recorded.clients.len(),
            planned_stop: token.and_then(|token| planned_stop::read(&file, &token)),
        })
    }

    /// Removes the records before the identity: a repeated move that found no identity would leave
    /// the records behind.
    pub fn remove_local_state(&self) -> Result<(), StoreError> {
        // These mean nothing without the records, so one that stays does no harm.
        for name in [stop_file::NAME, marker::NAME] {
            let _ = fs::remove_file(self.path.join(name));
        }
        for name in [RECORDS_FILE, IDENTITY_FILE] {
            match fs::remove_file(self.path.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed.and_then(|()| self.directory.sync_all()),
            }
            .map_err(|error| self.failed(error))?;
        }
        Ok(())
    }
}

/// Makes `path` and its missing ancestors so that a power cut cannot undo them.
fn create_durably(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else {
        return Ok(());
    };
    create_durably(parent)?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if path.is_dir() => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(io::ErrorKind::NotADirectory.into())
        }
        made => made.and_then(|()| File::open(parent)?.sync_all()),
    }
}
