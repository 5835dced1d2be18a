//! The state directory: made on first use, and locked for as long as a server uses it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::identity::{FORMAT, Identity, Unreadable};

const IDENTITY_FILE: &str = "identity";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state directory {0}: {1}; choose another with --state-dir")]
    Io(PathBuf, io::Error),
    #[error("another nfs4d is using the state directory {0}; choose another with --state-dir")]
    Locked(PathBuf),
    #[error(
        "{0} is damaged and was left as it is; restore it from a backup, or move the state \
         directory away, after which clients must mount again"
    )]
    DamagedIdentity(PathBuf),
    #[error(
        "the state directory {0} has format {1}, and this nfs4d knows up to {FORMAT}; \
         run the newer nfs4d that wrote it"
    )]
    Newer(PathBuf, u32),
}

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
                self.write_atomically(&file, identity.to_text().as_bytes())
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

    fn write_atomically(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let draft = path.with_extension("new");
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let mut file = options.open(&draft)?;
        file.write_all(contents)?;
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
