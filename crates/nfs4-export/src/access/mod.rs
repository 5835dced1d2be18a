//! Finding out what a caller may do.

mod cached;
mod rules;

pub(crate) use cached::{AccessCache, is_known, remember, rights_as_owner};
pub(crate) use rules::{Need, PermissionRules};

use crate::access;
use crate::attributes::FileType;
use crate::credentials::ExportCaller;
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::instruments::run_hook;
use crate::ops::Exports;
use crate::sys::kernel_allows;
use crate::threads::{MayWait, Wait};
use rules::mode_allows;
use rustix::fs::{self, Access, OFlags, StatVfsMountFlags, Statx};
use rustix::io::Errno;
use std::os::fd::OwnedFd;

bitflags::bitflags! {
    /// The rights that ACCESS asks about, with their values on the wire.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u32 {
        const READ = 0x01;
        const LOOKUP = 0x02;
        const MODIFY = 0x04;
        const EXTEND = 0x08;
        const DELETE = 0x10;
        const EXECUTE = 0x20;
        const READ_XATTRS = 0x40;
        const WRITE_XATTRS = 0x80;
        const LIST_XATTRS = 0x100;
    }
}

/// The answer to ACCESS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    /// Those of the rights asked about that mean something for this type of file.
    pub supported: Rights,
    pub granted: Rights,
}

/// What an open is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpenIntent {
    pub read: bool,
    pub write: bool,
    /// Lets the file's owner in whatever its mode: for an open that created it, or a reclaim.
    pub owner_override: bool,
}

const DIRECTORY_RIGHTS: [(Rights, Access); 3] = [
    (Rights::READ, Access::READ_OK),
    (Rights::LOOKUP, Access::EXEC_OK),
    (
        Rights::MODIFY.union(Rights::EXTEND).union(Rights::DELETE),
        Access::WRITE_OK.union(Access::EXEC_OK),
    ),
];

const FILE_RIGHTS: [(Rights, Access); 3] = [
    (Rights::READ, Access::READ_OK),
    (Rights::EXECUTE, Access::EXEC_OK),
    (Rights::MODIFY.union(Rights::EXTEND), Access::WRITE_OK),
];

const XATTR_RIGHTS: [(Rights, Access); 2] = [
    (
        Rights::READ_XATTRS.union(Rights::LIST_XATTRS),
        Access::READ_OK,
    ),
    (Rights::WRITE_XATTRS, Access::WRITE_OK),
];

impl Exports {
    pub fn access(
        &self,
        caller: &ExportCaller,
        node: &Node,
        asked: Rights,
        wait: Wait,
    ) -> Result<Permissions> {
        if node.is_virtual() {
            let supported = DIRECTORY_RIGHTS
                .iter()
                .map(|(rights, _)| *rights & asked)
                .collect();
            let granted = asked & (Rights::READ | Rights::LOOKUP);
            return Ok(Permissions { supported, granted });
        }
        node.fs().check_wait(wait)?;
        let status = node.status()?;
        node.load_acl(caller, &status, wait)?;
        let meanings = match node.file_type() {
            FileType::Directory => DIRECTORY_RIGHTS,
            _ => FILE_RIGHTS,
        };
        let is_special = !matches!(node.file_type(), FileType::Regular | FileType::Directory);
        let has_xattrs = node.fs().properties.has_xattrs && !is_special;
        // As in knfsd: what a client writes to a FIFO or a device never reaches the export.
        let is_read_only = caller.options().read_only && !is_special;
        let meanings = meanings
            .into_iter()
            .chain(XATTR_RIGHTS.into_iter().filter(|_| has_xattrs));
        let answer = |allows: &dyn Fn(Access) -> Result<bool>| -> Result<_> {
            let (mut supported, mut granted) = (Rights::empty(), Rights::empty());
            for (rights, needed) in meanings.clone() {
                let rights = rights & asked;
                supported |= rights;
                if rights.is_empty() || (needed.contains(Access::WRITE_OK) && is_read_only) {
                    continue;
                }
                granted.set(rights, allows(needed)?);
            }
            Ok(Permissions { supported, granted })
        };
        if let Some(own) = access::rights_as_owner(caller, node, &status)
            && !node.must_read_acl(&status)
            && let Ok(permissions) = answer(&|needed| match own.contains(needed) {
                true => Ok(kernel_allows(node.fd(), needed).map(|()| true)?),
                false => Ok(false),
            })
        {
            return Ok(permissions);
        }
        let rules_permit = |needed| {
            let is_permitted = !caller.needs_rules()
                || self
                    .credentials
                    .rules()
                    .permit(caller, node, &status, needed)?;
            // Clients ask about executing every file. For the rest they refuse their users themselves.
            if !is_permitted
                && (needed != Access::EXEC_OK || node.file_type() == FileType::Directory)
            {
                self.credentials.note_refusal(caller);
            }
            Ok::<_, Error>(is_permitted)
        };
        self.credentials.act_for(caller, Need::Nothing, || {
            answer(&|needed| {
                Ok(rules_permit(needed)? && self.thread_may(caller, (node, &status), needed)?)
            })
        })
    }

