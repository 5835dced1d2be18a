//! Examining one entry of a listing.

use crate::attributes::Attributes;
use crate::ops::*;
use crate::policy::{AbsentFs, Refusal};
use crate::resolve::ListedFile;
use crate::sys::{CtimeKind, file_clock};
use std::cell::Cell;

/// What the entries of one page share.
pub(super) struct Page {
    /// The file clock from before the directory was read.
    pub(super) listed_at: u64,
    /// How many more entries the visitor expects to take.
    pub(super) expected: Cell<usize>,
    /// What the visitor has needed of the last entry.
    pub(super) demand: Cell<Demand>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    Nothing,
    Status,
    Handle,
}

impl Page {
    pub(super) fn new() -> Self {
        Self {
            listed_at: file_clock(),
            expected: Cell::new(0),
            demand: Cell::new(Demand::Nothing),
        }
    }
}

pub struct Entry<'a> {
    pub name: Name<'a>,
    /// Continues the listing after this entry, even if entries are removed meanwhile.
    pub cookie: u64,
    /// If false, a page that ends here makes the next page repeat this entry.
    pub can_end_page: bool,
    /// The inode number in the directory, known without a system call.
    pub fileid: u64,
    /// Whether `fileid` is sure to be the entry's `mounted_on_fileid`.
    pub is_fileid_exact: bool,
    pub(super) exports: &'a Exports,
    pub(super) may_wait: MayWait,
    pub(super) peer: &'a Peer,
    pub(super) directory: &'a Node,
    pub(super) may_search: Result<()>,
    pub(super) may_be_referral: bool,
    pub(super) page: &'a Page,
    pub(super) examined_ahead: Option<&'a ListedFile>,
}

