//! Why the state directory cannot be used, and what to do about it.

use std::io;
use std::path::PathBuf;

use super::identity::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state directory {0}: {1}; choose another with --state-dir")]
    Io(PathBuf, io::Error),
    #[error("another nfs4d is using the state directory {0}; choose another with --state-dir")]
    Locked(PathBuf),
    #[error("the state directory {0} has been moved or replaced")]
    Moved(PathBuf),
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
    #[error("cannot use the client records in {0}: {1}; check its permissions, and its disk")]
    RecordsIo(PathBuf, io::Error),
    #[error(
        "{0} is damaged and was left as it is; move it away to start without it, after which \
         clients stay mounted but cannot reclaim their opens and locks"
    )]
    DamagedRecords(PathBuf),
    #[error("{0} was written by a newer nfs4d and was left as it is; run that nfs4d")]
    NewerRecords(PathBuf),
    #[error("cannot use {0}: {1}")]
    PlannedStopIo(PathBuf, io::Error),
    #[error(
        "the state directory {0} belongs to a failover group; give --etcd and --group, or choose \
         another with --state-dir"
    )]
    NeedsExternalStore(PathBuf),
    #[error(transparent)]
    External(Box<dyn std::error::Error + Send + Sync>),
}
