//! The state directory: made on first use, and locked for as long as a server uses it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::identity::{Identity, Unreadable};
use super::record_file::RecordFile;
use super::{RecordStore, StoreError};

const IDENTITY_FILE: &str = "identity";
const RECORDS_FILE: &str = "clients.redb";

pub(crate) struct StateDirectory {
    path: PathBuf,
    /// Holds the lock.
    directory: File,
}

impl StateDirectory {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let failed = |error| StoreError::Io(path.into(), error);
        let path = std::path::absolute(path).map_err(failed)?;
        create_durably(&path).map_err(failed)?;
        let directory = File::open(&path).map_err(failed)?;
        match directory.try_lock() {
            Ok(()) => Ok(Self { path, directory }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(path)),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The stored identity, or on first use a new one, which is on disk by the time it returns.
    pub(crate) fn identity(&self) -> Result<Identity, StoreError> {
        let file = self.path.join(IDENTITY_FILE);
        let failed = |error| StoreError::Io(self.path.clone(), error);
        match fs::read(&file) {
            Ok(bytes) => Identity::from_text(&bytes).map_err(|cause| match cause {
                Unreadable::Damaged => StoreError::DamagedIdentity(file),
                Unreadable::Newer(format) => StoreError::Newer(self.path.clone(), format),
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let identity = Identity::generate().map_err(failed)?;
                let text = identity.to_text();
                self.create_atomically(&file, |mut draft| draft.write_all(text.as_bytes()))
                    .map_err(failed)?;
                tracing::info!(
                    "made a new handle key in {}; clients that mounted under another key must \
                     mount again",
                    self.path.display()
                );
                Ok(identity)
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// Opens the recovery records, of which on first use there are none.
    pub(crate) fn records(&self) -> Result<Box<dyn RecordStore>, StoreError> {
        let file = self.path.join(RECORDS_FILE);
        let failed = |error| StoreError::Io(self.path.clone(), error);
        match fs::symlink_metadata(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.create_atomically(&file, RecordFile::initialize)
            }
            // The run that made it may have been killed before it synced the name.
            found => found.and_then(|_| self.directory.sync_all()),
        }
        .map_err(failed)?;
        Ok(Box::new(RecordFile::open(file)?))
    }

    /// After a crash the file is whole or absent, so one that is empty or cut short is damaged.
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
