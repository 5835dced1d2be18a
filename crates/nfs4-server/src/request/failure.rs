//! Why an operation failed, as a status.

use nfs4_export::Error;
use nfs4_export::acl::AclError;
use nfs4_export::policy::Refusal;
use nfs4_wire::{Bitmap, FailureDetail, OpCode, OpFailure, Status};

use crate::runtime::limited;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Fails with `status` unless `condition` holds.
pub(crate) fn require(condition: bool, status: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(status) }
}

pub(crate) struct Failure {
    pub(crate) status: Status,
    detail: Option<Box<FailureDetail>>,
    /// Whether the client has reached a limit on its state.
    is_limit: bool,
    cause: Option<Box<Cause>>,
}

/// What a status does not tell.
pub(crate) enum Cause {
    Acl(AclError),
    NotAdmitted(Refusal),
    /// A user or group, escaped, that is unknown in this domain.
    UnknownOwner {
        name: String,
        domain: String,
    },
    FileSystemHangs,
}

impl Cause {
    fn log(&self, request: impl Fn() -> String) {
        match self {
            Self::Acl(reason) => limited!(warn, "refused an ACL from {}: {reason}", request()),
            // A wrong flavour is no cause for a warning: clients try flavours until one works.
            Self::NotAdmitted(refusal @ Refusal::Flavor(_)) => {
                limited!(info, "refused {}: {refusal}", request());
            }
            Self::NotAdmitted(refusal @ Refusal::Undecided) => {
                limited!(info, "delayed {}: {refusal}", request());
            }
            Self::NotAdmitted(refusal) => limited!(warn, "refused {}: {refusal}", request()),
            Self::UnknownOwner { name, domain } => limited!(
                warn,
                "refused the user or group `{name}` from {}: it is neither a number nor a known name@{domain}",
                request()
            ),
            Self::FileSystemHangs => limited!(
                warn,
                "delayed a request from {}: its file system does not answer",
                request()
            ),
        }
    }
}

impl Failure {
    pub(crate) fn with_detail(mut self, detail: FailureDetail) -> Self {
        self.detail = Some(Box::new(detail));
        self
    }

    pub(crate) fn because(mut self, cause: Cause) -> Self {
        self.cause = Some(Box::new(cause));
        self
    }

    /// What a SETATTR had set before it failed.
    pub(crate) fn attributes_set(&self) -> Bitmap {
        match self.detail.as_deref() {
            Some(FailureDetail::AttrsSet(set)) => *set,
            _ => Bitmap::EMPTY,
        }
    }

    /// Logs what an administrator can remedy. `request` names the client, the user and the file.
    pub(crate) fn log(&self, opcode: OpCode, request: impl Fn() -> String) {
        if let Some(limits) = self.limits(opcode) {
            return limited!(
                warn,
                "refused {opcode} from {}: see the limit {limits}",
                request()
            );
        }
        match (self.cause.as_deref(), self.status) {
            (Some(cause), _) => cause.log(request),
            (None, Status::NOSPC) => {
                limited!(
                    warn,
                    "refused {opcode} from {}: no space left, the disk is full",
                    request()
                );
            }
            (None, Status::DQUOT) => {
                limited!(
                    warn,
                    "refused {opcode} from {}: disk quota exceeded",
                    request()
                );
            }
            (None, _) => {}
        }
    }

