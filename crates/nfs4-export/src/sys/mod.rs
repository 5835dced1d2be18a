//! Linux's system calls and the values that they take and give. It holds no state and takes no lock.
//!
//! All the crate's `unsafe` code is in `raw.rs`.

mod fs_type;
mod mount_info;
mod page_cache;
mod raw;
mod time;

pub(crate) use fs_type::{CtimeKind, FsType};
pub(crate) use mount_info::{MountInfo, unescape_path};
pub(crate) use page_cache::{is_clean, read_may_start_io};
pub(crate) use raw::{
    KernelHandle, LeaseSignal, LeaseType, btrfs_commit, cachestat, clone_range, end_lease,
    entry_to_handle, fanotify_group, fanotify_mark, fault_in, finds_netgroup, is_in_netgroup,
    kernel_allows, lease_of, map_extents_at, name_to_handle, next_lease_signal, open_by_handle,
    read_appending, receive_lease_signals, redirect, set_lease, take_writeback_error, xfs_uuid,
};
pub(crate) use time::{LONGEST_TICK, MILLISECOND, SECOND, file_clock, now_nanoseconds};
