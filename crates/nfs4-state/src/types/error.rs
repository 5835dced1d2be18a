//! The statuses with which the state manager refuses a request.

/// Makes each message serve as documentation too.
macro_rules! errors {
    ($($(#[$more:meta])* $name:ident = $code:expr => $message:literal,)*) => {
        /// Why an operation failed. Each variant but [`WouldBlock`](Self::WouldBlock) is the
        /// `nfsstat4` of the same name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
        #[non_exhaustive]
        // A whole word, or a `Result` is copied in pieces that straddle the stores that made it.
        #[repr(u64)]
        pub enum Error {
            $(#[doc = $message] $(#[$more])* #[error($message)] $name = $code,)*
        }
    };
}

errors! {
    Perm = 1 => "the principal may not change this client record",
    NoEnt = 2 => "there is no confirmed client record to update",
    Inval = 22 => "an argument is not valid here",
    TooSmall = 10005 => "the channel's limits are too small to be of use",
    ServerFault = 10006 => "the client's record cannot be stored",
    Delay = 10008 => "something must end first, such as an earlier request or a recall",
    Denied = 10010 => "another owner has the lock",
    Expired = 10011 => "the client's lease has ended",
    Locked = 10012 => "a share reservation denies this I/O",
    Grace = 10013 => "reclaiming is not over, for the server or for this client",
    ShareDenied = 10015 => "the open conflicts with a share reservation",
    ClientIdInUse = 10017 => "another principal uses this client name",
    /// (see [`StateLimits`](crate::StateLimits)). Only 4.0 has this status: in later versions
    /// answer `NFS4ERR_DELAY`, or for CREATE_SESSION `NFS4ERR_NOSPC`.
    Resource = 10018 => "a limit on state has been reached",
    StaleClientId = 10022 => "the client ID is not known",
    StaleStateId = 10023 => "the stateid is from before a restart",
    OldStateId = 10024 => "the stateid has been superseded",
    BadStateId = 10025 => "the stateid is not valid for this use",
    BadSeqId = 10026 => "the owner's seqid is out of order",
    NotSame = 10027 => "the verifier differs from the client record's",
    NoGrace = 10033 => "there is no grace period to reclaim in",
    ReclaimBad = 10034 => "the client is not on record",
    ReclaimConflict = 10035 => "the reclaim conflicts with state that someone else holds",
    LocksHeld = 10037 => "the stateid is still in use",
    OpenMode = 10038 => "the file is not open for this access",
    /// because its user has lost the right to it
    AdminRevoked = 10047 => "the state has been revoked",
    CbPathDown = 10048 => "the client's delegations cannot be recalled",
    BadSession = 10052 => "the session is not known",
    BadSlot = 10053 => "the slot is beyond the session's table",
    CompleteAlready = 10054 => "the client has already finished reclaiming",
    ConnNotBoundToSession = 10055 => "the connection is not bound to the session",
    SeqMisordered = 10063 => "the sequence ID is out of order",
    ReqTooBig = 10065 => "the request is larger than the session allows",
    RepTooBigToCache = 10067 => "the reply is larger than the session caches",
    TooManyOps = 10070 => "the request has more operations than the session allows",
    ClientIdBusy = 10074 => "the client still has sessions or state",
    SeqFalseRetry = 10076 => "the retry differs from the original request",
    WrongCred = 10082 => "only the client's machine credential may do this",
    DelegRevoked = 10087 => "the delegation has been revoked",
    /// and its requester is [nonblocking](crate::Requester::nonblocking). Nothing has changed: call
    /// again on a thread that may block. Its [`code`](Self::code) is that of `Delay`.
    WouldBlock = 1 << 32 | 10008 => "the call would take long",
}

impl Error {
    /// The `nfsstat4` to send.
    pub const fn code(self) -> u32 {
        self as u32
    }
}

/// The result of a state operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;
