//! Surviving a restart of the server (RFC 8881 sections 8.4.2 and 8.4.3).
//!
//! A client is on record for as long as it may reclaim. The record is durable before the client's
//! first state is granted, and durably gone before any of its state is taken from it.

mod grace;
mod reclaim;
mod records;
mod standing;

pub(crate) use grace::Grace;
pub use reclaim::{Admission, Claim};
pub use records::{ClientRecord, PreviousRun, Receipt, RecordChange};
pub(crate) use standing::Standing;
