//! Results whose status is not OK.

use super::{CopyRequirements, LockDenied};
use crate::{Bitmap, DecodeError, Encode, NetAddr, OpCode, Reader, Status, Writer};

/// A failed operation. It encodes as a whole result: opcode, status and detail.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpFailure {
    pub opcode: OpCode,
    pub status: Status,
    pub detail: FailureDetail,
}

/// What follows the status in the few failures that have a body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FailureDetail {
    None,
    /// LOCK and LOCKT with DENIED.
    Denied(LockDenied),
    /// SETATTR with any status.
    AttrsSet(Bitmap),
    /// SETCLIENTID with CLID_INUSE.
    ClientUsing(NetAddr),
    /// COPY with OFFLOAD_NO_REQS.
    CopyRequirements(CopyRequirements),
    /// GETDEVICEINFO with TOOSMALL.
    MinCount(u32),
    /// LAYOUTGET with LAYOUTTRYLATER.
    WillSignalLayout(bool),
}

impl OpFailure {
    /// A well-formed failure: where the protocol demands a detail, it is an empty one.
    pub fn new(opcode: OpCode, status: Status) -> Self {
        let detail = match (opcode, status) {
            (OpCode::SETATTR, _) => FailureDetail::AttrsSet(Bitmap::EMPTY),
            (OpCode::LOCK | OpCode::LOCKT, Status::DENIED) => {
                FailureDetail::Denied(LockDenied::UNKNOWN)
            }
            (OpCode::SETCLIENTID, Status::CLID_INUSE) => {
                FailureDetail::ClientUsing(NetAddr::default())
            }
            (OpCode::COPY, Status::OFFLOAD_NO_REQS) => {
                FailureDetail::CopyRequirements(CopyRequirements::default())
            }
            (OpCode::GETDEVICEINFO, Status::TOOSMALL) => FailureDetail::MinCount(0),
            (OpCode::LAYOUTGET, Status::LAYOUTTRYLATER) => FailureDetail::WillSignalLayout(false),
            _ => FailureDetail::None,
        };
        Self {
            opcode,
            status,
            detail,
        }
    }

    pub(super) fn decode_detail(
        opcode: OpCode,
        status: Status,
        reader: &mut Reader,
    ) -> Result<Self, DecodeError> {
        let mut failure = Self::new(opcode, status);
        match &mut failure.detail {
            FailureDetail::None => {}
            FailureDetail::Denied(denied) => *denied = reader.get()?,
            FailureDetail::AttrsSet(bitmap) => *bitmap = reader.get()?,
            FailureDetail::ClientUsing(address) => *address = reader.get()?,
            FailureDetail::CopyRequirements(requirements) => *requirements = reader.get()?,
            FailureDetail::MinCount(count) => *count = reader.get()?,
            FailureDetail::WillSignalLayout(will_signal) => *will_signal = reader.get()?,
        }
        Ok(failure)
    }
}

impl Encode for OpFailure {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.opcode);
        writer.put(&self.status);
        writer.put(&self.detail);
    }
}

impl Encode for FailureDetail {
    fn encode(&self, writer: &mut Writer) {
        match self {
            Self::None => {}
            Self::Denied(denied) => writer.put(denied),
            Self::AttrsSet(bitmap) => writer.put(bitmap),
            Self::ClientUsing(address) => writer.put(address),
            Self::CopyRequirements(requirements) => writer.put(requirements),
            Self::MinCount(count) => writer.put(count),
            Self::WillSignalLayout(will_signal) => writer.put(will_signal),
        }
    }
}
