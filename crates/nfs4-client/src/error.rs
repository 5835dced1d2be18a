use std::io;
use std::net::SocketAddr;

use nfs4_wire::rpc::Rejection;
use nfs4_wire::{AttributesError, DecodeError, FailureDetail, LockDenied, OpFailure, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A COMPOUND that fails before its first operation has the opcode ILLEGAL.
    #[error("{} failed with NFS4ERR_{}", .0.opcode, .0.status)]
    Nfs(OpFailure),
    #[error("the server rejected the call: {0}")]
    Rejected(Rejection),
    #[error("cannot connect to {server}: {cause}")]
    Connect {
        server: SocketAddr,
        cause: io::Error,
    },
    #[error("cannot listen for callbacks: {0}")]
    Listen(io::Error),
    #[error("the connection has ended: {0}")]
    Disconnected(String),
    #[error("every slot of the session holds a request that was never answered")]
    NoSlots,
    #[error("the lock owner has no stateid for this file")]
    NoLockState,
    /// The reply breaks the protocol.
    #[error("bad reply: {0}")]
    BadReply(String),
}

impl Error {
    /// The NFS status, if that is what went wrong.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Nfs(failure) => Some(failure.status),
            _ => None,
        }
    }

    /// The conflicting lock, after DENIED.
    pub fn denied(&self) -> Option<&LockDenied> {
        match self {
            Self::Nfs(OpFailure {
                detail: FailureDetail::Denied(denied),
                ..
            }) => Some(denied),
            _ => None,
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::BadReply(error.to_string())
    }
}

impl From<AttributesError> for Error {
    fn from(error: AttributesError) -> Self {
        Self::BadReply(error.to_string())
    }
}

/// Lets a test compare any call's result with a status.
pub trait Outcome {
    /// OK, or the status with which the call failed.
    ///
    /// # Panics
    /// If the call failed without an NFS status.
    fn status(&self) -> Status;
}

impl<T> Outcome for Result<T> {
    #[track_caller]
    fn status(&self) -> Status {
        match self {
            Ok(_) => Status::OK,
            Err(Error::Nfs(failure)) => failure.status,
            Err(other) => panic!("expected an NFS status, but: {other}"),
        }
    }
}
