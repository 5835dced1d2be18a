//! Internal to nfs4d: access to exported local files.
//!
//! A request [verifies](Exports::verify) a [`Handle`], is [admitted](Exports::admit) as a
//! [`Caller`], [resolves](Exports::resolve) the handle to a [`Node`], and then calls the operations
//! of [`Exports`]. One that changes something returns a [`Flush`] to await before replying.
//!
//! # Locks
//!
//! None is shared by a whole export. They are taken in this order: the update locks of up to two
//! directories, by key, or of one file; a shard of the descriptor cache or of the index of names;
//! a file's change count or its list of waiting flushes. Only update locks are held while the disk
//! is waited for, and never during a sync.

mod access;
mod attributes;
mod cache;
mod change;
mod create;
mod credentials;
mod crew;
mod data;
mod entries;
mod error;
mod exports;
mod flush;
mod handle;
mod hook;
mod locator;
mod lookup;
mod name;
mod node;
mod readdir;
mod set_attributes;
mod state_dir;
mod sys;
pub mod table;
mod volume;

pub use access::{Intent, Permissions, Rights};
pub use attributes::{Attributes, Device, FileType, Limits, Time, Usage};
pub use change::ChangeInfo;
pub use create::{CreateMode, Created, NewFile};
pub use credentials::{Caller, WireCredentials};
pub use data::{Data, Stability, Written};
pub use entries::{Changed, Renamed};
pub use error::{Error, Result, SetupError};
pub use exports::{Abilities, Exports, NotAdmitted, Settings, Wait};
pub use flush::Flush;
pub use handle::{FileKey, Handle};
pub use hook::{Call, Hook};
pub use name::Name;
pub use node::{Node, Pin};
pub use readdir::Entry;
pub use set_attributes::{Applied, AttributesSet, NewAttributes, NewTime};
