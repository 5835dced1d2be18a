//! GETATTR: the attributes of a file and of its file system.

use super::*;
use crate::acl::{Ace, PosixAcl, StoredAcl};
use crate::attributes::{Attributes, FsLimits, FsUsage};
use crate::fs::{Capabilities, RecentStatus, read_acl};
use crate::sys::{ACCESS_ACL, DEFAULT_ACL, MAX_XATTR_BYTES};

impl Exports {
    pub fn attributes(&self, node: &Node, wait: Wait) -> Result<Attributes> {
        self.attributes_with(node, &RecentStatus::default(), wait)
    }

    /// Like [`Self::attributes`], and shares them through `recent`.
    pub fn attributes_with(
        &self,
        node: &Node,
        recent: &RecentStatus,
        wait: Wait,
    ) -> Result<Attributes> {
        if node.is_virtual() {
            return self.table.virtual_attributes(node);
        }
        node.fs().check_wait(wait)?;
        let (status, change) = recent.status_and_change_attribute(node, wait)?;
        let mut attributes = Attributes::new(&status, change, node.handle().fsid());
        if node.fs().may_be_root(&status) {
            attributes.mounted_on_fileid = self.subtrees.mounted_on(node.handle(), wait)?;
        }
        Ok(attributes)
    }

    pub fn usage(&self, node: &Node, may_wait: MayWait) -> Result<FsUsage> {
        may_wait.check();
        let status = fs::fstatvfs(node.fd())?;
        let bytes = |blocks: u64| blocks.saturating_mul(status.f_frsize);
        Ok(FsUsage {
            bytes_total: bytes(status.f_blocks),
            bytes_free: bytes(status.f_bfree),
            bytes_available: bytes(status.f_bavail),
            files_total: status.f_files,
            files_free: status.f_ffree,
            files_available: status.f_favail,
        })
    }

    /// The limits of the file system that holds `node`, without a system call.
    pub fn limits(&self, node: &Node) -> FsLimits {
        FsLimits {
            max_name: node.fs().properties().max_name,
            clone_block: node.fs().properties().block_size,
            has_xattrs: node.fs().properties().has_xattrs,
            has_acls: node.fs().properties().has_acls,
        }
    }

    /// A file's ACL, which anyone may read, unless its file system has none.
    pub fn acl(&self, node: &Node, may_wait: MayWait) -> Result<Option<Vec<Ace>>> {
        may_wait.check();
        if !node.fs().properties().has_acls {
            return Ok(None);
        }
        let is_directory = node.file_type() == FileType::Directory;
        let _update = node.lock_for_update();
        let mode = node.status()?.stx_mode;
        let access = match node.file_type() {
            FileType::Symlink => None,
            _ => read_acl(node, ACCESS_ACL, MAX_XATTR_BYTES)?,
        };
        let stored = StoredAcl {
            access: access.unwrap_or_else(|| PosixAcl::of_mode(mode)),
            default: match is_directory {
                true => read_acl(node, DEFAULT_ACL, MAX_XATTR_BYTES)?,
                false => None,
            },
        };
        Ok(Some(stored.to_aces(is_directory)))
    }

    pub fn capabilities(&self, node: &Node, may_wait: MayWait) -> Capabilities {
        may_wait.check();
        Capabilities::of_node(node)
    }
}
