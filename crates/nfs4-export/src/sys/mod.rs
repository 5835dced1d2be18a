//! Linux's system calls and the values that they take and give. It holds no state and takes no lock.
//!
//! All the crate's `unsafe` code is in `raw.rs`.

mod fs_type;
mod mount_info;
mod open;
mod page_cache;
mod raw;
mod stat;
mod time;
mod xattr;

pub(crate) use fs_type::{CtimeKind, FsType, holds_ordinary_files, kernel_version};
pub(crate) use mount_info::{MountInfo, octal_escape, unescape_path};
pub(crate) use open::{
    DIRECTORY_FLAGS, ENTRY_FLAGS, NO_ESCAPE, ProcLink, STAY_INSIDE, open_at, proc_path,
};
pub(crate) use page_cache::{is_clean, read_may_start_io};
pub(crate) use raw::{
    KernelHandle, LeaseSignal, LeaseType, btrfs_commit, clone_range, end_lease, entry_to_handle,
    fanotify_group, fanotify_mark, fault_in, finds_netgroup, is_in_netgroup, kernel_allows,
    lease_of, map_extents_at, name_to_handle, next_lease_signal, open_by_handle, read_appending,
    receive_lease_signals, redirect, set_lease, take_writeback_error, xfs_uuid,
};
pub use stat::FileType;
pub(crate) use stat::{
    DeviceNumber, WANTED, birth_time, ctime, device, file_type, is_mount_root, status_of,
};
pub use time::Timestamp;
pub(crate) use time::{LONGEST_TICK, MILLISECOND, SECOND, file_clock, monotonic_micros, now};
pub(crate) use xattr::{ACCESS_ACL, DEFAULT_ACL, MAX_XATTR_BYTES, supports_acls, supports_xattrs};

pub(crate) const NOBODY: u32 = 65534;

/// To the kernel this id means "leave as it is", which would leave a thread as root.
pub(crate) const NO_ID: u32 = u32::MAX;
