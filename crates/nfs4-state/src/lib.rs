//! An NFSv4 state manager with no global lock.
//!
//! [`StateManager`] keeps the clients, sessions, open owners, stateids, share reservations and
//! leases of an NFSv4.0, 4.1 or 4.2 server. It does no I/O, reads no clock and needs no particular
//! async runtime. The server decodes a request, asks the manager, does the file system work, and
//! calls [`StateManager::tick`] about once a second.
//!
//! # The life of a request
//!
//! A request that changes state first takes its place in its client's order: a [`Slot`] from
//! [`StateManager::sequence`] in 4.1 and 4.2, or an owner's [`Turn`] from
//! [`StateManager::begin_open`] or [`StateManager::begin_stateid`] in 4.0. From there on, all
//! minor versions share one implementation.
//!
//! Every guard is owned and `Send`, and keeps its client from expiring. Dropping a guard or a
//! future at any point leaves the state usable.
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
//! }
//!
//! async fn open(state: &StateManager<Server>, slot: &Slot<Server>, file: FileKey) -> Result<StateId> {
//!     state.admit_open(slot, Claim::New)?;
//!     let owner = OpenOwner::Session(slot, b"owner");
//!     let share = Share::new(Modes::READ, Modes::NONE);
//!     let reservation = state.reserve(owner, file, share, || ()).await?;
//!     // File system work goes here. Returning early rolls the reservation back.
//!     Ok(reservation.commit().stateid)
//! }
//! ```

#![warn(missing_docs)]

mod caller;
mod channel;
mod client;
mod close;
mod config;
mod create_session;
mod error;
mod exchange_id;
mod file;
mod ids;
mod io;
mod issuer;
mod lease;
mod manager;
mod open;
mod open_state;
mod owner;
mod reclaim;
mod registry;
mod sequence;
mod session;
mod setclientid;
mod share;
mod stateid;
mod sync;
mod tables;
mod time;

pub use caller::{Caller, OpenOwner};
pub use channel::ChannelAttrs;
pub use config::Config;
pub use create_session::{CreateSession, SessionCreated};
pub use error::{Error, Result};
pub use exchange_id::Exchanged;
pub use file::FileRef;
pub use ids::{ClientId, ClientOwner, ConnectionId, FileKey, Principal, SessionId, Verifier};
pub use io::{Io, IoPermit};
pub use lease::Effects;
pub use manager::{Counts, Host, StateManager};
pub use open::{Opened, Reservation};
pub use owner::{Begun, Turn, advances_seqid};
pub use reclaim::Claim;
pub use sequence::{Sequence, SequenceResult, Sequenced, Slot};
pub use setclientid::SetClientId;
pub use share::{Modes, Share};
pub use stateid::StateId;
pub use time::Time;
