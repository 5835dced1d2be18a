//! Internal to nfs4d: access to exported local files.
//!
//! A request [verifies](Exports::verify) a [`Handle`], is [admitted](Exports::admit) as an
//! [`ExportCaller`], [resolves](Exports::resolve) the handle to a [`Node`], and then calls an
//! operation of [`Exports`]. An operation that changes something returns a [`Flush`] to await
//! before replying. Start reading in `ops/`, which has one file for each operation.
//!
//! # Locks
//!
//! No request takes a lock that a whole export shares. A file's locks are taken in this order:
//!
//! | Lock | Where |
//! |---|---|
//! | A directory's last listing, or the right to write a piece back | `listing/mod.rs`, `fs/node/sync_state.rs` |
//! | The right to open the file | `fs/node/descriptors/opener.rs` |
//! | A range of its bytes | `fs/node/range_locks.rs` |
//! | The update lock of one file, or of up to three directories by key | `Node::lock_for_update` |
//! | The path of a directory that is being made or renamed, if names are observed | `ops/changing_paths.rs` |
//! | Its lease, or its mirrored locks | `coherence/lease.rs`, `fs/node/lock_mirror.rs` |
//! | A shard of the nodes, names, leases or watches | `cache/`, `name_index/`, `coherence/lease_watcher.rs` |
//! | The watched directories | `coherence/directory_watch.rs` |
//! | Its change attribute, cached access, sync waiters, unwritten pages, recent path or own changes | `fs/node/`, `coherence/own_changes.rs` |
//! | A fanotify group | `change/fanotify.rs` |
//!
//! A directory's update lock is taken to create, link, remove or rename in it, and if names are
//! observed, to remove or replace it. Any file's is taken to change its attributes or extended
//! attributes, and to read its ACL together with its mode.
//!
//! Only the first five are held while the disk is waited for, a range only by a writer, and neither
//! a range nor an update lock during a sync. The two locks of `export_table` come before all these.
//!
//! Where files are recorded, as on FUSE, a file's record has a lock too (`records`), which is held
//! while the disk is waited for. It is taken after all of those but the shards, and under a change
//! attribute's lock only while the file is in use.

// Linux's system calls, clocks and file system types.
mod sys;

// NFSv4 ACLs, mapped to and from POSIX ACLs.
pub mod acl;

// What can go wrong, in the terms of NFS.
mod error;

// One checked path component.
mod name;

// Attributes as plain values.
mod attributes;

// The thread pool, background tasks, and which threads may wait for a disk.
mod threads;

// exports(5): its syntax, and which rule admits a client.
pub mod policy;

// The format of file handles.
mod handle;

// Hooks for tests and benchmarks.
mod instruments;

// What applies to all exports.
mod settings;

// A caller's ids, and how a thread takes them on.
mod credentials;

// Hiding the state directory from clients, and keeping tables in it.
mod state_dir;

// Naming files where the kernel's handles do not last, as on FUSE and FAT.
mod records;

// The rules for the change attribute.
mod change;

// READDIR cookies, and listings that are sorted by hash.
mod listing;

// File systems, their open files (nodes) and their descriptors.
mod fs;

// Buffers, pipes and holes for file data.
mod data;

// Syncing changes before their replies, with group commit.
mod durability;

// Checks of permission.
mod access;

// The cache of nodes, which bounds descriptors.
mod cache;

// Kernel leases and mirrored locks, which make local programs and clients see each other.
mod coherence;

// Each file's parent and name, for where the kernel will not open by handle.
mod name_index;

// Between handles and files within one subtree, with a search for files that have moved.
mod resolve;

// The exports in force, the pseudo file system, and reloads.
mod export_table;

// Leading a client across exports, mounts and pseudo directories.
mod namespace;

// `Exports`, which owns the parts above, with one file for each operation.
mod ops;

pub use attributes::{Applied, Attributes, Device, FsLimits, FsUsage, NewAttributes, NewTime};
pub use cache::DescriptorShortage;
pub use change::ChangeInfo;
pub use coherence::{DirectoryWatch, DirectoryWatcher, Excludes, FileLease, LocalLocks};
pub use credentials::{ExportCaller, WireCredentials, drop_unmapped_groups};
pub use data::Spliced;
pub use durability::Flush;
pub use error::{Error, Result, SetupError};
pub use fs::{
    Capabilities, FileLocation, LockedRange, Node, OpenAccess, PathScope, Pin, PinUse, RecentStatus,
};
pub use handle::{Handle, InodeKey};
#[cfg(feature = "instruments")]
pub use instruments::{Call, Hook};
pub use name::Name;
pub use ops::{
    Abilities, Advice, AttributesSet, Changed, Content, CopyEnd, CopyProgress, CreateMode, Created,
    Data, Entry, EntryChange, EntryName, ExportProblem, Exports, HashedVerifier, NewFile,
    NotAdmitted, OpenIntent, PathRelease, Permissions, Position, ProblemKind, Renamed, Rights,
    ServedExport, Stability, UnavailableExport, Unclosed, Written, XattrKey, XattrMode,
};
pub use ops::{EntryPath, NameChange, NameChangeKind, NameObserver};
pub use policy::{AbsentFs, FsPresence, NameQueries};
pub use settings::{Settings, Watermarks};
pub use sys::{FileType, NOBODY, PermissionGroups, Timestamp};
pub use sys::{executed_path, take_inherited, unacknowledged_bytes};
pub use threads::{
    BackgroundTask, BackgroundTasks, BlockingPool, DeferredWork, FailOnPanic, Importance, MayWait,
    Queue, StuckTask, ThreadPool, Threads, Wait, never_wait_on_this_thread, without_waiting,
};
