//! Putting a change on disk before its reply.
//!
//! An operation returns a `Flush`, which the server awaits. `flush.rs` says what each kind of
//! change syncs, `group_commit.rs` lets waiters share a sync, and `sync_method.rs` makes the system
//! calls. The waiters queue in each file's `SyncState`, under its lock, and syncs run in the file
//! system's `FsPools`. `writeback.rs` sends data to the disk before anyone asks for a sync.

mod flush;
mod group_commit;
mod sync_method;
mod writeback;

pub use flush::Flush;
pub(crate) use flush::start_sync;
pub(crate) use group_commit::SYNC_JOBS;
pub(crate) use writeback::start_writeback;
