//! What the server keeps across restarts.
//!
//! The public items are the interface for an [`ExternalStore`].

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
