//! ACCESS.

use super::*;
use crate::access;
use crate::fs::RecentStatus;
use crate::sys::kernel_allows;
use smallvec::SmallVec;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    /// The rights asked about that mean something for this type of file.
    pub supported: Rights,
    pub granted: Rights,
}

const CHANGE_ENTRIES: Rights = Rights::MODIFY.union(Rights::EXTEND).union(Rights::DELETE);
const VIEW_XATTRS: Rights = Rights::READ_XATTRS.union(Rights::LIST_XATTRS);

const DIRECTORY_RIGHTS: [(Rights, Access); 3] = [
    (Rights::READ, Access::READ_OK),
    (Rights::LOOKUP, Access::EXEC_OK),
    (CHANGE_ENTRIES, Access::WRITE_OK.union(Access::EXEC_OK)),
];

const FILE_RIGHTS: [(Rights, Access); 3] = [
    (Rights::READ, Access::READ_OK),
    (Rights::EXECUTE, Access::EXEC_OK),
    (Rights::MODIFY.union(Rights::EXTEND), Access::WRITE_OK),
];

const XATTR_RIGHTS: [(Rights, Access); 2] = [
    (VIEW_XATTRS, Access::READ_OK),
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
        self.access_with(caller, node, asked, &RecentStatus::default(), wait)
    }

    /// Like [`Self::access`], and shares the file's attributes through `recent`.
    pub fn access_with(
        &self,
        caller: &ExportCaller,
        node: &Node,
        asked: Rights,
        recent: &RecentStatus,
        wait: Wait,
    ) -> Result<Permissions> {
        if node.is_virtual() {
            let supported = asked & Rights::from_iter(DIRECTORY_RIGHTS.map(|(rights, _)| rights));
            let granted = asked & (Rights::READ | Rights::LOOKUP);
            return Ok(Permissions { supported, granted });
        }
        node.fs().check_wait(wait)?;
        let status = recent.status(node)?;
        node.load_acl(caller, &status, wait)?;
        let meanings = match node.file_type() {
            FileType::Directory => DIRECTORY_RIGHTS,
            _ => FILE_RIGHTS,
        };
        let is_special = !matches!(node.file_type(), FileType::Regular | FileType::Directory);
        let has_xattrs = node.fs().properties().has_xattrs && !is_special;
        // As in knfsd: what a client writes to a FIFO or a device never reaches the export.
        let is_read_only = caller.options().read_only && !is_special;
        let of_xattrs = XATTR_RIGHTS.into_iter().filter(|_| has_xattrs);
        let meanings = meanings.into_iter().chain(of_xattrs);
        let (mut supported, mut questions) = (Rights::empty(), SmallVec::<[_; 5]>::new());
        // Not even root may execute a file that has no execute bit.
        let is_local = node.fs().is_local();
        let is_no_program =
            is_local && node.file_type() == FileType::Regular && status.stx_mode & 0o111 == 0;
        for (rights, needed) in meanings {
            let rights = rights & asked;
            supported |= rights;
            let is_refused = (needed.contains(Access::WRITE_OK) && is_read_only)
                || (needed == Access::EXEC_OK && is_no_program);
            if !rights.is_empty() && !is_refused {
                questions.push((rights, needed));
            }
        }
        // One call confirms all the rights that are expected.
        let confirm = |is_expected: &dyn Fn(Access) -> bool| {
            let expected = questions.iter().filter(|(_, needed)| is_expected(*needed));
            let needed = Access::from_iter(expected.clone().map(|&(_, needed)| needed));
            let is_confirmed = needed.is_empty() || kernel_allows(node.fd(), needed).is_ok();
            is_confirmed.then(|| Rights::from_iter(expected.map(|&(rights, _)| rights)))
        };
        if let Some(own) = access::rights_as_owner(caller, node, &status)
            && !node.must_read_acl(&status)
            && let Some(granted) = confirm(&|needed| own.contains(needed))
        {
            return Ok(Permissions { supported, granted });
        }
        let caller_may = |needed| -> Result<bool> {
            let is_permitted = !caller.needs_rules()
                || self.access.rules().permit(caller, node, &status, needed)?;
            // Clients ask about executing every file. For other rights a client refuses its user
            // itself, so this is the only chance to log why.
            let is_execute = needed == Access::EXEC_OK && node.file_type() != FileType::Directory;
            if !is_permitted && !is_execute {
                self.access.credentials().note_refusal(caller);
            }
            Ok(is_permitted && self.access.thread_may(caller, node, &status, needed)?)
        };
        self.access.act_for(caller, Need::Nothing, || {
            let by_mode = |needed| caller.is_root() || access::mode_allows(caller, &status, needed);
            let confirmed = (is_local && !caller.needs_rules()).then(|| confirm(&by_mode));
            let mut granted = confirmed.flatten().unwrap_or(Rights::empty());
            for &(rights, needed) in &questions {
                if !granted.contains(rights) && caller_may(needed)? {
                    granted |= rights;
                }
            }
            Ok(Permissions { supported, granted })
        })
    }
}
