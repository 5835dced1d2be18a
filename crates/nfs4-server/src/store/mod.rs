//! What the server keeps across restarts.

mod directory;
mod identity;

pub(crate) use directory::StateDirectory;
pub use directory::StoreError;
pub(crate) use identity::Identity;
