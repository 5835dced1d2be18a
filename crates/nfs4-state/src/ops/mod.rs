//! The operations, one file each, named as in the RFC. Each is a method of [`StateManager`] that
//! calls the parts in turn. `open.rs` shows most of them at work.
//!
//! Each file takes the imports below with `use super::*`.

mod bind_conn_to_session;
mod close;
mod create_session;
mod delegreturn;
mod destroy_clientid;
mod destroy_session;
mod exchange_id;
mod file_change;
mod free_stateid;
mod get_dir_delegation;
mod lock;
mod lockt;
mod locku;
mod open;
mod open_confirm;
mod open_downgrade;
mod read_write;
mod reclaim_complete;
mod release_lockowner;
mod renew;
mod seqid;
mod sequence;
mod setclientid;
mod setclientid_confirm;
mod test_stateid;

use crate::client::{Client, Scope};
use crate::manager::StateManager;
use crate::requester::Requester;
use crate::session::Slot;
use crate::stateid::{OpenEnd, OpenPhase, State};
use crate::sync::{Arc, AsyncGuard};
use crate::types::*;

pub use create_session::CreateSession;
pub use exchange_id::Exchanged;
pub use lock::{LockRequest, Locked, Locker};
pub use open::{Opened, PendingOpen, Reservation};
pub use read_write::IoPermit;
