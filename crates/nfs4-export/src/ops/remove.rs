//! REMOVE, and the checks that RENAME shares with it.

use super::name_changes::{lacks_lock, lock_directories};
use super::*;
use crate::resolve::OpenEntry;

/// The outcome of changing one directory.
#[derive(Debug)]
#[must_use]
pub struct Changed {
    pub directory_change: ChangeInfo,
    pub flush: Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryChange {
    /// It is removed, or replaced by a rename.
    Unlinked,
    /// It is renamed.
    Moved,
}

impl Exports {
    /// Removes an entry of any type. `before_change` is shown the file, and may pin it or refuse. Its
    /// last argument checks that the caller may make the change; a refusal before that check would
    /// reveal that the file exists. It runs with the directory locked, and the removal can still fail.
    pub fn remove(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        observer: Option<&dyn NameObserver>,
        may_wait: MayWait,
        mut before_change: impl FnMut(&Node, EntryChange, &dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<Changed> {
        may_wait.check();
        directory.require_directory()?;
        caller.require_writable()?;
        self.cache.make_room(directory.fs(), may_wait.into())?;

        let mut locked: Option<Node> = None;
        let (updates, status, before, victim) = loop {
            let updates = lock_directories(&[directory], locked.as_ref());
            let (status, before) = directory.status_before_change()?;
            let victim = self.entry_to_unlink(caller, &[directory], directory, name)?;
            if !lacks_lock(observer, &victim, locked.as_ref()) {
                break (updates, status, before, victim);
            }
            drop(updates);
            locked = Some(victim);
        };
        let need = Need::Unlink {
            directory,
            file: &victim,
        };
        let may_change = || self.may_change(caller, &[directory], need);
        before_change(&victim, EntryChange::Unlinked, &may_change)?;
        let flags = match victim.file_type() {
            FileType::Directory => AtFlags::REMOVEDIR,
            _ => AtFlags::empty(),
        };
        let own = OwnChange::of_links(&victim, -1);
        self.access
            .unlink_for(caller, directory, &status, need, || {
                match fs::unlinkat(directory.fd(), name.as_bytes(), flags) {
                    Err(Errno::EXIST) => Err(Error::NotEmpty),
                    removed => Ok(removed?),
                }
            })?;
        drop(own);
        self.report(observer, None, || NameChange {
            kind: NameChangeKind::Removed,
            file_type: victim.file_type(),
            entry: self.entry_path(directory, name),
        });
        directory.note_change();
        let after = directory.change()?;
        drop(updates);
        drop(locked);

        let flush = match self.note_unlinked(&victim) {
            Some(victim) => Flush::of_metadata(caller, &[directory, victim]),
            None => Flush::of_metadata(caller, &[directory]),
        };
        self.cache.release(victim);
        Ok(Changed {
            directory_change: ChangeInfo { before, after },
            flush,
        })
    }

    /// Predicts the kernel's check, so that a caller who will be refused causes no recall.
    pub(super) fn may_change(
        &self,
        caller: &ExportCaller,
        directories: &[&Node],
        need: Need<'_>,
    ) -> Result<()> {
        for needed in [Access::EXEC_OK, Access::WRITE_OK | Access::EXEC_OK] {
            self.require_of_all(caller, directories, needed)?;
        }
        match directories[0].fs().is_local() {
            true => self.access.rules().check(caller, need),
            false => self.access.require(caller, need),
        }
    }

    fn require_of_all(&self, caller: &ExportCaller, nodes: &[&Node], needed: Access) -> Result<()> {
        let require = |node: &&Node| self.access.require_rights(caller, node, needed);
        nodes.iter().try_for_each(require)
    }

    /// Looks the name up as the server, which saves a change of ids: the caller is checked when the
    /// name is unlinked. An error is told only to a caller who may search all of `searched`, since even
    /// an error about a rename's target shows that its source exists.
    pub(super) fn entry_to_unlink(
        &self,
        caller: &ExportCaller,
        searched: &[&Node],
        directory: &Node,
        name: Name<'_>,
    ) -> Result<Node> {
        let find = || {
            if let Some(entry) = self.resolver.opened_entry(directory, name, None) {
                self.state_dir.permit_unlinking(&entry.status)?;
                return Ok(entry.node);
            }
            let fd = open_entry(directory, name, Wait::allowed())?;
            let status = sys::status_of(fd.as_fd())?;
            if self.state_dir.is(&status) {
                return Err(Error::NoEnt);
            }
            self.state_dir.permit_unlinking(&status)?;
            // By replacing a directory on an export's path, a client could choose what is exported.
            let entry = OpenEntry {
                directory,
                name,
                fd: fd.as_fd(),
                status: &status,
            };
            if sys::is_mount_root(&status) || self.namespace.is_on_export_path(entry)? {
                return Err(Error::Access);
            }
            if directory.fs().is_boundary(&status) {
                let root = self.subtrees.cross(directory, fd.as_fd(), &status)?;
                return root.ok_or(Error::Access);
            }
            if let Some(node) = self.resolver.cached_entry(directory, &status) {
                return Ok(node);
            }
            let found = self.resolver.identify_entry(directory, name, fd, status)?;
            Ok(self.cache.get_or_insert(found, directory.fs()))
        };
        find().or_else(|error| {
            self.require_of_all(caller, searched, Access::EXEC_OK)?;
            Err(error)
        })
    }

    /// Returns the file if it has other names, since its link count must then reach the disk.
    pub(super) fn note_unlinked<'a>(&self, victim: &'a Node) -> Option<&'a Node> {
        victim.note_change();
        if let Ok(status) = victim.status()
            && status.stx_nlink != 0
            && sys::file_type(&status) != FileType::Directory
        {
            return Some(victim);
        }
        self.resolver.note_removed(victim);
        None
    }
}
