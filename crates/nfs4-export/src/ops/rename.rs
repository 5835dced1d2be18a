//! RENAME.

use super::name_changes::{lacks_lock, lock_directories};
use super::*;
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Copy, derive_more::Constructor)]
pub struct EntryName<'a> {
    pub(super) directory: &'a Node,
    pub(super) name: Name<'a>,
}

#[derive(Debug)]
#[must_use]
pub struct Renamed {
    pub source_change: ChangeInfo,
    pub target_change: ChangeInfo,
    pub flush: Flush,
}

impl Exports {
    /// The checks of [`rename`](Self::rename) that touch no disk.
    pub fn check_rename(&self, caller: &ExportCaller, source: &Node, target: &Node) -> Result<()> {
        source.require_directory()?;
        target.require_directory()?;
        caller.require_writable()?;
        source.require_same_subtree(target)
    }

    /// `before_change` is shown the file that would move and then any that would be replaced, as
    /// in [`Exports::remove`]. Its check covers both directories.
    pub fn rename(
        &self,
        caller: &ExportCaller,
        old: EntryName<'_>,
        new: EntryName<'_>,
        observer: Option<&dyn NameObserver>,
        may_wait: MayWait,
        mut before_change: impl FnMut(&Node, EntryChange, &dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<Renamed> {
        may_wait.check();
        let (source, target) = (old.directory, new.directory);
        self.check_rename(caller, source, target)?;
        self.cache.make_room(source.fs(), may_wait.into())?;

        let mut directories: SmallVec<[&Node; 4]> = smallvec![source, target];
        directories.sort_by_key(|directory| directory.key());
        directories.dedup_by_key(|directory| directory.key());
        let mut locked: Option<Node> = None;
        let (updates, source_before, target_before, moved, replaced) = loop {
            let updates = lock_directories(&directories, locked.as_ref());
            let (source_before, target_before) = (source.change()?, target.change()?);
            let moved = self.entry_to_unlink(caller, &directories, source, old.name)?;
            let replaced = match self.entry_to_unlink(caller, &directories, target, new.name) {
                Err(Error::NoEnt) if self.is_state_dir(target, new.name) => {
                    return Err(Error::Access);
                }
                Err(Error::NoEnt) => None,
                found => Some(found?),
            };
            if (replaced.as_ref()).is_none_or(|it| !lacks_lock(observer, it, locked.as_ref())) {
                break (updates, source_before, target_before, moved, replaced);
            }
            drop(updates);
            locked = replaced;
        };
        // Renaming a file onto another of its own names does nothing.
        let is_change = replaced.as_ref().is_none_or(|it| it.key() != moved.key());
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
        let own_unlink = victim.as_ref().map(|it| OwnChange::of_links(it, -1));
        let is_directory = moved.file_type() == FileType::Directory;
        let observer = observer.filter(|_| is_change);
        let moving = (is_directory && observer.is_some()).then(|| self.publish_paths(&[old, new]));
        if is_directory {
            self.context.note_directory_move();
        }
        self.access.act_for(caller, need, || {
            let (old_name, new_name) = (old.name.as_bytes(), new.name.as_bytes());
            match fs::renameat(source.fd(), old_name, target.fd(), new_name) {
                // A directory and a file cannot replace each other (RFC 8881 section 18.26.3).
                Err(Errno::ISDIR | Errno::NOTDIR) => Err(Error::Exist),
                renamed => Ok(renamed?),
            }
        })?;
        if is_directory {
            self.context.note_directory_move();
        }
        self.report(observer, moving.as_ref(), || NameChange {
            kind: NameChangeKind::Renamed {
                to: self.entry_path(target, new.name),
                replaces: victim.is_some(),
            },
            file_type: moved.file_type(),
            entry: self.entry_path(source, old.name),
        });
        drop((moving, own_unlink));
        if let Some(own_move) = own_move {
            own_move.end_if(|| {
                let found = self.resolver.find_entry(target, new.name);
                found.is_ok_and(|found| found.handle.key() == moved.key())
            });
        }
        if is_change {
            self.resolver.note_renamed(target, new.name, &moved);
            directories.iter().for_each(|it| it.note_change());
            moved.note_change();
        }
        let since = |before, it: &Node| it.change().map(|after| ChangeInfo { before, after });
        let source_change = since(source_before, source)?;
        let target_change = since(target_before, target)?;
        drop(updates);
        drop(locked);

        let mut changed: SmallVec<[&Node; 4]> = directories.iter().copied().collect();
        changed.push(&moved);
        changed.extend(victim.as_ref().and_then(|it| self.note_unlinked(it)));
        let flush = Flush::of_metadata(caller, &changed);
        drop(changed);
        if let Some(victim) = victim {
            self.cache.release(victim);
        }
        Ok(Renamed {
            source_change,
            target_change,
            flush,
        })
    }
}
