//! Where the state directory is, and its lock.

use std::env;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use nfs4_server::store::{ExternalStore, StateDirectory, Store, StoreError};
use nix::unistd::Uid;

pub fn resolve(given: Option<&Path>, port: u16) -> anyhow::Result<PathBuf> {
    Ok(path::absolute(match given {
        Some(given) => given.into(),
        None => default_for(port)?,
    })?)
}

pub fn default_for(port: u16) -> anyhow::Result<PathBuf> {
    let base = if Uid::effective().is_root() {
        PathBuf::from("/var/lib")
    } else {
        env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/state")))
            .context("there is no home directory to keep state in; give --state-dir")?
    };
    Ok(base.join("nfs4d").join(port.to_string()))
}

/// The program holds the lock, and not its server, because it lasts through an upgrade.
pub fn lock(path: &Path) -> Result<File, StoreError> {
    let failed = |error| StoreError::Io(path.into(), error);
    let directory = File::open(StateDirectory::open_unlocked(path)?.path()).map_err(failed)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(path.into())),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

/// Fails unless `path` still leads to the directory that was locked.
pub fn require_locked(path: &Path, lock: &File) -> anyhow::Result<()> {
    let identity = |it: fs::Metadata| (it.dev(), it.ino());
    ensure!(
        fs::metadata(path).ok().map(identity) == Some(identity(lock.metadata()?)),
        "the state directory {} has been moved or replaced",
        path.display()
    );
    Ok(())
}

/// Opens the store in a directory that has been locked.
pub fn locked_store() -> ExternalStore {
    Box::new(|path| {
        let directory = StateDirectory::open_unlocked(path)?;
        Ok(Store {
            identity: directory.identity()?,
            records: directory.records()?,
            directory,
        })
    })
}
