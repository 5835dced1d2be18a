//! Reporting the changes of names in the order in which they were made.
//!
//! A change is reported while its directory is locked, which orders it within that directory. The
//! rename of a directory changes the paths in others too, so reports wait for that rename's.

use super::*;
use parking_lot::MutexGuard;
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
    Created { link_text: Option<&'a [u8]> },
    Linked { source: Option<Arc<Path>> },
    Removed,
    Renamed { to: EntryPath<'a>, replaces: bool },
}

pub struct EntryPath<'a> {
    pub directory: &'a Node,
    /// `None` if it is too long for the kernel to tell.
    pub directory_path: Option<Arc<Path>>,
    pub name: Name<'a>,
}

/// The rename of a directory, from before the system call until it has been reported.
pub(super) struct DirectoryMove<'a> {
    context: &'a FsContext,
    _reporting: Option<MutexGuard<'a, ()>>,
}

impl<'a> DirectoryMove<'a> {
    pub(super) fn begin(parent: &'a Node, is_observed: bool) -> Self {
        let _reporting = is_observed.then(|| parent.fs().moving_directory.lock());
        let context = parent.fs().context();
        context.note_directory_move();
        Self {
            context,
            _reporting,
        }
    }

    pub(super) fn note_made(&self) {
        self.context.note_directory_move();
    }
}

impl Exports {
    pub(super) fn entry_path<'a>(&self, directory: &'a Node, name: Name<'a>) -> EntryPath<'a> {
        EntryPath {
            directory,
            directory_path: self.current_path(directory, Wait::allowed()).ok(),
            name,
        }
    }

    /// Call it with `directory` locked.
    pub(super) fn report<'a>(
        &self,
        observer: Option<&dyn NameObserver>,
        directory: &Node,
        own_move: Option<&DirectoryMove<'_>>,
        describe: impl Fn() -> NameChange<'a>,
    ) {
        let Some(observer) = observer else { return };
        let moving = &directory.fs().moving_directory;
        loop {
            let moves = self.context.directory_moves();
            if own_move.is_none() && moving.is_locked() {
                drop(moving.lock());
            }
            if observer.note(&describe(), &|| self.context.directory_moves() == moves) {
                return;
            }
        }
    }
}
