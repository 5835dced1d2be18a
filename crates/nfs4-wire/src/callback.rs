//! The callback program, in which the server calls the client.

use bytes::Bytes;

use crate::compound::decode_ops;
use crate::{
    Bitmap, Decode, DecodeError, Encode, Fattr, FileHandle, Reader, SessionId, StateId, StateOwner,
    Status, WriteResponse, Writer,
};

/// The version of the callback program, whose number the client chooses.
pub const CALLBACK_VERSION: u32 = 1;
/// The bit for read delegations in [`CbRecallAnyArgs::types`].
pub const RECALL_READ_DELEGATIONS: u32 = 0;
/// The bit for write delegations in [`CbRecallAnyArgs::types`].
pub const RECALL_WRITE_DELEGATIONS: u32 = 1;
/// The bit for directory delegations in [`CbRecallAnyArgs::types`].
pub const RECALL_DIRECTORY_DELEGATIONS: u32 = 2;

xdr_codes! {
    /// The number of an operation in a CB_COMPOUND.
    pub struct CbOpCode {
        GETATTR = 3,
        RECALL = 4,
        LAYOUTRECALL = 5,
        NOTIFY = 6,
        PUSH_DELEG = 7,
        RECALL_ANY = 8,
        RECALLABLE_OBJ_AVAIL = 9,
        RECALL_SLOT = 10,
        SEQUENCE = 11,
        WANTS_CANCELLED = 12,
        NOTIFY_LOCK = 13,
        NOTIFY_DEVICEID = 14,
        OFFLOAD = 15,
        ILLEGAL = 10044,
    }
}

xdr_operations! {
    /// A callback operation with its arguments.
    pub enum CbOp;
    /// The result of a callback operation.
    pub enum CbOpResult;
    code CbOpCode;
    failure CbFailure;

    GETATTR => GetAttr(CbGetAttrArgs) -> CbGetAttrResult,
    RECALL => Recall(CbRecallArgs),
    RECALL_ANY => RecallAny(CbRecallAnyArgs),
    RECALL_SLOT => RecallSlot(CbRecallSlotArgs),
    SEQUENCE => Sequence(CbSequenceArgs) -> CbSequenceResult,
    NOTIFY_LOCK => NotifyLock(CbNotifyLockArgs),
    OFFLOAD => Offload(CbOffloadArgs),
}

xdr_struct! {
    pub struct CbCompoundResult {
        pub status: Status,
        pub tag: Bytes,
        pub results: Vec<CbOpResult>,
    }

    pub struct CbGetAttrArgs {
        pub handle: FileHandle,
        pub request: Bitmap,
    }

    pub struct CbGetAttrResult {
        pub attrs: Fattr,
    }

    pub struct CbRecallArgs {
        pub stateid: StateId,
        pub truncate: bool,
        pub handle: FileHandle,
    }

    pub struct CbRecallAnyArgs {
        pub objects_to_keep: u32,
        pub types: Bitmap,
    }

    pub struct CbRecallSlotArgs {
        pub target_highest_slot: u32,
    }

    pub struct CbSequenceArgs {
        pub session_id: SessionId,
        pub sequence_id: u32,
        pub slot: u32,
        pub highest_slot: u32,
        pub cache_this: bool,
        pub referring_calls: Vec<ReferringCalls>,
    }

    /// The requests of one session whose replies a callback may overtake.
    pub struct ReferringCalls {
        pub session_id: SessionId,
        pub calls: Vec<ReferringCall>,
    }

    #[derive(Copy)]
    pub struct ReferringCall {
        pub sequence_id: u32,
        pub slot: u32,
    }

    #[derive(Copy)]
    pub struct CbSequenceResult {
        pub session_id: SessionId,
        pub sequence_id: u32,
        pub slot: u32,
        pub highest_slot: u32,
        pub target_highest_slot: u32,
    }

    pub struct CbNotifyLockArgs {
        pub handle: FileHandle,
        pub owner: StateOwner,
    }

    pub struct CbOffloadArgs {
        pub handle: FileHandle,
        pub stateid: StateId,
        pub outcome: OffloadOutcome,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CbCompoundArgs {
    pub tag: Bytes,
    pub minor: u32,
    /// What the client gave in SETCLIENTID. Unused from 4.1.
    pub callback_ident: u32,
    pub ops: Vec<CbOp>,
}

impl Encode for CbCompoundArgs {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.tag);
        writer.put(&self.minor);
        writer.put(&self.callback_ident);
        writer.put(&self.ops);
    }
}

impl Decode for CbCompoundArgs {
    /// Stops after an operation that [ends decoding](CbOp::ends_decoding).
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let (tag, minor, callback_ident) = (reader.get()?, reader.get()?, reader.get()?);
        let count = reader.get()?;
        let ops = decode_ops(reader, count, CbOp::ends_decoding)?;
        Ok(Self {
            tag,
            minor,
            callback_ident,
            ops,
        })
    }
}

/// A failed callback operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CbFailure {
    pub opcode: CbOpCode,
    pub status: Status,
}

impl CbFailure {
    /// No callback failure has a body.
    fn decode_detail(
        opcode: CbOpCode,
        status: Status,
        _: &mut Reader,
    ) -> Result<Self, DecodeError> {
        Ok(Self { opcode, status })
    }
}

impl Encode for CbFailure {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.opcode);
        writer.put(&self.status);
    }
}

/// How an asynchronous copy ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OffloadOutcome {
    Done(WriteResponse),
    Failed { status: Status, bytes_copied: u64 },
}

impl Encode for OffloadOutcome {
    fn encode(&self, writer: &mut Writer) {
        match self {
            Self::Done(response) => {
                writer.put(&Status::OK);
                writer.put(response);
            }
            Self::Failed {
                status,
                bytes_copied,
            } => {
                writer.put(status);
                writer.put(bytes_copied);
            }
        }
    }
}

impl Decode for OffloadOutcome {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        match reader.get()? {
            Status::OK => reader.get().map(Self::Done),
            status => Ok(Self::Failed {
                status,
                bytes_copied: reader.get()?,
            }),
        }
    }
}
