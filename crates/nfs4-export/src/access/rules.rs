//! Linux's rules of permission, for ids that a thread cannot take on.
//!
//! They cover all that depends on ids. The kernel still checks the rest, such as read-only mounts,
//! immutable files and security modules, when the thread makes its call.

use super::{Error, Result, refusal};
use crate::acl::PosixAcl;
use crate::attributes::{NewAttributes, NewTime};
use crate::credentials::{ExportCaller, IdGaps};
use crate::fs::{Node, read_acl};
use crate::name::Name;
use crate::sys::{ACCESS_ACL, FileType, NO_ID};
use rustix::fs::{self, Access, AtFlags, Mode, Statx};

const CHANGE_ENTRIES: Access = Access::WRITE_OK.union(Access::EXEC_OK);

/// The permission that a system call requires.
#[derive(Clone, Copy)]
pub(crate) enum Need<'a> {
    /// The call requires no right, or asks the rules itself.
    Nothing,
    Rights(&'a Node, Access),
    /// The right to read a file, or else to execute it.
    ReadOrExecute(&'a Node),
    Create {
        directory: &'a Node,
        name: Name<'a>,
    },
    Link {
        file: &'a Node,
        directory: &'a Node,
        name: Name<'a>,
    },
    Unlink {
        directory: &'a Node,
        file: &'a Node,
    },
    Rename {
        source: &'a Node,
        moved: &'a Node,
        target: &'a Node,
        replaced: Option<&'a Node>,
    },
    /// Setting any attribute but the size, which is set through a descriptor.
    SetAttributes(&'a Node, &'a NewAttributes),
    ChangeXattr(&'a Node),
}

pub(crate) struct PermissionRules {
    protects_hard_links: bool,
    /// The gid of files whose group is not mapped, if there can be any.
    overflow_gid: Option<u32>,
}

impl PermissionRules {
    pub(super) fn of_this_host(overflow_gid: Option<u32>) -> Self {
        let setting = std::fs::read_to_string("/proc/sys/fs/protected_hardlinks");
        Self {
            protects_hard_links: !setting.is_ok_and(|text| text.trim() == "0"),
            overflow_gid,
        }
    }

    /// Fails as the system call would.
    pub(crate) fn check(&self, caller: &ExportCaller, need: Need<'_>) -> Result<()> {
        match need {
            Need::Nothing => Ok(()),
            Need::Rights(node, needed) => self.require(caller, node, needed),
            Need::ReadOrExecute(file) => self
                .require(caller, file, Access::READ_OK)
                .or_else(|_| self.require(caller, file, Access::EXEC_OK)),
            Need::Create { directory, name } => {
                let may_create = allow_if(!caller.has_gap(IdGaps::CANNOT_CREATE), Error::Access);
                self.check_new_entry(caller, directory, name, may_create)
            }
            Need::Link {
                file,
                directory,
                name,
            } => self.check_new_entry(caller, directory, name, self.check_link(caller, file)),
            Need::Unlink { directory, file } => self.check_unlink(caller, directory, file),
            Need::Rename {
                source,
                moved,
                target,
                replaced,
            } => self.check_rename(caller, source, moved, target, replaced),
            Need::SetAttributes(node, new) => self.check_attributes(caller, node, new),
            Need::ChangeXattr(node) => {
                let status = node.status()?;
                if node.file_type() == FileType::Directory && mode_of(&status).contains(Mode::SVTX)
                {
                    require_owner(caller, node, &status)?;
                }
                self.require(caller, node, Access::WRITE_OK)
            }
        }
    }

    fn require(&self, caller: &ExportCaller, node: &Node, needed: Access) -> Result<()> {
        if needed.is_empty() || self.permit(caller, node, &node.status()?, needed)? {
            return Ok(());
        }
        Err(refusal(node, needed))
    }

    /// Whether a file's mode and ACL give the caller all of the `needed` rights.
    pub(crate) fn permit(
        &self,
        caller: &ExportCaller,
        node: &Node,
        status: &Statx,
        needed: Access,
    ) -> Result<bool> {
        let ids = caller.ids();
        if ids.is_root() {
            let is_executable =
                node.file_type() == FileType::Directory || status.stx_mode & 0o111 != 0;
            return Ok(is_executable || !needed.contains(Access::EXEC_OK));
        }
        let grants = |bits: u16| Access::from_bits_truncate((bits & 0o7).into()).contains(needed);
        if caller.surely_owns(node, status) {
            return Ok(grants(status.stx_mode >> 6));
        }
        let acl = access_acl(node, status)?.unwrap_or_else(|| PosixAcl {
            owning_group: status.stx_mode >> 3,
            other: status.stx_mode,
            ..PosixAcl::default()
        });
        let entry_grants = |bits: u16| grants(bits & acl.mask.unwrap_or(0o7));
        // The file's real owner may be unmapped. If only an owner could pass, the kernel's check
        // settles it.
        if caller.has_uid(status.stx_uid) && grants(status.stx_mode >> 6) {
            // Either right lets a regular file be read.
            let reading = Access::READ_OK | Access::EXEC_OK;
            let is_reading = node.file_type() == FileType::Regular && reading.contains(needed);
            let lets_in = |bits: u16| grants(bits) || (is_reading && bits & 0o5 != 0);
            let mut not_owners = acl.groups.values().chain([&acl.owning_group, &acl.other]);
            if !not_owners.any(|&bits| lets_in(bits)) {
                return Ok(true);
            }
        }
        if let Some(&bits) = acl.users.get(&caller.uid())
            && caller.has_uid(caller.uid())
        {
            return Ok(entry_grants(bits));
        }
        let named = acl.groups.iter().map(|(&gid, &bits)| (gid, bits));
        let groups = named.chain([(status.stx_gid, acl.owning_group)]);
        let own = groups.clone().filter(|&(gid, _)| ids.is_in_group(gid));
        let mut own = own.peekable();
        if own.peek().is_some() {
            return Ok(own.any(|(_, bits)| entry_grants(bits)));
        }
        // A group that was dropped from the caller's list may be one that the file denies.
        let mut unmapped =
            groups.filter(|&(gid, _)| gid == NO_ID || Some(gid) == self.overflow_gid);
        let may_be_shut_out =
            caller.has_gap(IdGaps::DROPPED_GROUP) && unmapped.any(|(_, bits)| !entry_grants(bits));
        Ok(grants(acl.other) && !may_be_shut_out)
    }

    /// A caller who may search a directory learns that a name is taken, even without the right to add
    /// one.
    fn check_new_entry(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        file_verdict: Result<()>,
    ) -> Result<()> {
        let verdict = file_verdict.and_then(|()| self.require(caller, directory, CHANGE_ENTRIES));
        verdict.or_else(|refusal| {
            self.require(caller, directory, Access::EXEC_OK)?;
            let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
            let is_taken = fs::statat(directory.fd(), name.as_bytes(), flags).is_ok();
            Err(if is_taken { Error::Exist } else { refusal })
        })
    }

    fn check_link(&self, caller: &ExportCaller, file: &Node) -> Result<()> {
        let status = file.status()?;
        if !self.protects_hard_links || caller.is_root() || caller.surely_owns(file, &status) {
            return Ok(());
        }
        let mode = mode_of(&status);
        let is_harmless = file.file_type() == FileType::Regular
            && !mode.contains(Mode::SUID)
            && !mode.contains(Mode::SGID | Mode::XGRP)
            && self.permit(caller, file, &status, Access::READ_OK | Access::WRITE_OK)?;
        allow_if(is_harmless, Error::Perm)
    }

    fn check_unlink(&self, caller: &ExportCaller, directory: &Node, file: &Node) -> Result<()> {
        if let Err(refusal) = self.require(caller, directory, CHANGE_ENTRIES) {
            // `ReadOnly` would tell a caller who may not search the directory that the name exists.
            self.require(caller, directory, Access::EXEC_OK)?;
            return Err(refusal);
        }
        let status = directory.status()?;
        if !mode_of(&status).contains(Mode::SVTX) || caller.owns(directory, &status) {
            return Ok(());
        }
        require_owner(caller, file, &file.status()?)
    }

    fn check_rename(
        &self,
        caller: &ExportCaller,
        source: &Node,
        moved: &Node,
        target: &Node,
        replaced: Option<&Node>,
    ) -> Result<()> {
        self.require(caller, source, Access::EXEC_OK)?;
        self.require(caller, target, Access::EXEC_OK)?;
        if replaced.is_some_and(|replaced| replaced.key() == moved.key()) {
            return Ok(());
        }
        self.check_unlink(caller, source, moved)?;
        match replaced {
            Some(replaced) => self.check_unlink(caller, target, replaced)?,
            None => self.require(caller, target, CHANGE_ENTRIES)?,
        }
        // The moved directory's entry `..` changes.
        if moved.file_type() == FileType::Directory && source.key() != target.key() {
            self.require(caller, moved, Access::WRITE_OK)?;
        }
        Ok(())
    }

    fn check_attributes(
        &self,
        caller: &ExportCaller,
        node: &Node,
        new: &NewAttributes,
    ) -> Result<()> {
        if caller.is_root() {
            return Ok(());
        }
        let status = node.status()?;
        let times_need_owner = match (new.atime, new.mtime) {
            (None, None) => false,
            (None, Some(NewTime::Now)) => new.size.is_none(),
            (Some(NewTime::Now), Some(NewTime::Now)) => {
                if !caller.surely_owns(node, &status) {
                    self.require(caller, node, Access::WRITE_OK)?;
                }
                false
            }
            _ => true,
        };
        let sets_mode = new.mode.is_some() && node.file_type() != FileType::Symlink;
        if times_need_owner || sets_mode || new.acl.is_some() || new.uid.or(new.gid).is_some() {
            require_owner(caller, node, &status)?;
        }
        let keeps_owner = new.uid.is_none_or(|uid| uid == status.stx_uid);
        let is_own_group = |gid| gid == status.stx_gid || caller.ids().is_in_group(gid);
        allow_if(keeps_owner && new.gid.is_none_or(is_own_group), Error::Perm)
    }
}

/// Whether a file's mode bits alone give the caller the `needed` rights.
pub(crate) fn mode_allows(caller: &ExportCaller, status: &Statx, needed: Access) -> bool {
    let shift = if caller.surely_has_uid(status.stx_uid) {
        6
    } else if caller.ids().is_in_group(status.stx_gid) {
        3
    } else {
        0
    };
    Access::from_bits_truncate((status.stx_mode >> shift & 0o7).into()).contains(needed)
}

fn require_owner(caller: &ExportCaller, node: &Node, status: &Statx) -> Result<()> {
    allow_if(caller.is_root() || caller.owns(node, status), Error::Perm)
}

fn allow_if(is_allowed: bool, refusal: Error) -> Result<()> {
    is_allowed.then_some(()).ok_or(refusal)
}

fn mode_of(status: &Statx) -> Mode {
    Mode::from_raw_mode(status.stx_mode.into())
}

/// The ACL that the kernel would apply. The kernel ignores an ACL whose mask is empty.
fn access_acl(node: &Node, status: &Statx) -> Result<Option<PosixAcl>> {
    if !node.fs().properties().has_acls
        || node.file_type() == FileType::Symlink
        || !mode_of(status).intersects(Mode::RWXG)
    {
        return Ok(None);
    }
    // The kernel zeroes a buffer of the size that it is offered, and most files have no ACL.
    read_acl(node, ACCESS_ACL, 256)
}
