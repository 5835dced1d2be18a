//! Surviving a restart of the server (RFC 8881 sections 8.4.2 and 8.4.3).
//!
//! A client is on record for as long as it may reclaim. The record is durable before the client's
//! first state is granted, and durably gone before any of its state is taken from it.
//!
//! With `early_grace` the record also lists kinds of state, each durable before its first grant.

#[path = "created_files.rs"]
mod created;
#[path = "../client/recorded_kinds.rs"]
mod declared;
mod early;
mod grace;
#[path = "../types/holdings.rs"]
mod holdings;
#[path = "../manager/grace.rs"]
mod reclaim;
#[path = "../types/record.rs"]
mod records;
#[path = "../client/stable_record.rs"]
mod standing;

pub(crate) use grace::Grace;
pub(crate) use holdings::Access;
pub use holdings::Holdings;
pub use reclaim::{Admission, Claim};
pub use records::{ClientRecord, PreviousRun, Receipt, RecordChange};
pub(crate) use standing::StableRecord;
