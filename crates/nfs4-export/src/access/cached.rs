//! Skipping the change of ids where a file's permissions are known to let a caller in.
//!
//! A change of ids costs several times as much as the check that it is for. The kernel is still
//! asked, as the server, about all that does not depend on ids: read-only mounts, immutable files
//! and security modules. A refusal always comes from the owner's mode bits or from asking as the
//! caller. For an owner who only reads, security modules are not asked until the server opens the
//! file.

use super::{AccessControl, ExportCaller, Need, Node, Result};
use crate::sys::{self, LONGEST_TICK, NOBODY, file_clock, kernel_allows};
use crate::threads::Wait;
use rustix::fs::{Access, Statx};

/// The caller's rights, if it owns the file. For an owner Linux looks at no group and no ACL.
pub(crate) fn rights_as_owner(
    caller: &ExportCaller,
    node: &Node,
    status: &Statx,
) -> Option<Access> {
    // Root has more rights than its mode bits, and `nobody` is also shown for an unmapped owner.
    let is_owner = caller.surely_has_uid(status.stx_uid) && ![0, NOBODY].contains(&caller.uid());
    (is_owner && node.fs().is_local())
        .then(|| Access::from_bits_truncate((status.stx_mode >> 6 & 0o7).into()))
}

/// Whether the caller is known to have the `needed` rights. `as_owner` is from [`rights_as_owner`].
pub(crate) fn is_known(
    caller: &ExportCaller,
    node: &Node,
    status: &Statx,
    as_owner: Option<Access>,
    needed: Access,
) -> bool {
    match as_owner {
        Some(rights) => rights.contains(needed),
        None => node.access_cache().allows(caller.ids(), status, needed),
    }
}

/// Caches a check that passed. `status` must be from before the kernel was asked.
pub(crate) fn remember(caller: &ExportCaller, node: &Node, status: &Statx, rights: Access) {
    let now = file_clock();
    // A recent change may be only half made, and the next may get the same ctime.
    let is_settled = now.saturating_sub(sys::ctime(status)) > LONGEST_TICK;
    // An owner's entry would never be read, and would displace another caller's.
    let is_owner = rights_as_owner(caller, node, status).is_some() || caller.is_creator_of(node);
    if is_settled && node.fs().is_local() && !is_owner {
        node.access_cache().store(caller.ids(), status, rights, now);
    }
}

impl AccessControl {
    /// Like [`Self::act_for`], for the removal of an entry of `directory`. If the caller owns the
    /// directory, the kernel looks at no group, so only the uid changes.
    pub(crate) fn unlink_for<T>(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        status: &Statx,
        need: Need<'_>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let may_change = |rights: Access| rights.contains(Access::WRITE_OK | Access::EXEC_OK);
        if !rights_as_owner(caller, directory, status).is_some_and(may_change) {
            return self.act_for(caller, need, work);
        }
        self.require(caller, need)?;
        self.credentials.act_as_user(caller, work)
    }

    /// Requires that the caller has the `needed` rights. The right to execute a file lets it be read.
    pub(crate) fn require_access(
        &self,
        caller: &ExportCaller,
        node: &Node,
        status: &Statx,
        needed: Access,
        wait: Wait,
    ) -> Result<()> {
        // An owner who only reads skips the kernel's check, which could read the ACL from the disk.
        let as_owner = rights_as_owner(caller, node, status);
        if needed.is_empty()
            || (needed == Access::READ_OK && as_owner.is_some_and(|it| it.contains(needed)))
        {
            return Ok(());
        }
        node.load_acl(caller, status, wait)?;
        if is_known(caller, node, status, as_owner, needed)
            && !node.must_read_acl(status)
            && kernel_allows(node.fd(), needed).is_ok()
        {
            return Ok(());
        }
        let (reads, rest) = (needed.contains(Access::READ_OK), needed - Access::READ_OK);
        if reads {
            self.require(caller, Need::ReadOrExecute(node))?;
        }
        self.act_for(caller, Need::Rights(node, rest), || {
            // A client must read a program in order to run it.
            if reads && !self.thread_may(caller, node, status, Access::READ_OK)? {
                self.require_of_thread(caller, node, status, Access::EXEC_OK)?;
            }
            self.require_of_thread(caller, node, status, rest)
        })?;
        remember(caller, node, status, needed);
        Ok(())
    }
}
