//! The errors of a failover group. Each message says what to do, where there is a remedy.

use std::io;
use std::path::PathBuf;

use nfs4_server::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    #[error("cannot use {0}: {1}")]
    File(PathBuf, String),
    #[error(transparent)]
    Tls(#[from] nfs4_server::SecurityError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot reach etcd: {0}")]
    Unreachable(String),
    #[error("etcd refuses: {0}")]
    Refused(String),
    #[error(
        "{0} bytes could take etcd past half of its quota; run etcd with \
         --auto-compaction-retention"
    )]
    NoRoom(usize),
    #[error("{0} bytes could fill etcd, which does not let this user ask for its size: {1}")]
    UnknownRoom(usize, String),
    #[error("another member of the group has taken over")]
    NotLeader,
    #[error("another member of the group is starting to serve; stop it first")]
    OtherLeader,
    #[error("{0} in etcd is damaged and was left as it is")]
    Damaged(String),
    #[error("{0} in etcd was written by a newer nfs4d and was left as it is; run that nfs4d")]
    Newer(String),
    #[error("{0} holds no state to move; a new group needs none")]
    NothingToMove(PathBuf),
    #[error(
        "{0} holds the state of a server outside any group; keep its clients' handles with \
         `nfs4d move-state`, or choose another --state-dir"
    )]
    NotMoved(PathBuf),
    #[error(
        "the group {1} has another identity than {0}, whose clients' handles it would not know; \
         check --group, or choose another --state-dir"
    )]
    OtherIdentity(PathBuf, String),
    #[error(
        "{0} has been in a group, but etcd knows no group {1}; check --group, or restore its \
         identity with `nfs4d move-state`"
    )]
    LostIdentity(PathBuf, String),
    #[error("cannot take part in the group: {0}")]
    System(io::Error),
}

impl From<GroupError> for StoreError {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Store(error) => error,
            error => Self::External(error.into()),
        }
    }
}
