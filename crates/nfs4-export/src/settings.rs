//! The settings that apply to all exports.

use crate::handle::InodeKey;
use crate::sys::PermissionGroups;
use crate::threads::BackgroundTasks;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Signs handles. It must be secret, and the same at every start.
    pub handle_key: [u8; 16],
    /// An existing directory that no client may reach, even if it lies inside an export.
    pub state_dir: PathBuf,
    /// How many descriptors to cache. It also bounds [pins](crate::Node::pin_for). Each call in
    /// progress and each of up to 32 syncs per file system may use a few more.
    pub descriptor_limit: usize,
    /// For each file system.
    pub watermarks: Watermarks,
    /// Whether to use `open_by_handle_at` where the kernel allows it.
    pub open_by_handle: bool,
    /// Whether the name index also follows files that are opened by handle. It spares
    /// [`current_path`](crate::Exports::current_path) a search when the kernel has lost a name.
    pub index_all_names: bool,
    pub background: BackgroundTasks,
    #[cfg(feature = "instruments")]
    pub hook: Option<Arc<dyn crate::instruments::Hook>>,
    /// With these, every local open that conflicts with a lease waits.
    pub permission_groups: Option<PermissionGroups>,
    /// Whether a file may be leased without them, which fails an open that passes `O_NONBLOCK`.
    pub leases_may_fail_opens: bool,
    /// Called when a local program breaks a file's [lease](crate::Exports::take_lease). It runs on one
    /// background thread with no lock held, so it may drop leases, and should not wait for long.
    pub on_lease_break: Option<Arc<dyn Fn(InodeKey) + Send + Sync>>,
}

impl Settings {
    /// Gives the cache half of the descriptors that the process may have now.
    pub fn new(handle_key: [u8; 16], state_dir: impl Into<PathBuf>) -> Self {
        let allowed = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Self {
            handle_key,
            state_dir: state_dir.into(),
            descriptor_limit: (allowed.unwrap_or(u64::MAX) / 2).min(1 << 18) as usize,
            watermarks: Watermarks::default(),
            open_by_handle: true,
            index_all_names: false,
            background: BackgroundTasks::default(),
            #[cfg(feature = "instruments")]
            hook: None,
            permission_groups: None,
            leases_may_fail_opens: true,
            on_lease_break: None,
        }
    }
}

/// Writers are paced while more than `low` bytes are unwritten, and wait from when `high` are until
/// only `low` are. Writeback starts in the background at half of `low`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watermarks {
    pub high: u64,
    pub low: u64,
}

impl Default for Watermarks {
    fn default() -> Self {
        Self {
            high: 256 << 20,
            low: 192 << 20,
        }
    }
}
