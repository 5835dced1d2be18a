mod lease;
mod lease_watcher;
mod local_locks;
mod own_changes;

pub use lease::{Excludes, FileLease};
pub(crate) use lease_watcher::LazyLeaseWatcher;
pub use local_locks::LocalLocks;
pub(crate) use own_changes::{OwnChange, OwnWrite};
