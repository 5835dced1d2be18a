//! What the server keeps across restarts.

mod directory;
mod error;
#[cfg(feature = "etcd")]
pub(crate) mod etcd;
mod identity;
mod opened;
mod record_file;
mod record_format;
mod records;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use directory::StateDirectory;
pub use error::StoreError;
pub(crate) use identity::Identity;
pub(crate) use opened::Opened;
pub(crate) use records::{RecordChange, RecordStore, Recorded, StoredClient};
pub(crate) use writer::RecordWriter;
