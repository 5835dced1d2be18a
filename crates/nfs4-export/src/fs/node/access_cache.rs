//! What is known about the permissions of one file, which spares a change of ids or a wait for the disk.

use super::shared_slot::SharedSlot;
use super::{Error, Node, Result};
use crate::credentials::{ExportCaller, Ids};
use crate::sys::{self, ACCESS_ACL, file_clock, proc_path};
use crate::threads::Wait;
use rustix::fs::{self, Access, Statx};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// In nanoseconds.
const LIFETIME: u64 = 1_000_000_000;

pub(crate) struct AccessCache {
    /// The rights that the kernel last gave a caller.
    last: SharedSlot<CachedAccess>,
    is_acl_loaded: AtomicBool,
}

struct CachedAccess {
    ids: Ids,
    rights: Access,
    stamp: PermissionStamp,
    given: u64,
}

/// Differs after any change of a file's owner, mode or ACL, and between mounts, which can map ids.
#[derive(PartialEq)]
struct PermissionStamp {
    ctime: u64,
    owner: (u32, u32),
    mode: u16,
    mount: u64,
}

impl PermissionStamp {
    fn of(status: &Statx) -> Self {
        Self {
            ctime: sys::ctime(status),
            owner: (status.stx_uid, status.stx_gid),
            mode: status.stx_mode,
            mount: status.stx_mnt_id,
        }
    }
}

impl AccessCache {
    pub(crate) fn new(is_acl_loaded: bool) -> Self {
        Self {
            last: SharedSlot::default(),
            is_acl_loaded: is_acl_loaded.into(),
        }
    }

    pub(crate) fn allows(&self, ids: &Ids, status: &Statx, needed: Access) -> bool {
        self.last.get().is_some_and(|last| {
            last.rights.contains(needed)
                && last.ids == *ids
                && last.stamp == PermissionStamp::of(status)
                && file_clock().wrapping_sub(last.given) < LIFETIME
        })
    }

    pub(crate) fn store(&self, ids: &Ids, status: &Statx, rights: Access, given: u64) {
        let (ids, stamp) = (ids.clone(), PermissionStamp::of(status));
        self.last.replace(Some(Arc::new(CachedAccess {
            ids,
            rights,
            stamp,
            given,
        })));
    }
}

impl Node {
    /// Whether a permission check for anyone but the owner may wait for the disk. The kernel reads the
    /// ACL for the first such check, and then keeps it with the inode.
    pub(crate) fn must_read_acl(&self, status: &Statx) -> bool {
        let fs = self.fs();
        // An ACL counts only if the file's group has some right.
        fs.properties().has_acls
            && fs.is_local()
            && status.stx_mode & 0o070 != 0
            && !self.0.access_cache.is_acl_loaded.load(Relaxed)
    }

    /// Loads the ACL, so that a following check of `caller`'s permission does not wait.
    pub(crate) fn load_acl(&self, caller: &ExportCaller, status: &Statx, wait: Wait) -> Result<()> {
        if !self.must_read_acl(status) {
            return Ok(());
        }
        if wait == Wait::Never {
            let is_owner = caller.surely_has_uid(status.stx_uid) && !caller.keeps_servers_uid();
            return is_owner.then_some(()).ok_or(Error::WouldBlock);
        }
        // The permission check reports any error.
        let _ = fs::getxattr(proc_path(self.fd()), ACCESS_ACL, &mut [0u8; 0]);
        self.0.access_cache.is_acl_loaded.store(true, Relaxed);
        Ok(())
    }
}
