use super::{AuthStatus, OpaqueAuth, REPLY};
use crate::{Decode, DecodeError, Encode, Reader, Writer};

const MSG_ACCEPTED: u32 = 0;
const MSG_DENIED: u32 = 1;

const SUCCESS: u32 = 0;
const PROG_UNAVAIL: u32 = 1;
const PROG_MISMATCH: u32 = 2;
const PROC_UNAVAIL: u32 = 3;
const GARBAGE_ARGS: u32 = 4;
const SYSTEM_ERR: u32 = 5;

const RPC_MISMATCH: u32 = 0;
const AUTH_ERROR: u32 = 1;

/// Each way in which a call can fail without a result from its procedure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the program is not served")]
    ProgramUnavailable,
    #[error("only versions {low} to {high} of the program are served")]
    ProgramMismatch { low: u32, high: u32 },
    #[error("the program has no such procedure")]
    ProcedureUnavailable,
    #[error("the arguments cannot be decoded")]
    GarbageArgs,
    #[error("the server had a system error")]
    SystemError,
    #[error("only RPC versions {low} to {high} are served")]
    RpcMismatch { low: u32, high: u32 },
    #[error("authentication failed with {0}")]
    Auth(AuthStatus),
}

/// Everything in a reply that comes before the procedure's results.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplyHeader {
    pub xid: u32,
    /// Does not travel with [`Rejection::RpcMismatch`] or [`Rejection::Auth`].
    pub verifier: OpaqueAuth,
    /// Results follow only if this is `Ok`.
    pub outcome: Result<(), Rejection>,
}

impl ReplyHeader {
    #[inline]
    pub const fn success(xid: u32) -> Self {
        Self {
            xid,
            verifier: OpaqueAuth::NONE,
            outcome: Ok(()),
        }
    }

    pub const fn rejected(xid: u32, rejection: Rejection) -> Self {
        Self {
            xid,
            verifier: OpaqueAuth::NONE,
            outcome: Err(rejection),
        }
    }
}

impl Encode for ReplyHeader {
    #[inline]
    fn encode(&self, writer: &mut Writer) {
        let (reply_status, details): (u32, &[u32]) = match self.outcome {
            Ok(()) => (MSG_ACCEPTED, &[SUCCESS]),
            Err(Rejection::ProgramUnavailable) => (MSG_ACCEPTED, &[PROG_UNAVAIL]),
            Err(Rejection::ProgramMismatch { low, high }) => {
                (MSG_ACCEPTED, &[PROG_MISMATCH, low, high])
            }
            Err(Rejection::ProcedureUnavailable) => (MSG_ACCEPTED, &[PROC_UNAVAIL]),
            Err(Rejection::GarbageArgs) => (MSG_ACCEPTED, &[GARBAGE_ARGS]),
            Err(Rejection::SystemError) => (MSG_ACCEPTED, &[SYSTEM_ERR]),
            Err(Rejection::RpcMismatch { low, high }) => (MSG_DENIED, &[RPC_MISMATCH, low, high]),
            Err(Rejection::Auth(status)) => (MSG_DENIED, &[AUTH_ERROR, status.0]),
        };
        writer.put(&self.xid);
        writer.put(&REPLY);
        writer.put(&reply_status);
        if reply_status == MSG_ACCEPTED {
            writer.put(&self.verifier);
        }
        details.iter().for_each(|word| writer.put(word));
    }
}

impl Decode for ReplyHeader {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let xid = reader.get()?;
        match (reader.get()?, reader.get()?) {
            (REPLY, MSG_ACCEPTED) => Ok(Self {
                xid,
                verifier: reader.get()?,
                outcome: decode_accepted(reader)?,
            }),
            (REPLY, MSG_DENIED) => Ok(Self::rejected(xid, decode_denied(reader)?)),
            (REPLY, other) | (other, _) => Err(DecodeError::BadDiscriminant(other)),
        }
    }
}

fn decode_accepted(reader: &mut Reader) -> Result<Result<(), Rejection>, DecodeError> {
    Ok(match reader.get()? {
        SUCCESS => Ok(()),
        PROG_UNAVAIL => Err(Rejection::ProgramUnavailable),
        PROG_MISMATCH => Err(Rejection::ProgramMismatch {
            low: reader.get()?,
            high: reader.get()?,
        }),
        PROC_UNAVAIL => Err(Rejection::ProcedureUnavailable),
        GARBAGE_ARGS => Err(Rejection::GarbageArgs),
        SYSTEM_ERR => Err(Rejection::SystemError),
        other => return Err(DecodeError::BadDiscriminant(other)),
    })
}

fn decode_denied(reader: &mut Reader) -> Result<Rejection, DecodeError> {
    match reader.get()? {
        RPC_MISMATCH => Ok(Rejection::RpcMismatch {
            low: reader.get()?,
            high: reader.get()?,
        }),
        AUTH_ERROR => reader.get().map(Rejection::Auth),
        other => Err(DecodeError::BadDiscriminant(other)),
    }
}
