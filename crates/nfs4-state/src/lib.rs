#![doc = include_str!("lib.md")]
#![warn(missing_docs)]

// Locks and atomics, and the lock order.
mod sync;

// Plain values: IDs, stateids, shares, ranges, errors, settings, and the `Host` trait.
mod types;

// The limits on one client's state, and memory pressure.
mod limits;

// The work that the manager asks of the server.
mod effect;

// One file's byte-range locks, and their waiters.
mod lock;

// The state of each file: shares, locks and delegations.
mod file;

// One client's stateids and 4.0 owners.
mod stateid;

// The grace period, and who may reclaim in it.
mod recovery;

// Clients: leases, stable records, and the table by ID and by name.
mod client;

// Sessions and their slots.
mod session;

// The guard of a 4.0 operation that has a seqid.
pub mod seqid;

// Who is asking, in any minor version.
mod requester;

// Offering, counting and revoking delegations.
pub mod delegation;

// `StateManager`, and the steps that span parts: conflicts, expiry, grace and the tick.
mod manager;

// Mirroring byte-range locks to local programs.
pub mod mirror;

// Listings, eviction and revocation.
pub mod admin;

// One file for each operation.
mod ops;

pub use effect::{Effect, Notice};
pub use file::FileRef;
pub use manager::StateManager;
pub use ops::{
    CreateSession, Exchanged, IoPermit, LockRequest, Locked, Locker, Opened, PendingOpen,
    Reservation,
};
pub use requester::Requester;
pub use session::{Sequenced, Slot};
pub use types::{
    ChannelAttrs, ChannelHealth, Claim, ClientId, ClientOwner, ClientRecord, Config, Conflict,
    ConnectionId, Credentials, Error, FileKey, Holdings, Host, LockKind, LockOwner, Modes,
    OpenedBy, PlannedStop, PreviousRun, Principal, Range, Receipt, RecordChange, Result, Sequence,
    SequenceResult, SessionCreated, SessionId, Share, StateId, StateLimits, Time, Verifier,
};
