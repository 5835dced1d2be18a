//! Extended attributes. Clients reach only the `user.` namespace, and name keys without that prefix.

use super::*;
use crate::sys::{MAX_XATTR_BYTES, proc_path};
use rustix::buffer::spare_capacity;
use rustix::fs::XattrFlags;

const NAMESPACE: &[u8] = b"user.";
/// Linux's limit on a name, with its namespace.
const LONGEST_NAME: usize = 255;

/// Whether the key that is being set must exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrMode {
    Either,
    Create,
    Replace,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct XattrKey {
    /// Never zero. It is a hash of the key, so it stays valid while other keys come and go.
    pub cookie: u64,
    pub key: Vec<u8>,
}

impl Exports {
    pub fn get_xattr(
        &self,
        caller: &ExportCaller,
        node: &Node,
        key: &[u8],
        may_wait: MayWait,
    ) -> Result<Vec<u8>> {
        may_wait.check();
        let name = full_name(key)?;
        node.status()?;
        let mut value = Vec::with_capacity(MAX_XATTR_BYTES);
        let need = Need::Rights(node, Access::READ_OK);
        self.access.act_for(caller, need, || {
            fs::getxattr(proc_path(node.fd()), name, spare_capacity(&mut value))
                .map_err(xattr_error)
        })?;
        value.shrink_to_fit();
        Ok(value)
    }

    /// The keys that follow `cookie`, in the order of their cookies.
    pub fn list_xattrs(
        &self,
        caller: &ExportCaller,
        node: &Node,
        cookie: u64,
        may_wait: MayWait,
    ) -> Result<Vec<XattrKey>> {
        may_wait.check();
        node.status()?;
        if !node.fs().properties().has_xattrs {
            return Err(Error::NotSupp);
        }
        // The kernel lists them for anyone; knfsd only for those who may read the file.
        self.access.require_rights(caller, node, Access::READ_OK)?;
        let mut names = Vec::with_capacity(MAX_XATTR_BYTES);
        fs::listxattr(proc_path(node.fd()), spare_capacity(&mut names)).map_err(xattr_error)?;
        let mut keys: Vec<_> = names
            .split(|&byte| byte == 0)
            .filter_map(|name| name.strip_prefix(NAMESPACE))
            .map(|key| XattrKey {
                cookie: siphasher::sip::SipHasher13::new().hash(key).max(1),
                key: key.to_vec(),
            })
            .filter(|key| key.cookie > cookie)
            .collect();
        keys.sort_unstable();
        Ok(keys)
    }

    pub fn set_xattr(
        &self,
        caller: &ExportCaller,
        node: &Node,
        key: &[u8],
        value: &[u8],
        mode: XattrMode,
        may_wait: MayWait,
    ) -> Result<(ChangeInfo, Flush)> {
        may_wait.check();
        let name = full_name(key)?;
        let flags = match mode {
            XattrMode::Either => XattrFlags::empty(),
            XattrMode::Create => XattrFlags::CREATE,
            XattrMode::Replace => XattrFlags::REPLACE,
        };
        self.change_xattrs(caller, node, || {
            fs::setxattr(proc_path(node.fd()), name, value, flags)
        })
    }

    pub fn remove_xattr(
        &self,
        caller: &ExportCaller,
        node: &Node,
        key: &[u8],
        may_wait: MayWait,
    ) -> Result<(ChangeInfo, Flush)> {
        may_wait.check();
        let name = full_name(key)?;
        self.change_xattrs(caller, node, || fs::removexattr(proc_path(node.fd()), name))
    }

    fn change_xattrs(
        &self,
        caller: &ExportCaller,
        node: &Node,
        system_call: impl FnOnce() -> rustix::io::Result<()>,
    ) -> Result<(ChangeInfo, Flush)> {
        caller.require_writable()?;
        let update = node.lock_for_update();
        let before = node.change()?;
        let own_change = OwnChange::of_attributes(node, &NewAttributes::default());
        self.access.act_for(caller, Need::ChangeXattr(node), || {
            system_call().map_err(xattr_error)
        })?;
        node.note_change();
        let after = node.change()?;
        drop((own_change, update));
        let flush = Flush::of_metadata(caller, &[node]);
        Ok((ChangeInfo { before, after }, flush))
    }
}

fn full_name(key: &[u8]) -> Result<Vec<u8>> {
    if key.is_empty() || key.contains(&0) {
        return Err(Error::Inval);
    }
    if NAMESPACE.len() + key.len() > LONGEST_NAME {
        return Err(Error::NameTooLong);
    }
    Ok([NAMESPACE, key].concat())
}

fn xattr_error(errno: Errno) -> Error {
    match errno {
        Errno::NODATA => Error::NoXattr,
        Errno::TOOBIG | Errno::RANGE => Error::XattrTooBig,
        _ => errno.into(),
    }
}
