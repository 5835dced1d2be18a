//! Internal to nfs4d: access to exported local files.
//!
//! A request [verifies](Exports::verify) a [`Handle`], is [admitted](Exports::admit) as a
//! [`ExportCaller`], [resolves](Exports::resolve) the handle to a [`Node`], and then calls the operations
//! of [`Exports`]. One that changes something returns a [`Flush`] to await before replying.
//!
//! # Locks
//!
//! None is shared by a whole export. They are taken in this order: a directory's last listing; a
//! file's right to be opened; a range of its bytes; the update locks of up to two directories, by
//! key, or of one file; a file's lease or its mirrored locks; a shard of the descriptor cache, the
//! index of names, the leases or the watches; a file's change attribute, its last grant, its list
//! of waiting flushes or its ledger of own changes; a fanotify group. Only the first four kinds are
//! held while the disk is waited for, a range only by a writer, and neither a range nor an update
//! lock during a sync.
//!
//! An export's path is examined under a lock of its own, which is only ever tried for. The next table
//! is made under one lock for all, which waits for no exported disk. Both come before those above.
//!
//! Where files are recorded, as on FUSE, a file's record has a lock too, which is held while the
//! disk is waited for. It follows all but the shards, and a change attribute only of a file in use.

mod access;
pub mod acl;
mod attributes;
mod background;
mod backlog;
mod buffers;
mod byte_ranges;
mod cache;
mod coherence;
mod copy;
mod create;
mod credentials;
mod delegated_times;
mod descriptor;
mod entries;
mod error;
mod exports;
mod flush;
mod fs;
mod grants;
mod guard;
mod handle;
mod health;
mod instruments;
mod local_locks;
mod locator;
mod lookup;
mod name;
mod namespace;
mod node;
pub mod policy;
mod read;
mod readdir;
mod replaceable;
mod resolve;
mod set_attributes;
mod space;
mod splice;
mod state_dir;
mod sys;
mod threads;
mod volume;
mod volumes;
mod wait;
mod write;
mod xattrs;

pub use access::{OpenIntent, Permissions, Rights};
pub use attributes::{Attributes, Device, FileType, FsLimits, FsUsage, Timestamp};
pub use background::{BackgroundTask, BackgroundTasks, FailOnPanic, Importance, StuckTask};
pub use backlog::Watermarks;
pub use cache::{DescriptorShortage, PinUse};
pub use coherence::ChangeInfo;
pub use copy::{CopyEnd, CopyProgress};
pub use create::{CreateMode, Created, NewFile};
pub use credentials::{ExportCaller, WireCredentials, drop_unmapped_groups};
pub use entries::{Changed, EntryChange, Renamed};
pub use error::{Error, Result, SetupError};
pub use exports::{Abilities, Exports, NotAdmitted, Settings};
pub use flush::Flush;
pub use fs::{Capabilities, OpenAccess};
pub use guard::{Excludes, FileLease};
pub use handle::{Handle, InodeKey};
#[cfg(feature = "instruments")]
pub use instruments::{Call, Hook};
pub use local_locks::{LocalLocks, LockedRange};
pub use name::Name;
pub use namespace::{AbsentFs, FsPresence, NameQueries, ServedExport, UnavailableExport};
pub use node::{Node, Pin};
pub use read::Data;
pub use readdir::Entry;
pub use set_attributes::{Applied, AttributesSet, NewAttributes, NewTime};
pub use space::{Advice, Content, Position};
pub use splice::Spliced;
pub use threads::{BlockingPool, DeferredWork, Queue, ThreadPool, Threads};
pub use wait::{MayWait, Wait, never_wait_on_this_thread, without_waiting};
pub use write::{Stability, Written};
pub use xattrs::{XattrKey, XattrMode};
