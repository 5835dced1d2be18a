//! Local file systems, and the files that the server has open on them.
//!
//! `FilesystemTable` has one `Filesystem` for each disk, under a lock that is taken only to open a
//! new one. A `Filesystem` has no lock: it owns a `DirtyThrottle` and `FsPools`, and shares a
//! `Budget` of descriptors with the others. Start at `filesystem.rs`, then `node/`.

mod acl_storage;
mod atime;
mod backing;
mod budget;
mod capabilities;
mod case;
mod context;
mod deferred_drop;
mod descriptor;
mod dirty_throttle;
mod file_location;
mod filesystem;
mod location;
mod mount_table;
mod node;
mod pacer;
mod path_scope;
mod pools;
mod properties;
mod short_syncs;
mod table;
mod unwritten;

pub(crate) use acl_storage::read_acl;
pub use budget::PinUse;
pub(crate) use budget::{Budget, BudgetUsage};
pub use capabilities::Capabilities;
pub(crate) use context::FsContext;
pub(crate) use deferred_drop::{DeferredDrop, OnDisk};
pub(crate) use descriptor::Descriptor;
pub use file_location::FileLocation;
pub(crate) use filesystem::Filesystem;
pub(crate) use location::{InodeLocation, status_at};
pub(crate) use mount_table::{MountTable, Mounts};
pub(crate) use node::{HeldLease, LockMirror, OpenedFile, Opener, SyncWaiter, conflicting_lock};
pub use node::{LockedRange, Node, OpenAccess, Pin, RecentStatus};
pub use path_scope::PathScope;
pub(crate) use pools::{FsPools, FsSyncJob, SyncJobs};
pub(crate) use table::FilesystemTable;
pub(crate) use unwritten::WritebackStep;
