//! Choosing between the state directory and an external store.

use std::path::Path;

use super::{Identity, RecordStore, StateDirectory, StoreError};

/// Opens a store outside the state directory. It is given that directory's path.
pub type ExternalStore = Box<dyn FnOnce(&Path) -> Result<Store, StoreError> + Send + Sync>;

pub struct Store {
    pub directory: StateDirectory,
    pub identity: Identity,
    pub records: Box<dyn RecordStore>,
}

impl Store {
    pub(crate) fn open(path: &Path, external: Option<ExternalStore>) -> Result<Self, StoreError> {
        match external {
            Some(open) => open(path),
            None => Self::in_directory(StateDirectory::open(path)?),
        }
    }

    pub fn in_directory(directory: StateDirectory) -> Result<Self, StoreError> {
        Ok(Self {
            identity: directory.identity()?,
            records: directory.records()?,
            directory,
        })
    }
}
