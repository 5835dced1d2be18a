//! An NFSv4 state manager with no global lock.
//!
//! [`StateManager`] keeps the clients, sessions, owners, stateids, share reservations, byte-range
//! locks, delegations, leases and grace period of an NFSv4.0, 4.1 or 4.2 server. It does no I/O,
//! reads no clock and needs no particular async runtime. The server has three duties:
//!
//! - For each request: decode it, ask the manager, and do the file system work.
//! - Call [`StateManager::tick`] about once a second.
//! - Carry out each [`Effect`] from [`StateManager::next_effect`]: store this, recall that.
//!
//! # The life of a request
//!
//! A request that changes state first takes its place in its client's order: a [`Slot`] from
//! [`StateManager::sequence`] in 4.1 and 4.2, or an owner's [`Turn`] from
//! [`StateManager::begin_open`] or [`StateManager::begin_stateid`] in 4.0. From there on, all
//! minor versions share one implementation.
//!
//! Every guard is `Send`, and keeps its client from expiring. Dropping a guard or a future at any
//! point leaves the state usable.
//!
//! ```
//! use nfs4_state::*;
//!
//! struct Server;
//!
//! impl Host for Server {
//!     type File = ();
//!     type Reply = Vec<u8>;
//!     type Channel = ();
//!     type Handle = ();
//!     type Delegation = ();
//! }
//!
//! async fn open(state: &StateManager<Server>, slot: &Slot<Server>, file: FileKey) -> Result<StateId> {
//!     let owner = OpenOwner::Session(slot, b"owner");
//!     let admission = state.admit_open(owner, Claim::New).await?;
//!     let share = Share::new(Modes::READ, Modes::NONE);
//!     let reservation = state.reserve(&admission, file, share).await?;
//!     // File system work goes here. Returning early rolls the reservation back.
//!     Ok(reservation.commit().stateid)
//! }
//! ```

#![warn(missing_docs)]

#[path = "stateid/admin_revoked.rs"]
mod admin_revoked;
#[path = "session/table.rs"]
mod callbacks;
#[path = "requester.rs"]
mod caller;
#[path = "types/session.rs"]
mod channel;
mod client;
#[path = "ops/close.rs"]
mod close;
#[path = "types/config.rs"]
mod config;
#[path = "manager/expiry.rs"]
mod courtesy;
#[path = "ops/create_session.rs"]
mod create_session;
#[path = "delegation/mod.rs"]
mod delegations;
#[path = "effect.rs"]
mod effects;
#[path = "types/error.rs"]
mod error;
#[path = "ops/exchange_id.rs"]
mod exchange_id;
#[path = "client/address_shares.rs"]
mod fair_shares;
mod file;
#[path = "types/host.rs"]
mod host;
#[path = "types/ids.rs"]
mod ids;
#[path = "ops/read_write.rs"]
mod io;
#[path = "client/issuer.rs"]
mod issuer;
#[path = "manager/tick.rs"]
mod lease;
mod limits;
#[path = "admin/listing.rs"]
mod listing;
#[path = "lock/mod.rs"]
mod locks;
mod manager;
#[path = "ops/open.rs"]
mod open;
#[path = "stateid/open_key.rs"]
mod open_key;
#[path = "stateid/open.rs"]
mod open_state;
#[path = "admin/revocation.rs"]
mod opened_by;
#[path = "stateid/owner.rs"]
mod owner;
#[path = "manager/pressure.rs"]
mod pressure;
#[path = "client/protection.rs"]
mod protection;
mod recovery;
#[path = "client/table.rs"]
mod registry;
#[path = "ops/sequence.rs"]
mod sequence;
#[path = "stateid/serial_index.rs"]
mod serial_index;
#[path = "stateid/serial_map.rs"]
mod serial_map;
mod session;
#[path = "ops/setclientid.rs"]
mod setclientid;
#[path = "types/share.rs"]
mod share;
#[path = "types/stateid.rs"]
mod stateid;
mod sync;
#[path = "stateid/table.rs"]
mod tables;
#[path = "manager/teardown.rs"]
mod teardown;
#[path = "types/time.rs"]
mod time;

pub use caller::{Caller, OpenOwner};
pub use channel::ChannelAttrs;
pub use config::Config;
pub use create_session::{CreateSession, SessionCreated};
pub use delegations::{Change, Changing, DelegationRef, Offer, Recall, ReferringCall, Withheld};
pub use effects::Effect;
pub use error::{Error, Result};
pub use exchange_id::Exchanged;
pub use fair_shares::Shortage;
pub use file::FileRef;
pub use host::{ChannelHealth, Host};
pub use ids::{ClientId, ClientOwner, ConnectionId, FileKey, Principal, SessionId, Verifier};
pub use io::{Io, IoPermit};
pub use limits::Limits;
pub use listing::{ClientInfo, Counts, DelegationInfo, LockInfo, OpenInfo};
pub use locks::{
    Conflict, Denied, LockKind, LockOwner, LockRequest, Locked, Locker, MirrorGuard, Range,
};
pub use manager::StateManager;
pub use open::{Opened, Reservation};
pub use opened_by::OpenedBy;
pub use owner::{Begun, Seqid, Turn, advances_seqid};
pub use recovery::{Admission, Claim, ClientRecord, Holdings, PreviousRun, Receipt, RecordChange};
pub use sequence::{Sequence, SequenceResult, Sequenced, Slot};
pub use setclientid::SetClientId;
pub use share::{Modes, Share};
pub use stateid::StateId;
pub use time::Time;
