//! Deciding whether a caller may do something to a file.
//!
//! `AccessControl` owns the server's credentials and the permission rules, and has no lock. Start
//! at `act_for`, which wraps every system call that is made for a caller.

mod cached;
mod rules;

pub(crate) use cached::{is_known, remember, rights_as_owner};
pub(crate) use rules::{Need, mode_allows};

use crate::credentials::{ExportCaller, ServerCredentials, WireCredentials};
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::policy::Options;
use crate::sys::{FileType, kernel_allows};
use rules::PermissionRules;
use rustix::fs::{self, Access, OFlags, StatVfsMountFlags, Statx};
use rustix::io::Errno;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

pub(crate) struct AccessControl {
    credentials: ServerCredentials,
    rules: PermissionRules,
}

impl AccessControl {
    pub(crate) fn new(credentials: ServerCredentials) -> Self {
        let rules = PermissionRules::of_this_host(credentials.overflow_gid());
        Self { credentials, rules }
    }

    pub(crate) fn credentials(&self) -> &ServerCredentials {
        &self.credentials
    }

    /// Runs `work` with as many of the caller's ids as this thread can take on. If those are not
    /// all, the caller must first meet `need`, which says what the kernel will check in `work`.
    /// `work` must not nest or start a thread.
    pub(crate) fn act_for<T>(
        &self,
        caller: &ExportCaller,
        need: Need<'_>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.require(caller, need)?;
        self.credentials.act_as(caller, work)
    }

    /// Applies the permission rules, if the kernel cannot check all of this caller's ids.
    pub(crate) fn require(&self, caller: &ExportCaller, need: Need<'_>) -> Result<()> {
        if !caller.needs_rules() {
            return Ok(());
        }
        let verdict = self.rules.check(caller, need);
        if let Err(Error::Access | Error::Perm) = verdict {
            self.credentials.note_refusal(caller);
        }
        verdict
    }

    pub(crate) fn rules(&self) -> &PermissionRules {
        &self.rules
    }

    /// Whether a client's root user, squashed as `options` say, could create files in `root`.
    pub(crate) fn root_user_can_write(&self, root: &Node, options: &Options) -> bool {
        let root_user = WireCredentials {
            uid: 0,
            gid: 0,
            groups: &[],
        };
        let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into();
        let caller = self.credentials.caller(&peer, *options, Some(root_user));
        let needed = Access::WRITE_OK | Access::EXEC_OK;
        self.require_rights(&caller, root, needed).is_ok()
    }

    pub(crate) fn require_rights(
        &self,
        caller: &ExportCaller,
        node: &Node,
        needed: Access,
    ) -> Result<()> {
        if needed.is_empty() {
            return Ok(());
        }
        let status = node.status()?;
        self.act_for(caller, Need::Rights(node, needed), || {
            self.require_of_thread(caller, node, &status, needed)
        })
    }

    /// Opens a directory for listing, and tells whether the caller may also examine its entries.
    pub(crate) fn open_listing(
        &self,
        caller: &ExportCaller,
        directory: &Node,
    ) -> Result<(OwnedFd, Result<()>)> {
        let need = |rights| Need::Rights(directory, rights);
        self.act_for(caller, need(Access::READ_OK), || {
            let listing = directory.reopen(OFlags::RDONLY | OFlags::DIRECTORY)?;
            let may_search = self.require(caller, need(Access::EXEC_OK));
            let may_search =
                may_search.and_then(|()| Ok(kernel_allows(directory.fd(), Access::EXEC_OK)?));
            Ok((listing, may_search))
        })
    }

    /// Asks the kernel. The thread must be acting for the caller already.
    pub(crate) fn require_of_thread(
        &self,
        caller: &ExportCaller,
        node: &Node,
        status: &Statx,
        needed: Access,
    ) -> Result<()> {
        match self.ask_kernel(caller, node, status, needed) {
            Err(Errno::ACCESS) => Err(refusal(node, needed)),
            verdict => Ok(verdict?),
        }
    }

    pub(crate) fn thread_may(
        &self,
        caller: &ExportCaller,
        node: &Node,
        status: &Statx,
        needed: Access,
    ) -> Result<bool> {
        match self.ask_kernel(caller, node, status, needed) {
            Err(Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::TXTBSY) => Ok(false),
            verdict => Ok(verdict.map(|()| true)?),
        }
    }

    /// `faccessat2`, corrected where it differs from what knfsd would find.
    fn ask_kernel(
        &self,
        caller: &ExportCaller,
        node: &Node,
        status: &Statx,
        needed: Access,
    ) -> rustix::io::Result<()> {
        if needed.is_empty() {
            return Ok(());
        }
        let verdict = kernel_allows(node.fd(), needed);
        if node.file_type() != FileType::Regular {
            return verdict;
        }
        if needed == Access::EXEC_OK {
            // `noexec` is about running programs on this machine, not on a client.
            let only_mount_forbids = verdict == Err(Errno::ACCESS)
                && status.stx_mode & 0o111 != 0
                && is_mounted(node, StatVfsMountFlags::NOEXEC)
                && self.rules().permit(caller, node, status, needed) == Ok(true);
            return if only_mount_forbids { Ok(()) } else { verdict };
        }
        verdict?;
        // A FUSE daemon may agree to every `access` and check only at `open`, which callers who
        // share a descriptor never reach.
        let kernel_decides = node.fs().is_local() || node.fs().is_overlay();
        if kernel_decides || caller.is_root() || mode_allows(caller, status, needed) {
            return Ok(());
        }
        let access = match needed.contains(Access::WRITE_OK) {
            true => OFlags::WRONLY,
            false => OFlags::RDONLY,
        };
        node.reopen(access).map(drop)
    }
}

/// The error for a caller who lacks the `needed` rights. As in knfsd, a read-only mount comes first.
pub(crate) fn refusal(node: &Node, needed: Access) -> Error {
    match needed.contains(Access::WRITE_OK) && is_mounted(node, StatVfsMountFlags::RDONLY) {
        true => Error::ReadOnly,
        false => Error::Access,
    }
}

fn is_mounted(node: &Node, flag: StatVfsMountFlags) -> bool {
    fs::fstatvfs(node.fd()).is_ok_and(|status| status.f_flag.contains(flag))
}
