//! RENAME.

use super::remove::require_same_export;
use super::{EntryChange, Exports};
use crate::access::Need;
use crate::change::ChangeInfo;
use crate::coherence::OwnChange;
use crate::credentials::ExportCaller;
use crate::durability::Flush;
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::name::Name;
use crate::threads::MayWait;
use rustix::fs;
use rustix::io::Errno;
use smallvec::{SmallVec, smallvec};

#[derive(Debug)]
#[must_use]
pub struct Renamed {
    pub source_change: ChangeInfo,
    pub target_change: ChangeInfo,
    pub flush: Flush,
}

impl Exports {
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
        self.access.act_for(caller, need, || {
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
                let found = self.resolver.find_entry(target, new_name);
                found.is_ok_and(|found| found.handle.key() == moved.key())
            });
        }
        if is_change {
            self.resolver.note_renamed(target, new_name, &moved);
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
}
