//! Plain values, in the RFC's words, and the settings and hooks that the server provides. Nothing
//! here holds a lock.

mod config;
mod counts;
mod error;
mod holdings;
mod host;
mod ids;
mod range;
mod record;
mod session;
mod share;
mod stateid;
mod time;
mod users;

pub use config::{Config, StateLimits};
pub use counts::Counts;
pub use error::{Error, Result};
pub(crate) use holdings::Access;
pub use holdings::Holdings;
pub use host::{ChannelHealth, Host};
pub(crate) use ids::ClientName;
pub use ids::{
    ClientId, ClientOwner, ConnectionId, Credentials, FileKey, Principal, SessionId, Verifier,
};
pub use range::{Conflict, LockKind, LockOwner, Range};
pub use record::{ClientRecord, PreviousRun, Receipt, RecordChange};
pub use session::{ChannelAttrs, Sequence, SequenceResult, SessionCreated};
pub(crate) use share::ShareHistory;
pub use share::{Claim, Modes, Share};
pub(crate) use stateid::{OwnerName, Serial, next_seqid};
pub use stateid::{Seqid, StateId};
pub use time::Time;
pub use users::OpenedBy;
pub(crate) use users::Users;
