//! Making local programs and clients see each other's opens, changes and locks.
//!
//! `lease.rs` backs a delegation with a kernel lease, under one lock for each file.
//! `lease_watcher.rs` owns the thread that hears of breaks, and sharded maps of the leased files.
//! `open_gate.rs` owns the thread that makes local opens of leased files wait.
//! `directory_watch.rs` backs a directory's delegation with a fanotify mark.
//! `local_locks.rs` mirrors byte-range locks.

mod directory_watch;
mod lease;
mod lease_watcher;
mod local_locks;
mod open_gate;
mod own_changes;

pub use directory_watch::{DirectoryWatch, DirectoryWatcher};
pub use lease::{Excludes, FileLease};
pub(crate) use lease_watcher::LazyLeaseWatcher;
pub use local_locks::LocalLocks;
pub(crate) use own_changes::{OwnChange, OwnWrite};
