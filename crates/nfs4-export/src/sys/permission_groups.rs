//! The fanotify groups that must be made before the server gives up its privileges.

use super::permission_group;
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// The kernel has a lock for each group's marks, and allows a user 128 groups.
const GROUPS: usize = 4;

/// The fanotify groups through which local opens are made to wait.
#[derive(Clone, Debug)]
pub struct PermissionGroups(pub(crate) Arc<[OwnedFd]>);

impl PermissionGroups {
    /// Needs `CAP_SYS_ADMIN` in the first user namespace. The groups work without it.
    pub fn new() -> std::io::Result<Self> {
        let first = permission_group()?;
        let more = (1..GROUPS).map_while(|_| permission_group().ok());
        Ok(Self([first].into_iter().chain(more).collect()))
    }
}
