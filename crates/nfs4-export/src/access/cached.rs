//! Sparing a thread the change of ids where the file's permissions are known to let a caller in.
//!
//! A change costs several times as much as the check that it is for. The kernel is still asked,
//! as the server, about all that does not depend on ids: read-only mounts, immutable files and
//! security modules. A refusal always comes from the owner's mode bits or from asking as the caller.
//! For an owner who only reads, security modules are not asked until the server opens the file.

use crate::attributes;
use crate::credentials::{ExportCaller, Ids, NO_ID, NOBODY};
use crate::error::Result;
use crate::fs::{Node, SharedSlot};
use crate::ops::Exports;
use crate::sys::{LONGEST_TICK, file_clock, kernel_allows};
use crate::threads::Wait;
use parking_lot::Mutex;
use rustix::fs::{Access, Statx};
use std::sync::{Arc, Weak};

/// In nanoseconds.
const LIFETIME: u64 = 1_000_000_000;

/// The rights that the kernel last gave a caller to one file.
pub(crate) struct AccessCache {
    grant: SharedSlot<CachedAccess>,
    /// The uid that has made the file, if the file's owner does not show that, and its token.
    creator: Mutex<(u32, Weak<()>)>,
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
            ctime: attributes::ctime(status),
            owner: (status.stx_uid, status.stx_gid),
            mode: status.stx_mode,
            mount: status.stx_mnt_id,
        }
    }
}

impl Default for AccessCache {
    fn default() -> Self {
        Self {
            grant: SharedSlot::new(None),
            creator: Mutex::new((NO_ID, Weak::new())),
        }
    }
}

impl AccessCache {
    pub(crate) fn note_creator(&self, caller: &ExportCaller) -> Option<Arc<()>> {
        let token = caller.creates_under_other_uid().then(Arc::default)?;
        *self.creator.lock() = (caller.uid(), Arc::downgrade(&token));
        Some(token)
    }
}

impl Node {
    /// A caller who made the file under the server's uid has an owner's rights while one of these
    /// exists. The file looks like the server's user's own, so only the creator's opens and
    /// delegations may keep one.
    pub fn creator_token(&self, caller: &ExportCaller) -> Option<Arc<()>> {
        if !caller.creates_under_other_uid() {
            return None;
        }
        let (uid, token) = &*self.access_cache().creator.lock();
        (*uid == caller.uid()).then(|| token.upgrade())?
    }
}

/// The caller's rights, if it owns the file. For an owner Linux looks at no group and no ACL.
pub(crate) fn rights_as_owner(
    caller: &ExportCaller,
    node: &Node,
    status: &Statx,
) -> Option<Access> {
    // Root has more than its bits, and `nobody` is also shown for an owner who has no id here.
    let is_owner = caller.surely_has_uid(status.stx_uid) && ![0, NOBODY].contains(&caller.uid());
    (is_owner && node.fs().is_local())
        .then(|| Access::from_bits_truncate((status.stx_mode >> 6 & 0o7).into()))
}

pub(crate) fn is_known(caller: &ExportCaller, node: &Node, status: &Statx, needed: Access) -> bool {
    if let Some(rights) = rights_as_owner(caller, node, status) {
        return rights.contains(needed);
    }
    node.access_cache().grant.get().is_some_and(|grant| {
        grant.rights.contains(needed)
            && grant.ids == caller.ids
            && grant.stamp == PermissionStamp::of(status)
            && file_clock().wrapping_sub(grant.given) < LIFETIME
    })
}

/// `status` is from before the kernel was asked.
pub(crate) fn remember(caller: &ExportCaller, node: &Node, status: &Statx, rights: Access) {
    let now = file_clock();
    // A recent change may be only half made, and the next may get the same ctime.
    let is_settled = now.saturating_sub(attributes::ctime(status)) > LONGEST_TICK;
    // An owner's grant would never be read, and would displace another caller's.
    let is_owner = rights_as_owner(caller, node, status).is_some() || caller.is_creator_of(node);
    if is_settled && node.fs().is_local() && !is_owner {
        node.access_cache()
            .grant
            .replace(Some(Arc::new(CachedAccess {
                ids: caller.ids.clone(),
                rights,
                stamp: PermissionStamp::of(status),
                given: now,
            })));
    }
}

impl Exports {
    /// Requires that the caller has the `needed` rights. The right to execute a file does for reading it.
    pub(crate) fn require_access(
        &self,
        caller: &ExportCaller,
        (node, status): (&Node, &Statx),
        needed: Access,
        wait: Wait,
    ) -> Result<()> {
        // Asking as the server could read the ACL from the disk.
        let as_owner = rights_as_owner(caller, node, status);
        if needed.is_empty()
            || (needed == Access::READ_OK && as_owner.is_some_and(|it| it.contains(needed)))
        {
            return Ok(());
        }
        node.load_acl(caller, status, wait)?;
        if is_known(caller, node, status, needed)
            && !node.must_read_acl(status)
            && kernel_allows(node.fd(), needed).is_ok()
        {
            return Ok(());
        }
        self.require_use(caller, (node, status), needed)?;
        remember(caller, node, status, needed);
        Ok(())
    }
}
