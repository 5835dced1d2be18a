//! Callbacks and their replies as bytes.

use bytes::Bytes;
use nfs4_wire::callback::{CALLBACK_VERSION, CbCompoundArgs, CbCompoundResult, CbOp, CbOpResult};
use nfs4_wire::rpc::{CallHeader, Credential, OpaqueAuth, ReplyHeader};
use nfs4_wire::{PROC_COMPOUND, PROC_NULL, Reader, Segments, Status};

use super::CallbackError;
use crate::rpc::record_of;

pub(super) const BAD_REPLY: CallbackError = CallbackError::Refused(Status::BADXDR);

/// The client's RPC program, and the credential to call it with.
#[derive(Clone)]
pub(super) struct CallbackProgram {
    pub(super) number: u32,
    pub(super) credential: Credential,
}

impl CallbackProgram {
    /// The record of a CB_COMPOUND, or of CB_NULL if `compound` is `None`.
    pub(super) fn encode(&self, xid: u32, compound: Option<&CbCompoundArgs>) -> Segments {
        let header = self.header(xid, compound);
        compound.map_or_else(|| record_of(&header, &()), |it| record_of(&header, it))
    }

    pub(super) fn header(&self, xid: u32, compound: Option<&CbCompoundArgs>) -> CallHeader {
        CallHeader {
            xid,
            program: self.number,
            version: CALLBACK_VERSION,
            procedure: compound.map_or(PROC_NULL, |_| PROC_COMPOUND),
            credential: self.credential.clone(),
            verifier: OpaqueAuth::NONE,
        }
    }
}

/// The results in a reply, if the client accepted the call.
pub(super) fn accepted(reply: Bytes) -> Result<Reader, CallbackError> {
    let mut reader = Reader::new(reply);
    let header: ReplyHeader = reader.get().map_err(|_| BAD_REPLY)?;
    header.outcome.map_err(|_| CallbackError::Down)?;
    Ok(reader)
}

/// The result of `op`, which was the last in its CB_COMPOUND and stood at `index`.
pub(super) fn result_of(
    op: &CbOp,
    index: usize,
    reply: CbCompoundResult,
) -> Result<CbOpResult, CallbackError> {
    if !reply.status.is_ok() {
        return Err(CallbackError::Refused(reply.status));
    }
    let result = reply.results.into_iter().nth(index);
    result
        .filter(|result| result.opcode() == op.opcode() && result.status().is_ok())
        .ok_or(BAD_REPLY)
}
