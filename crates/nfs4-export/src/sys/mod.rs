//! Linux's system calls and the values that they take and give. It holds no state and takes no lock.
//!
//! All the crate's `unsafe` code is in `raw.rs`.

mod fanotify_event;
mod fs_type;
mod mount_info;
mod open;
mod page_cache;
mod permission_groups;
mod raw;
mod stat;
mod time;
mod xattr;

pub use permission_groups::PermissionGroups;
pub use raw::{executed_path, take_inherited, unacknowledged_bytes};
pub use stat::FileType;
pub use time::Timestamp;
pub(crate) use {fanotify_event::*, fs_type::*, mount_info::*, open::*, page_cache::*};
pub(crate) use {raw::*, stat::*, time::*, xattr::*};

pub const NOBODY: u32 = 65534;

/// To the kernel this id means "leave as it is", which would leave a thread as root.
pub(crate) const NO_ID: u32 = u32::MAX;