    /// The names of the limits that may have caused this failure.
    fn limits(&self, opcode: OpCode) -> Option<&'static str> {
        match self.status {
            Status::TOO_MANY_OPS => return Some("`operations`"),
            Status::REP_TOO_BIG_TO_CACHE => return Some("`cached-reply-bytes`"),
            Status::RESOURCE if !self.is_limit => return Some("`operations` or `payload-kib`"),
            _ => {}
        }
        self.is_limit.then_some(match opcode {
            OpCode::OPEN => "`opens` or `owners`",
            OpCode::LOCK | OpCode::LOCKU => "`locks` or `owners`",
            _ => "`clients` or `sessions`",
        })
    }

    /// The status to send, in the terms of the minor version.
    pub(crate) fn status_in(&self, opcode: OpCode, minor: u32) -> Status {
        match (self.status, opcode) {
            // Neither RFC lists PERM for these. The kernel gives it for a sticky directory, a
            // protected link or an immutable file.
            (
                Status::PERM,
                OpCode::REMOVE
                | OpCode::RENAME
                | OpCode::LINK
                | OpCode::WRITE
                | OpCode::ALLOCATE
                | OpCode::DEALLOCATE
                | OpCode::COPY
                | OpCode::CLONE,
            ) => Status::ACCESS,
            // RFC 8881 section 18.36.4.
            (_, OpCode::CREATE_SESSION) if self.is_limit => Status::NOSPC,
            (_, _) if self.is_limit && minor > 0 => Status::DELAY,
            // RFC 7530 section 16.16.6. RFC 8881 asks for WRONG_TYPE, which Linux turns into EIO
            // instead of opening the FIFO or device by itself.
            (Status::WRONG_TYPE, OpCode::OPEN) => Status::SYMLINK,
            (status, _) if minor > 0 => status,
            (Status::WRONG_TYPE, _) => Status::INVAL,
            (Status::SYMLINK, OpCode::OPEN | OpCode::LOOKUP | OpCode::LOOKUPP) => Status::SYMLINK,
            (Status::SYMLINK, _) => Status::INVAL,
            (status, _) => status,
        }
    }

    pub(crate) fn into_result(self, opcode: OpCode, minor: u32) -> OpFailure {
        let mut result = OpFailure::new(opcode, self.status_in(opcode, minor));
        if let Some(detail) = self.detail {
            result.detail = *detail;
        }
        result
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self {
            status,
            detail: None,
            is_limit: false,
            cause: None,
        }
    }
}

impl From<nfs4_state::Error> for Failure {
    fn from(error: nfs4_state::Error) -> Self {
        Self {
            is_limit: error == nfs4_state::Error::Resource,
            ..Status(error.code()).into()
        }
    }
}

impl From<AclError> for Failure {
    fn from(reason: AclError) -> Self {
        let status = match reason {
            AclError::TooLong => Status::FBIG,
            // RFC 8881 sections 6.2.1.1 and 6.2.1.4.1.
            _ => Status::ATTRNOTSUPP,
        };
        Self::from(status).because(Cause::Acl(reason))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::from(match error {
            Error::Perm => Status::PERM,
            Error::NoEnt => Status::NOENT,
            Error::Io => Status::IO,
            Error::NxIo => Status::NXIO,
            Error::Access => Status::ACCESS,
            Error::Exist => Status::EXIST,
            Error::XDev => Status::XDEV,
            Error::NotDir => Status::NOTDIR,
            Error::IsDir => Status::ISDIR,
            Error::Symlink => Status::SYMLINK,
            Error::WrongType => Status::WRONG_TYPE,
            Error::Inval => Status::INVAL,
            Error::FBig => Status::FBIG,
            Error::NoSpc => Status::NOSPC,
            Error::ReadOnly => Status::ROFS,
            Error::MLink => Status::MLINK,
            Error::NameTooLong => Status::NAMETOOLONG,
            Error::NotEmpty => Status::NOTEMPTY,
            Error::DQuot => Status::DQUOT,
            Error::Stale => Status::STALE,
            Error::BadHandle => Status::BADHANDLE,
            Error::WrongSec => Status::WRONGSEC,
            Error::BadName => Status::BADNAME,
            Error::BadCookie => Status::BAD_COOKIE,
            Error::Acl(reason) => return reason.into(),
            Error::NoXattr => Status::NOXATTR,
            Error::XattrTooBig => Status::XATTR2BIG,
            Error::NotSupp => Status::NOTSUPP,
            Error::Unavailable | Error::Delay | Error::WouldBlock | Error::Searching => {
                Status::DELAY
            }
        })
    }
}
