//! Removing, renaming and linking.

use super::Exports;
use super::lookup::open_entry;
use crate::access::Need;
use crate::attributes::{self, FileType};
use crate::change::ChangeInfo;
use crate::coherence::OwnChange;
use crate::credentials::ExportCaller;
use crate::durability::Flush;
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::name::Name;
use crate::namespace::OpenEntry;
use crate::threads::{MayWait, Wait};
use rustix::fs::{self, Access, AtFlags};
use rustix::io::Errno;
use smallvec::{SmallVec, smallvec};
use std::os::fd::AsFd;

/// The outcome of changing one directory.
#[derive(Debug)]
#[must_use]
pub struct Changed {
    pub directory_change: ChangeInfo,
    pub flush: Flush,
}

#[derive(Debug)]
#[must_use]
pub struct Renamed {
    pub source_change: ChangeInfo,
    pub target_change: ChangeInfo,
    pub flush: Flush,
}

/// What is about to happen to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryChange {
    /// It is removed, or replaced by a rename.
    Unlinked,
    /// It is renamed.
    Moved,
}

impl Exports {
    /// Removes an entry of any type. `before_change` is shown the file, and may pin it or refuse.
    /// Its last argument checks that the caller may make the change; until that has passed, a refusal
    /// would give the file away. It runs with the directory locked, and the removal can still fail.
    pub fn remove(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        name: Name<'_>,
        may_wait: MayWait,
        mut before_change: impl FnMut(&Node, EntryChange, &dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<Changed> {
        may_wait.check();
        directory.require_directory()?;
        caller.require_writable()?;
        self.cache.make_room(directory.fs(), may_wait.into())?;

        let update = directory.lock_for_update();
        let before = directory.change()?;
        let victim = self.entry_to_unlink(caller, &[directory], directory, name)?;
        let need = Need::Unlink {
            directory,
            file: &victim,
        };
        before_change(&victim, EntryChange::Unlinked, &|| {
            self.may_change(caller, &[directory], need)
        })?;
        let flags = match victim.file_type() {
            FileType::Directory => AtFlags::REMOVEDIR,
            _ => AtFlags::empty(),
        };
        let own = OwnChange::of_links(&victim, -1);
        self.credentials.act_for(caller, need, || {
            match fs::unlinkat(directory.fd(), name.as_bytes(), flags) {
                Err(Errno::EXIST) => Err(Error::NotEmpty),
                removed => Ok(removed?),
            }
        })?;
        drop(own);
        directory.note_change();
        let after = directory.change()?;
        drop(update);

        let mut changed: SmallVec<[&Node; 2]> = smallvec![directory];
        changed.extend(self.note_unlinked(&victim));
        let flush = Flush::of_metadata(caller, &changed);
        drop(changed);
        self.cache.release(victim);
        Ok(Changed {
            directory_change: ChangeInfo { before, after },
            flush,
        })
    }

    /// `before_change` is shown the file that would move and then any that would be replaced, as
    /// in [`Exports::remove`]. Its check covers both directories.
    pub fn rename(
        &self,
        caller: &ExportCaller,
        (source, old_name): (&Node, Name<'_>),
        (target, new_name): (&Node, Name<'_>),
        may_wait: MayWait,
        mut before_change: impl FnMut(&Node, EntryChange, &dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<Renamed> {
        may_wait.check();
        source.require_directory()?;
        target.require_directory()?;
        caller.require_writable()?;
        require_same_export(source, target)?;
        self.cache.make_room(source.fs(), may_wait.into())?;

        let mut directories: SmallVec<[&Node; 4]> = smallvec![source, target];
        directories.sort_by_key(|directory| directory.key());
        directories.dedup_by_key(|directory| directory.key());
        let updates: SmallVec<[_; 2]> = directories
            .iter()
            .map(|directory| directory.lock_for_update())
            .collect();
        let before = (source.change()?, target.change()?);
        let moved = self.entry_to_unlink(caller, &directories, source, old_name)?;
        let replaced = match self.entry_to_unlink(caller, &directories, target, new_name) {
            Err(Error::NoEnt) if self.is_state_dir(target, new_name) => return Err(Error::Access),
            Err(Error::NoEnt) => None,
            found => Some(found?),
        };
        // Renaming a file onto another of its own names does nothing.
        let is_change = replaced
            .as_ref()
            .is_none_or(|replaced| replaced.key() != moved.key());
        let victim = replaced.filter(|_| is_change);
        let need = Need::Rename {
            source,
            moved: &moved,
            target,
            replaced: victim.as_ref().or((!is_change).then_some(&moved)),
        };
        let may_change = || self.may_change(caller, &directories, need);
        if is_change {
            before_change(&moved, EntryChange::Moved, &may_change)?;
        }
        if let Some(victim) = &victim {
            before_change(victim, EntryChange::Unlinked, &may_change)?;
        }
        let own_move = OwnChange::of_name(&moved);
        let own_unlink = victim
            .as_ref()
            .map(|victim| OwnChange::of_links(victim, -1));
        self.credentials.act_for(caller, need, || {
            match fs::renameat(
                source.fd(),
                old_name.as_bytes(),
                target.fd(),
                new_name.as_bytes(),
            ) {
                // A directory and a file cannot replace each other (RFC 8881 section 18.26.3).
                Err(Errno::ISDIR | Errno::NOTDIR) => Err(Error::Exist),
                renamed => Ok(renamed?),
            }
        })?;
        drop(own_unlink);
        if let Some(own_move) = own_move {
            own_move.end_if(|| {
                let found = self.find_entry(target, new_name);
                found.is_ok_and(|found| found.handle.key() == moved.key())
            });
        }
        if is_change {
            self.note_renamed(target, new_name, &moved);
            directories
                .iter()
                .for_each(|directory| directory.note_change());
            moved.note_change();
        }
        let after = (source.change()?, target.change()?);
        drop(updates);

        let mut changed: SmallVec<[&Node; 4]> = directories.iter().copied().collect();
        changed.push(&moved);
        changed.extend(
            victim
                .as_ref()
                .and_then(|victim| self.note_unlinked(victim)),
        );
        let flush = Flush::of_metadata(caller, &changed);
        drop(changed);
        if let Some(victim) = victim {
            self.cache.release(victim);
        }
        Ok(Renamed {
            source_change: ChangeInfo {
                before: before.0,
                after: after.0,
            },
            target_change: ChangeInfo {
                before: before.1,
                after: after.1,
            },
            flush,
        })
    }

    /// Gives `file` another name.
    pub fn link(
        &self,
        caller: &ExportCaller,
        file: &Node,
        directory: &Node,
        name: Name<'_>,
        may_wait: MayWait,
    ) -> Result<Changed> {
        may_wait.check();
        directory.require_directory()?;
        if file.file_type() == FileType::Directory {
            return Err(Error::IsDir);
        }
        caller.require_writable()?;
        require_same_export(file, directory)?;
        file.status()?;

        let update = directory.lock_for_update();
        let before = directory.change()?;
        let own = OwnChange::of_links(file, 1);
        let need = Need::Link {
            file,
            directory,
            name,
        };
        self.credentials.act_for(caller, need, || {
            let (descriptors, link) = file.proc_link();
            Ok(fs::linkat(
                descriptors,
                link,
                directory.fd(),
                name.as_bytes(),
                AtFlags::SYMLINK_FOLLOW,
            )?)
        })?;
        drop(own);
        directory.note_change();
        file.note_change();
        let after = directory.change()?;
        drop(update);

        self.index_entry(directory, name, file.key().inode);
        Ok(Changed {
            directory_change: ChangeInfo { before, after },
            flush: Flush::of_metadata(caller, &[file, directory]),
        })
    }

    /// Foretells the kernel's verdict, so that a caller who will be refused causes no recall.
    fn may_change(
        &self,
        caller: &ExportCaller,
        directories: &[&Node],
        need: Need<'_>,
    ) -> Result<()> {
        for needed in [Access::EXEC_OK, Access::WRITE_OK | Access::EXEC_OK] {
            self.require_of_all(caller, directories, needed)?;
        }
        match directories[0].fs().is_local() {
            true => self.credentials.rules().check(caller, need),
            false => self.credentials.require(caller, need),
        }
    }

    fn require_of_all(&self, caller: &ExportCaller, nodes: &[&Node], needed: Access) -> Result<()> {
        nodes
            .iter()
            .try_for_each(|node| self.require_rights(caller, node, needed))
    }

    /// Looks as the server, which saves a change of ids: the caller is checked when the name is
    /// unlinked. An error is told only to a caller who may search all of `searched`, since even one about
    /// a rename's target shows that its source exists.
    fn entry_to_unlink(
        &self,
        caller: &ExportCaller,
        searched: &[&Node],
        directory: &Node,
        name: Name<'_>,
    ) -> Result<Node> {
        let find = || {
            let fd = open_entry(directory, name, Wait::allowed())?;
            let status = attributes::status_of(fd.as_fd())?;
            if self.state_dir.is(&status) {
                return Err(Error::NoEnt);
            }
            self.state_dir.permit_unlinking(&status)?;
            // Whoever could replace a directory on the way to an export would choose what is exported.
            let entry = OpenEntry {
                directory,
                name,
                fd: fd.as_fd(),
                status: &status,
            };
            if attributes::is_mount_root(&status) || self.is_on_export_path(entry)? {
                return Err(Error::Access);
            }
            if directory.fs().is_boundary(&status) {
                return self
                    .cross(directory, fd.as_fd(), &status)?
                    .ok_or(Error::Access);
            }
            let found = self.identify_entry(directory, name, fd, status)?;
            Ok(self.cache.get_or_insert(found, directory.fs()))
        };
        find().or_else(|error| {
            self.require_of_all(caller, searched, Access::EXEC_OK)?;
            Err(error)
        })
    }

    /// Returns the file if it has other names, and so a link count that must reach the disk.
    fn note_unlinked<'a>(&self, victim: &'a Node) -> Option<&'a Node> {
        victim.note_change();
        match victim.status() {
            Ok(status)
                if status.stx_nlink != 0
                    && attributes::file_type(&status) != FileType::Directory =>
            {
                Some(victim)
            }
            _ => {
                self.note_removed(victim);
                None
            }
        }
    }
}

fn require_same_export(one: &Node, other: &Node) -> Result<()> {
    if one.handle().shares_subtree_with(other.handle()) {
        Ok(())
    } else {
        Err(Error::XDev)
    }
}
