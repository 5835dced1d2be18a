//! What the server keeps across restarts: its identity, and the records of clients that may
//! reclaim.
//!
//! [`StateDirectory`] holds a file lock against a second server, and one thread (`writer.rs`) does
//! all the writing. Start at `open.rs`. The public items are the interface for an
//! [`ExternalStore`].

pub mod contract;
mod directory;
mod error;
mod identity;
mod open;
mod record_file;
pub mod record_format;
mod records;
#[cfg(test)]
mod tests;
mod writer;

pub use directory::StateDirectory;
pub use error::StoreError;
pub use identity::{Identity, Unreadable};
pub use open::{ExternalStore, Store};
pub use records::{RecordChange, RecordStore, Recorded, StoredClient};
pub(crate) use writer::RecordWriter;
