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
mod cache;
mod change;
mod coherence;
mod credentials;
mod durability;
mod error;
mod export_table;
mod fs;
mod handle;
mod instruments;
mod listing;
mod name;
mod name_index;
mod namespace;
mod ops;
pub mod policy;
mod records;
mod resolve;
mod state_dir;
mod sys;
mod threads;

pub use access::{OpenIntent, Permissions, Rights};
pub use attributes::{Attributes, Device, FileType, FsLimits, FsUsage, Timestamp};
pub use cache::{DescriptorShortage, OpenAccess};
pub use change::ChangeInfo;
pub use coherence::{Excludes, FileLease, LocalLocks, LockedRange};
pub use credentials::{ExportCaller, WireCredentials, drop_unmapped_groups};
pub use durability::Flush;
pub use error::{Error, Result, SetupError};
pub use export_table::{AbsentFs, FsPresence};
pub use fs::{Capabilities, Node, Pin, PinUse, Watermarks};
pub use handle::{Handle, InodeKey};
#[cfg(feature = "instruments")]
pub use instruments::{Call, Hook};
pub use name::Name;
pub use namespace::{ServedExport, UnavailableExport};
pub use ops::{
    Abilities, Advice, Applied, AttributesSet, Changed, Content, CopyEnd, CopyProgress, CreateMode,
    Created, Data, Entry, EntryChange, Exports, NewAttributes, NewFile, NewTime, NotAdmitted,
    Position, Renamed, Settings, Spliced, Stability, Written, XattrKey, XattrMode,
};
pub use policy::NameQueries;
pub use threads::{
    BackgroundTask, BackgroundTasks, BlockingPool, DeferredWork, FailOnPanic, Importance, MayWait,
    Queue, StuckTask, ThreadPool, Threads, Wait, never_wait_on_this_thread, without_waiting,
};
