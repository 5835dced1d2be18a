//! The arguments and results of every operation.
//!
//! A field that the RFC answers with INVAL or the like when it is out of range is a plain number
//! or a newtype, so that it survives decoding. A result struct is the body that follows status OK.

mod client_id;
mod copy;
mod dir_delegation;
mod directory;
mod failure;
mod io;
mod lock;
mod metadata;
mod open;
mod session;
mod xattr;

pub use client_id::*;
pub use copy::*;
pub use dir_delegation::*;
pub use directory::*;
pub use failure::*;
pub use io::*;
pub use lock::*;
pub use metadata::*;
pub use open::*;
pub use session::*;
pub use xattr::*;

use crate::{DecodeError, OpCode, Reader};

xdr_operations! {
    /// An operation with its arguments.
    pub enum Op;
    /// The result of an operation.
    pub enum OpResult;
    code OpCode;
    failure OpFailure;

    ACCESS => Access(AccessArgs) -> AccessResult,
    CLOSE => Close(CloseArgs) -> CloseResult,
    COMMIT => Commit(CommitArgs) -> CommitResult,
    CREATE => Create(CreateArgs) -> CreateResult,
    DELEGPURGE => DelegPurge(DelegPurgeArgs),
    DELEGRETURN => DelegReturn(DelegReturnArgs),
    GETATTR => GetAttr(GetAttrArgs) -> GetAttrResult,
    GETFH => GetFh -> GetFhResult,
    LINK => Link(LinkArgs) -> LinkResult,
    LOCK => Lock(LockArgs) -> LockResult,
    LOCKT => LockT(LockTArgs),
    LOCKU => LockU(LockUArgs) -> LockUResult,
    LOOKUP => Lookup(LookupArgs),
    LOOKUPP => LookupP,
    NVERIFY => NVerify(NVerifyArgs),
    OPEN => Open(OpenArgs) -> OpenResult,
    OPENATTR => OpenAttr(OpenAttrArgs),
    OPEN_CONFIRM => OpenConfirm(OpenConfirmArgs) -> OpenConfirmResult,
    OPEN_DOWNGRADE => OpenDowngrade(OpenDowngradeArgs) -> OpenDowngradeResult,
    PUTFH => PutFh(PutFhArgs),
    PUTPUBFH => PutPubFh,
    PUTROOTFH => PutRootFh,
    READ => Read(ReadArgs) -> ReadResult,
    READDIR => ReadDir(ReadDirArgs) -> ReadDirResult,
    READLINK => ReadLink -> ReadLinkResult,
    REMOVE => Remove(RemoveArgs) -> RemoveResult,
    RENAME => Rename(RenameArgs) -> RenameResult,
    RENEW => Renew(RenewArgs),
    RESTOREFH => RestoreFh,
    SAVEFH => SaveFh,
    SECINFO => SecInfo(SecInfoArgs) -> SecInfoResult,
    SETATTR => SetAttr(SetAttrArgs) -> SetAttrResult,
    SETCLIENTID => SetClientId(SetClientIdArgs) -> SetClientIdResult,
    SETCLIENTID_CONFIRM => SetClientIdConfirm(SetClientIdConfirmArgs),
    VERIFY => Verify(VerifyArgs),
    WRITE => Write(WriteArgs) -> WriteResult,
    RELEASE_LOCKOWNER => ReleaseLockOwner(ReleaseLockOwnerArgs),

    BACKCHANNEL_CTL => BackchannelCtl(BackchannelCtlArgs),
    BIND_CONN_TO_SESSION => BindConnToSession(BindConnToSessionArgs) -> BindConnToSessionResult,
    EXCHANGE_ID => ExchangeId(ExchangeIdArgs) -> ExchangeIdResult,
    CREATE_SESSION => CreateSession(CreateSessionArgs) -> CreateSessionResult,
    DESTROY_SESSION => DestroySession(DestroySessionArgs),
    FREE_STATEID => FreeStateId(FreeStateIdArgs),
    GET_DIR_DELEGATION => GetDirDelegation(GetDirDelegationArgs) -> GetDirDelegationResult,
    SECINFO_NO_NAME => SecInfoNoName(SecInfoNoNameArgs) -> SecInfoNoNameResult,
    SEQUENCE => Sequence(SequenceArgs) -> SequenceResult,
    TEST_STATEID => TestStateId(TestStateIdArgs) -> TestStateIdResult,
    DESTROY_CLIENTID => DestroyClientId(DestroyClientIdArgs),
    RECLAIM_COMPLETE => ReclaimComplete(ReclaimCompleteArgs),

    ALLOCATE => Allocate(AllocateArgs),
    COPY => Copy(CopyArgs) -> CopyResult,
    DEALLOCATE => Deallocate(DeallocateArgs),
    IO_ADVISE => IoAdvise(IoAdviseArgs) -> IoAdviseResult,
    OFFLOAD_CANCEL => OffloadCancel(OffloadCancelArgs),
    OFFLOAD_STATUS => OffloadStatus(OffloadStatusArgs) -> OffloadStatusResult,
    READ_PLUS => ReadPlus(ReadPlusArgs) -> ReadPlusResult,
    SEEK => Seek(SeekArgs) -> SeekResult,
    CLONE => Clone(CloneArgs),
    GETXATTR => GetXattr(GetXattrArgs) -> GetXattrResult,
    SETXATTR => SetXattr(SetXattrArgs) -> SetXattrResult,
    LISTXATTRS => ListXattrs(ListXattrsArgs) -> ListXattrsResult,
    REMOVEXATTR => RemoveXattr(RemoveXattrArgs) -> RemoveXattrResult,
}

/// The body of one kind of successful result.
pub trait ResultBody<R = OpResult> {
    /// The body inside `result`, if it is of this kind.
    fn of(result: &R) -> Option<&Self>;
}

/// An operation that cannot be decoded. The server answers BADXDR.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode {opcode}: {cause}")]
pub struct BadOp {
    /// ILLEGAL if the record ends before the opcode.
    pub opcode: OpCode,
    pub cause: DecodeError,
}

impl Op {
    /// Decodes the next operation of a COMPOUND. One that `minor` does not define is
    /// [`Op::Illegal`], whatever its arguments.
    pub fn decode_in(minor: u32, reader: &mut Reader) -> Result<Self, BadOp> {
        let opcode: OpCode = reader.get().map_err(|cause| BadOp {
            opcode: OpCode::ILLEGAL,
            cause,
        })?;
        if !opcode.is_defined_in(minor) {
            return Ok(Self::Illegal);
        }
        Self::decode_args(opcode, reader).map_err(|cause| BadOp { opcode, cause })
    }
}
