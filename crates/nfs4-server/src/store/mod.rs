//! What the server keeps across restarts: its identity, the records of clients that may reclaim,
//! and the record of a planned stop.
//!
//! [`StateDirectory`] holds a file lock against a second server, and one thread (`writer.rs`) does
//! all the writing. Start at `open.rs`. The public items are the interface for an
//! [`ExternalStore`].

pub mod contract;
mod directory;
mod error;
mod identity;
mod marker;
mod open;
pub mod planned_stop;
mod previous_run;
mod record_file;
pub mod record_format;
mod records;
mod stop_file;
#[cfg(test)]
mod tests;
mod updater;
mod writer;

pub use directory::{StateDirectory, StoredRecords};
pub use error::StoreError;
pub use identity::{Identity, Unreadable};
pub use marker::Marker;
pub use open::{ExternalStore, Store};
pub(crate) use previous_run::Previous;
pub use records::{RecordChange, RecordStore, Recorded, StoredClient, StoredHoldings};
pub(crate) use writer::RecordWriter;
