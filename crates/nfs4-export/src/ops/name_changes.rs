//! Reporting the changes of names in the order in which they were made.
//!
//! A change is reported while its directory is locked, which orders it within that directory. It
//! also precedes the removal of that directory, which takes the same lock. And it follows the
//! creation or rename of any directory above it, for whose report it waits (`changing_paths.rs`).

use super::changing_paths::Published;
use super::*;
use parking_lot::MutexGuard;
use smallvec::SmallVec;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Is told of each name that is made, removed or moved, before that reaches the disk.
pub trait NameObserver: Sync {
    /// Must not wait. It gives the change its place among the others, and then checks
    /// `are_paths_current`. If not, it drops the change, returns false, and is told again.
    fn note(&self, change: &NameChange<'_>, are_paths_current: &dyn Fn() -> bool) -> bool;
}

pub struct NameChange<'a> {
    pub kind: NameChangeKind<'a>,
    pub file_type: FileType,
    pub entry: EntryPath<'a>,
}

pub enum NameChangeKind<'a> {
    Created {
        link_text: Option<&'a [u8]>,
    },
    Linked {
        source: Option<Arc<Path>>,
        inode: u64,
    },
    Removed,
    Renamed {
        to: EntryPath<'a>,
        replaces: bool,
    },
}

pub struct EntryPath<'a> {
    pub directory: &'a Node,
    /// `None` if it is too long for the kernel to tell.
    pub directory_path: Option<Arc<Path>>,
    pub name: Name<'a>,
}

impl NameChange<'_> {
    /// The paths that a change of a directory above them would affect.
    fn paths(&self) -> [Option<&Path>; 2] {
        let other = match &self.kind {
            NameChangeKind::Linked { source, .. } => source.as_deref(),
            NameChangeKind::Renamed { to, .. } => to.directory_path.as_deref(),
            NameChangeKind::Created { .. } | NameChangeKind::Removed => None,
        };
        [self.entry.directory_path.as_deref(), other]
    }
}

/// Takes the update locks of `parents` and of a directory that is to be unlinked, by key.
pub(super) fn lock_directories<'a>(
    parents: &[&'a Node],
    unlinked: Option<&'a Node>,
) -> SmallVec<[MutexGuard<'a, ()>; 3]> {
    let mut all: SmallVec<[&Node; 3]> = parents.iter().copied().chain(unlinked).collect();
    all.sort_by_key(|directory| directory.key());
    all.dedup_by_key(|directory| directory.key());
    all.into_iter().map(Node::lock_for_update).collect()
}

/// Whether the locks must be taken again with `victim`'s, for the reports of its last entries.
pub(super) fn lacks_lock(
    observer: Option<&dyn NameObserver>,
    victim: &Node,
    locked: Option<&Node>,
) -> bool {
    observer.is_some()
        && victim.file_type() == FileType::Directory
        && locked.is_none_or(|it| it.key() != victim.key())
}

impl Exports {
    pub(super) fn entry_path<'a>(&self, directory: &'a Node, name: Name<'a>) -> EntryPath<'a> {
        EntryPath {
            directory,
            directory_path: self.current_path(directory, Wait::allowed()).ok(),
            name,
        }
    }

    /// Call it before a directory gains or changes its name, with all update locks taken. Keep the
    /// result until that has been reported.
    pub(super) fn publish_paths(&self, entries: &[EntryName<'_>]) -> Published<'_> {
        let path = |entry: &EntryName<'_>| {
            let directory = self.current_path(entry.directory, Wait::allowed()).ok()?;
            Some(directory.join(OsStr::from_bytes(entry.name.as_bytes())))
        };
        let file_system = entries[0].directory.key().file_system;
        (self.changing_paths).publish(file_system, || entries.iter().filter_map(path).collect())
    }

    /// Call it with the entry's directory locked. A change that is `published` has waited already.
    pub(super) fn report<'a>(
        &self,
        observer: Option<&dyn NameObserver>,
        published: Option<&Published<'_>>,
        describe: impl Fn() -> NameChange<'a>,
    ) {
        let Some(observer) = observer else { return };
        loop {
            let moves = self.context.directory_moves();
            let change = describe();
            let file_system = change.entry.directory.key().file_system;
            if published.is_none()
                && self
                    .changing_paths
                    .wait_for_one_above(file_system, change.paths())
            {
                continue;
            }
            if observer.note(&change, &|| self.context.directory_moves() == moves) {
                return;
            }
        }
    }
}
