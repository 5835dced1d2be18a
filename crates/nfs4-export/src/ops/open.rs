//! OPEN of a file that exists. `create.rs` makes new ones.

use super::*;
use crate::fs::RecentStatus;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpenIntent {
    pub read: bool,
    pub write: bool,
    /// Lets the file's owner in whatever its mode: for an open that created it, or a reclaim.
    pub owner_override: bool,
}

impl Exports {
    pub fn check_open(
        &self,
        caller: &ExportCaller,
        node: &Node,
        intent: OpenIntent,
        wait: Wait,
    ) -> Result<()> {
        self.check_open_with(caller, node, intent, &RecentStatus::default(), wait)
    }

    /// Like [`Self::check_open`], and shares the file's attributes through `recent`.
    pub fn check_open_with(
        &self,
        caller: &ExportCaller,
        node: &Node,
        intent: OpenIntent,
        recent: &RecentStatus,
        wait: Wait,
    ) -> Result<()> {
        node.require_regular()?;
        if intent.write {
            caller.require_writable()?;
        }
        node.fs().check_wait(wait)?;
        if wait != Wait::Never {
            run_hook!(node.fs(), Open { file: node.key() })?;
        }
        let status = recent.status(node)?;
        if intent.owner_override && caller.surely_owns(node, &status) {
            return Ok(());
        }
        let mut needed = Access::empty();
        let lacks = |right| !caller.has_open_for(right);
        needed.set(Access::READ_OK, intent.read && lacks(Access::READ_OK));
        needed.set(Access::WRITE_OK, intent.write && lacks(Access::WRITE_OK));
        (self.access).require_access(caller, node, &status, needed, wait)
    }

    /// Whether the caller who has just made a file could be refused its open after a restart,
    /// because the file's owner does not identify it.
    pub fn may_refuse_creator(
        &self,
        caller: &ExportCaller,
        node: &Node,
        may_wait: MayWait,
    ) -> bool {
        may_wait.check();
        // The kernel knows the real owner, and goes by the owner's bits.
        let lets_owner_in = || node.status().is_ok_and(|it| it.stx_mode & 0o600 == 0o600);
        caller.creates_under_other_uid() && (caller.needs_rules() || !lets_owner_in())
    }

    /// Whether the caller owns a file, or is root.
    pub fn acts_as_owner(
        &self,
        caller: &ExportCaller,
        node: &Node,
        may_wait: MayWait,
    ) -> Result<bool> {
        may_wait.check();
        Ok(caller.is_root() || caller.owns(node, &node.status()?))
    }

    /// Opens a file for an OPEN that has been permitted, where a later open could fail or differ.
    pub fn open_descriptor(&self, node: &Node, access: OpenAccess, wait: Wait) -> Result<()> {
        let (write, descriptors) = (access == OpenAccess::Write, node.descriptors());
        let is_open = match write {
            true => descriptors.cached_writer().is_some(),
            false => descriptors.cached(OpenAccess::Read).is_some(),
        };
        // Opening a leased file for writing would cost the client its own read delegation.
        if is_open || node.lease().is_some() || (!write && can_always_be_read(node)?) {
            return Ok(());
        }
        match (wait, write) {
            (Wait::Never, _) => Err(Error::WouldBlock),
            (Wait::Allowed(_), true) => self.cache.writer(node).map(drop),
            (Wait::Allowed(_), false) => self.cache.reader(node).map(drop),
        }
    }
}

/// Whether the server can open a file whatever happens to its name and its mode.
fn can_always_be_read(node: &Node) -> Result<bool> {
    let fs = node.fs();
    // Opening by handle takes the capability that overrides modes.
    Ok(fs.is_local()
        && (fs.opens_by_handle() || node.status()?.stx_uid == rustix::process::geteuid().as_raw()))
}
