//! The fanotify groups that must be made before the server gives up its privileges.

use super::{fanotify_mark, permission_group};
use std::os::fd::{AsFd, OwnedFd};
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

    /// Takes over the [descriptors](Self::descriptors) of the program that this one has replaced.
    pub fn inherit(groups: Vec<OwnedFd>) -> Option<Self> {
        let groups = (!groups.is_empty()).then(|| Self(groups.into()))?;
        groups.remove_marks();
        Some(groups)
    }

    pub fn descriptors(&self) -> &[OwnedFd] {
        &self.0
    }

    pub(crate) fn remove_marks(&self) {
        for group in self.descriptors() {
            // This needs no privilege, and the path is ignored.
            let root = (rustix::fs::CWD, c"/");
            let _ = fanotify_mark(group.as_fd(), libc::FAN_MARK_FLUSH, 0, root);
        }
    }
}
