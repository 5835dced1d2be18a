//! The statuses with which the state manager refuses a request.

/// Why an operation failed. Each variant is the `nfsstat4` of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
// A whole word, or a `Result` is copied in pieces that straddle the stores that made it.
#[repr(u64)]
pub enum Error {
    /// The principal may not change this client record.
    #[error("the principal may not change this client record")]
    Perm = 1,
    /// There is no confirmed client record to update.
    #[error("there is no confirmed client record to update")]
    NoEnt = 2,
    /// An argument is not valid here.
    #[error("an argument is not valid here")]
    Inval = 22,
    /// The channel's limits are too small to be of use.
    #[error("the channel's limits are too small to be of use")]
    TooSmall = 10005,
    /// The client's record cannot be stored.
    #[error("the client's record cannot be stored")]
    ServerFault = 10006,
    /// Something must end first, such as an earlier request or a recall.
    #[error("something must end first, such as an earlier request or a recall")]
    Delay = 10008,
    /// Another owner has the lock.
    #[error("another owner has the lock")]
    Denied = 10010,
    /// The client's lease has ended.
    #[error("the client's lease has ended")]
    Expired = 10011,
    /// A share reservation denies this I/O.
    #[error("a share reservation denies this I/O")]
    Locked = 10012,
    /// Reclaiming is not over, for the server or for this client.
    #[error("reclaiming is not over, for the server or for this client")]
    Grace = 10013,
    /// The open conflicts with a share reservation.
    #[error("the open conflicts with a share reservation")]
    ShareDenied = 10015,
    /// Another principal uses this client name.
    #[error("another principal uses this client name")]
    ClientIdInUse = 10017,
    /// One of the [`Limits`](crate::Limits) has been reached. Only 4.0 has this status: in later
    /// versions answer `NFS4ERR_DELAY`, or for CREATE_SESSION `NFS4ERR_NOSPC`.
    #[error("a limit on state has been reached")]
    Resource = 10018,
    /// The client ID is not known.
    #[error("the client ID is not known")]
    StaleClientId = 10022,
    /// The stateid is from before a restart.
    #[error("the stateid is from before a restart")]
    StaleStateId = 10023,
    /// The stateid has been superseded.
    #[error("the stateid has been superseded")]
    OldStateId = 10024,
    /// The stateid is not valid for this use.
    #[error("the stateid is not valid for this use")]
    BadStateId = 10025,
    /// The owner's seqid is out of order.
    #[error("the owner's seqid is out of order")]
    BadSeqId = 10026,
    /// The verifier differs from the client record's.
    #[error("the verifier differs from the client record's")]
    NotSame = 10027,
    /// There is no grace period to reclaim in.
    #[error("there is no grace period to reclaim in")]
    NoGrace = 10033,
    /// The client is not on record.
    #[error("the client is not on record")]
    ReclaimBad = 10034,
    /// The reclaim conflicts with state that someone else holds.
    #[error("the reclaim conflicts with state that someone else holds")]
    ReclaimConflict = 10035,
    /// The stateid is still in use.
    #[error("the stateid is still in use")]
    LocksHeld = 10037,
    /// The file is not open for this access.
    #[error("the file is not open for this access")]
    OpenMode = 10038,
    /// The state has been revoked, because its user has lost the right to it.
    #[error("the state has been revoked")]
    AdminRevoked = 10047,
    /// The client's delegations cannot be recalled.
    #[error("the client's delegations cannot be recalled")]
    CbPathDown = 10048,
    /// The session is not known.
    #[error("the session is not known")]
    BadSession = 10052,
    /// The slot is beyond the session's table.
    #[error("the slot is beyond the session's table")]
    BadSlot = 10053,
    /// The client has already finished reclaiming.
    #[error("the client has already finished reclaiming")]
    CompleteAlready = 10054,
    /// The connection is not bound to the session.
    #[error("the connection is not bound to the session")]
    ConnNotBoundToSession = 10055,
    /// The sequence ID is out of order.
    #[error("the sequence ID is out of order")]
    SeqMisordered = 10063,
    /// The request is larger than the session allows.
    #[error("the request is larger than the session allows")]
    ReqTooBig = 10065,
    /// The reply is larger than the session caches.
    #[error("the reply is larger than the session caches")]
    RepTooBigToCache = 10067,
    /// The request has more operations than the session allows.
    #[error("the request has more operations than the session allows")]
    TooManyOps = 10070,
    /// The client still has sessions or state.
    #[error("the client still has sessions or state")]
    ClientIdBusy = 10074,
    /// The retry differs from the original request.
    #[error("the retry differs from the original request")]
    SeqFalseRetry = 10076,
    /// Only the client's machine credential may do this.
    #[error("only the client's machine credential may do this")]
    WrongCred = 10082,
    /// The delegation has been revoked.
    #[error("the delegation has been revoked")]
    DelegRevoked = 10087,
}

impl Error {
    /// The `nfsstat4` to send.
    pub const fn code(self) -> u32 {
        self as u32
    }
}

/// The result of a state operation.
pub type Result<T> = std::result::Result<T, Error>;