impl Entry<'_> {
    /// Says that about `count` more entries will be examined like this one, so that other cores can
    /// start on them.
    pub fn expect_more(&self, count: usize) {
        self.page.expected.set(count);
    }

    /// If the entry is a referral, this is all that may be told of it. An entry that cannot be
    /// examined is left for the other methods to report.
    pub fn absent(&self) -> Option<Arc<AbsentFs>> {
        if !self.may_be_referral || self.may_search.is_err() {
            return None;
        }
        let node = self.node().ok()?;
        let caller = self.exports.admit(node.handle(), self.peer, None);
        caller.ok()?.presence.absent().cloned()
    }

    /// Fails with `NoEnt` if the entry has just been removed: leave it out then.
    pub fn attributes(&self) -> Result<Attributes> {
        match self.current_attributes() {
            // The other entries need not wait for this entry's disk. A client that enters it does wait.
            Err(Error::Unavailable) => Ok(Attributes {
                fileid: self.fileid,
                mounted_on_fileid: self.fileid,
                ..self.exports.table.virtual_attributes(self.directory)?
            }),
            attributes => attributes,
        }
    }

    fn current_attributes(&self) -> Result<Attributes> {
        let fs = self.directory.fs();
        if fs.properties().ctime != CtimeKind::Fine {
            return Ok(self.examine(false)?.1);
        }
        self.may_search?;
        self.page.demand.set(Demand::Status);
        let ahead = self.examined_ahead.map(|file| file.status);
        let status = ahead.map_or_else(|| self.status(), Ok)?;
        if self.may_leave_subtree(&status) {
            return Ok(self.look_up()?.1);
        }
        self.exports.resolver.permit_entry(fs, &status)?;
        Ok(self.with_fine_ctime(&status))
    }

    fn node(&self) -> Result<Node> {
        let namespace = &self.exports.namespace;
        namespace.entry_for(self.peer, self.directory, self.name, self.may_wait)
    }

    fn may_leave_subtree(&self, status: &Statx) -> bool {
        let namespace = &self.exports.namespace;
        namespace.may_leave_subtree(self.directory, self.name, status)
    }

    fn status(&self) -> Result<Statx> {
        let (directory, name) = (self.directory.fd(), self.name.as_bytes());
        Ok(self.directory.fs().entry_status(directory, name)?)
    }

    fn with_fine_ctime(&self, status: &Statx) -> Attributes {
        let change = crate::change::of_fine_ctime(status);
        Attributes::new(status, change, self.directory.handle().fsid())
    }

    /// Spares opening the file, if it is an ordinary entry.
    fn examine_by_name(&self, is_for_client: bool) -> Option<(Handle, Attributes)> {
        let (resolver, directory, fs) =
            (&self.exports.resolver, self.directory, self.directory.fs());
        if !fs.has_unique_numbers() {
            return None;
        }
        self.page.demand.set(Demand::Handle);
        let listed_at = self.page.listed_at;
        let is_fine = fs.properties().ctime == CtimeKind::Fine;
        let own;
        let file = match self.examined_ahead {
            // Otherwise an old status would be paired with a newer change attribute.
            Some(file) if is_fine && file.kernel_handle.is_some() => file,
            _ => {
                own =
                    resolver.examine_listed(directory, self.name, self.fileid, listed_at, true)?;
                &own
            }
        };
        let (status, kernel) = (&file.status, file.kernel_handle?);
        if self.may_leave_subtree(status) {
            return None;
        }
        let origin = directory.handle().origin();
        let handle = resolver
            .handle_for(origin, fs, status, || Ok(kernel))
            .ok()?;
        let attributes = if is_fine {
            self.with_fine_ctime(status)
        } else {
            let cache = &self.exports.cache;
            let read = cache.status_and_change(handle.key(), fs, [status; 2], file.clock);
            let (status, change) = read.ok()?;
            Attributes::new(&status, change, handle.fsid())
        };
        if is_for_client {
            resolver.index_entry(directory, self.name, status.stx_ino);
        }
        Some((handle, attributes))
    }

    /// Like [`Entry::attributes`], at the cost of more system calls. It caches no descriptor.
    pub fn handle_and_attributes(&self) -> Result<(Handle, Attributes)> {
        self.examine(true)
    }

    /// The name is indexed only if a client gets the handle, or if pruning a record needs it.
    fn examine(&self, is_for_client: bool) -> Result<(Handle, Attributes)> {
        self.may_search?;
        let (resolver, fs) = (&self.exports.resolver, self.directory.fs());
        if self.directory.is_virtual() {
            return self.look_up();
        }
        if let Some(examined) = self.examine_by_name(is_for_client) {
            return Ok(examined);
        }
        let entry = open_entry(self.directory, self.name, self.may_wait.into())?;
        let clock = file_clock();
        let status = fs.entry_status(entry.as_fd(), b"")?;
        if self.may_leave_subtree(&status) {
            return self.look_up();
        }
        let found = resolver.identify_entry(self.directory, self.name, entry, status)?;
        let effective = (fs.properties()).showing_changes(found.fd.as_fd(), found.status);
        let (cache, key) = (&self.exports.cache, found.handle.key());
        let read = cache.status_and_change(key, fs, [&found.status, &effective], clock);
        let (status, change) = match read {
            Err(Error::Stale) => Err(Error::NoEnt),
            other => other,
        }?;
        if is_for_client || fs.registry().is_some() {
            resolver.index_entry(self.directory, self.name, status.stx_ino);
        }
        let attributes = Attributes::new(&status, change, found.handle.fsid());
        Ok((found.handle, attributes))
    }

    fn look_up(&self) -> Result<(Handle, Attributes)> {
        let node = self.node()?;
        match self.exports.admit(node.handle(), self.peer, None) {
            Err(NotAdmitted::Refused(Refusal::Flavor(_) | Refusal::Transport(_))) => {
                return Err(Error::WrongSec);
            }
            Err(NotAdmitted::Refused(Refusal::Undecided)) => return Err(Error::Delay),
            _ => {}
        }
        let attributes = match self.exports.attributes(&node, Wait::Never) {
            Err(Error::WouldBlock) => {
                let examine = || self.exports.attributes(&node, self.may_wait.into());
                self.exports.namespace.wait_for_other_fs(&node, examine)
            }
            attributes => attributes,
        };
        Ok((node.handle().clone(), attributes?))
    }
}
