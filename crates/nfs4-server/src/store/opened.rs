//! Choosing between the state directory and etcd.

use super::{Identity, RecordStore, StateDirectory, StoreError};
use crate::Config;

pub(crate) struct Opened {
    pub(crate) directory: StateDirectory,
    pub(crate) identity: Identity,
    pub(crate) records: Box<dyn RecordStore>,
}

impl Opened {
    pub(crate) fn as_in(config: &mut Config) -> Result<Self, StoreError> {
        #[cfg(feature = "etcd")]
        if let Some(tenure) = config.tenure.take() {
            return super::etcd::open(&config.state_dir, tenure);
        }
        let directory = StateDirectory::open(&config.state_dir)?;
        Ok(Self {
            identity: directory.identity()?,
            records: directory.records()?,
            directory,
        })
    }
}
