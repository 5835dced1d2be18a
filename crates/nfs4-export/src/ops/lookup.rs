//! LOOKUP.

use super::*;
use crate::access;
use crate::fs::RecentStatus;
use crate::resolve::DirectoryStamp;

impl Exports {
    /// Finds an entry. Unless it [is in the subtree](crate::Handle::shares_subtree_with) of its
    /// directory, the client must be admitted to it anew.
    pub fn lookup(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        wait: Wait,
    ) -> Result<Node> {
        self.lookup_with(caller, directory, name, &RecentStatus::default(), wait)
    }

    /// Like [`Self::lookup`], and may leave the entry's attributes in `recent`.
    pub fn lookup_with(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        recent: &RecentStatus,
        wait: Wait,
    ) -> Result<Node> {
        directory.require_traversable()?;
        if directory.is_virtual() {
            return (self.namespace).virtual_entry(caller.peer(), directory, name, wait);
        }
        directory.fs().check_wait(wait)?;
        self.real_entry(caller, directory, &directory.status()?, name, recent, wait)
    }

    /// Also gives the directory's change attribute. That is read first, so that a client never
    /// takes a later change for one that it has seen.
    pub fn lookup_with_change(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        recent: &RecentStatus,
        wait: Wait,
    ) -> Result<(Node, u64)> {
        directory.require_traversable()?;
        if directory.is_virtual() {
            let change = self.table.virtual_attributes(directory)?.change;
            return Ok((self.lookup(caller, directory, name, wait)?, change));
        }
        directory.fs().check_wait(wait)?;
        let (status, change) = directory.status_and_change()?;
        let node = self.real_entry(caller, directory, &status, name, recent, wait)?;
        Ok((node, change))
    }

    fn real_entry(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        status: &Statx,
        name: Name<'_>,
        recent: &RecentStatus,
        wait: Wait,
    ) -> Result<Node> {
        // The rules need the ACL. The kernel's own check refuses to wait, as the lookup does.
        if caller.needs_rules() {
            directory.load_acl(caller, status, wait)?;
        }
        let open = || open_entry(directory, name, wait);
        let as_owner = access::rights_as_owner(caller, directory, status);
        let is_known = self.access.credentials().are_those_of(caller)
            || access::is_known(caller, directory, status, as_owner, Access::EXEC_OK);
        let may_spare_open = is_known && directory.fs().has_unique_numbers();
        let mut stamp = may_spare_open
            .then(|| DirectoryStamp::of(directory, status, self.mounts.generation()))
            .flatten();
        let opened = match wait {
            Wait::Never if stamp.is_some() => self.resolver.opened_entry(directory, name, stamp),
            Wait::Allowed(_) if may_spare_open => self.resolver.opened_entry(directory, name, None),
            _ => None,
        };
        if let Some(entry) = opened {
            (self.resolver).index_entry(directory, name, entry.status.stx_ino);
            recent.keep(&entry.node, entry.change_count, &entry.status);
            return Ok(entry.node);
        }
        let entry = match is_known.then(open) {
            // The server may have fewer rights than its caller.
            None | Some(Err(Error::Access)) => {
                stamp = None;
                let search = Need::Rights(directory, Access::EXEC_OK);
                let opened = self.access.act_for(caller, search, open);
                if let Ok(_) | Err(Error::NoEnt) = opened {
                    access::remember(caller, directory, status, Access::EXEC_OK);
                }
                opened?
            }
            Some(opened) => opened?,
        };
        let node = (self.namespace).node_for_entry(caller.peer(), directory, name, entry, wait)?;
        if let Some(stamp) = stamp {
            self.resolver.confirm_name(directory, name, &node, stamp);
        }
        Ok(node)
    }
}
