//! One client's stateids and 4.0 owners, and the opens and locks that they stand for.
//!
//! Each shard of the [`StateidTable`], each [`Open`] and each [`Owner`] has a mutex of its own. Start
//! in `table/`. The bytes of a stateid are laid out in `types/stateid.rs`.

mod admin_revoked;
mod lock;
mod open;
mod owner;
mod owner_table;
mod release;
mod serial_index;
mod serial_map;
mod shards;
mod table;

pub(crate) use admin_revoked::{AdminRevoked, LockOrigin};
pub(crate) use lock::LockStateid;
pub(crate) use open::{Open, OpenPhase};
pub(crate) use owner::{LastRequest, Owner, OwnerKind, OwnerRequest, SeqidCheck};
pub(crate) use shards::SHARDS;
pub(crate) use table::{FoundOpen, OpenEnd, ShardCursor, State, StateidTable};
pub(crate) use table::{shard_of_owner, shard_of_serial};