    /// Checks that the caller may open an existing file.
    pub fn check_open(
        &self,
        caller: &ExportCaller,
        node: &Node,
        intent: OpenIntent,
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
        let status = node.status()?;
        if intent.owner_override && caller.surely_owns(node, &status) {
            return Ok(());
        }
        let mut needed = Access::empty();
        for (right, is_wanted) in [
            (Access::READ_OK, intent.read),
            (Access::WRITE_OK, intent.write),
        ] {
            needed.set(right, is_wanted && !caller.has_open_for(right));
        }
        self.require_access(caller, (node, &status), needed, wait)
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
        self.credentials
            .act_for(caller, Need::Rights(node, needed), || {
                self.require_of_thread(caller, (node, &status), needed)
            })
    }

    /// Like [`Self::require_rights`], except that a client may read a program in order to run it.
    pub(crate) fn require_use(
        &self,
        caller: &ExportCaller,
        (node, status): (&Node, &Statx),
        needed: Access,
    ) -> Result<()> {
        let (reads, rest) = (needed.contains(Access::READ_OK), needed - Access::READ_OK);
        if reads {
            self.credentials
                .require(caller, Need::ReadOrExecute(node))?;
        }
        self.credentials
            .act_for(caller, Need::Rights(node, rest), || {
                if reads && !self.thread_may(caller, (node, status), Access::READ_OK)? {
                    self.require_of_thread(caller, (node, status), Access::EXEC_OK)?;
                }
                self.require_of_thread(caller, (node, status), rest)
            })
    }

    /// Opens a directory for listing, and tells whether the caller may also examine its entries.
    pub(crate) fn open_listing(
        &self,
        caller: &ExportCaller,
        directory: &Node,
    ) -> Result<(OwnedFd, Result<()>)> {
        let need = |rights| Need::Rights(directory, rights);
        self.credentials.act_for(caller, need(Access::READ_OK), || {
            let listing = directory.reopen(OFlags::RDONLY | OFlags::DIRECTORY)?;
            let may_search = self.credentials.require(caller, need(Access::EXEC_OK));
            let may_search =
                may_search.and_then(|()| Ok(kernel_allows(directory.fd(), Access::EXEC_OK)?));
            Ok((listing, may_search))
        })
    }

    /// For a thread that acts for the caller.
    pub(crate) fn require_of_thread(
        &self,
        caller: &ExportCaller,
        (node, status): (&Node, &Statx),
        needed: Access,
    ) -> Result<()> {
        match self.ask_kernel(caller, (node, status), needed) {
            Err(Errno::ACCESS) => Err(refusal(node, needed)),
            verdict => Ok(verdict?),
        }
    }

    fn thread_may(
        &self,
        caller: &ExportCaller,
        file: (&Node, &Statx),
        needed: Access,
    ) -> Result<bool> {
        match self.ask_kernel(caller, file, needed) {
            Err(Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::TXTBSY) => Ok(false),
            verdict => Ok(verdict.map(|()| true)?),
        }
    }

    /// `faccessat2`, corrected where it differs from what knfsd would find.
    fn ask_kernel(
        &self,
        caller: &ExportCaller,
        (node, status): (&Node, &Statx),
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
                && self
                    .credentials
                    .rules()
                    .permit(caller, node, status, needed)
                    == Ok(true);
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
