//! Reading a tree breadth first, across subvolumes, in search of one that has moved.

use crate::error::{Error, Result};
use crate::name::Name;
use crate::resolve::{Subtree, unless_absent};
use crate::state_dir::StateDir;
use crate::sys::{self, DIRECTORY_FLAGS, STAY_INSIDE};
use rustix::fs::{FileType, RawDir};
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) struct Walk {
    /// Directories, relative to the root.
    pending: VecDeque<PathBuf>,
}

pub(crate) struct Visited<'a> {
    pub(crate) directory: BorrowedFd<'a>,
    directory_path: &'a Path,
    pub(crate) name: Name<'a>,
    pub(crate) file_type: FileType,
}

impl Visited<'_> {
    pub(crate) fn path(&self) -> PathBuf {
        self.directory_path
            .join(OsStr::from_bytes(self.name.as_bytes()))
    }

    fn may_be_directory(&self) -> bool {
        matches!(self.file_type, FileType::Directory | FileType::Unknown)
    }
}

impl Walk {
    pub(super) fn across_subvolumes() -> Self {
        Self {
            pending: [".".into()].into(),
        }
    }

    /// Shows `visit` up to `budget` entries.
    pub(crate) fn advance(
        mut self,
        subtree: &Subtree,
        state_dir: &StateDir,
        mut budget: usize,
        mut visit: impl FnMut(&Visited<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
        while let Some(path) = self.pending.pop_front() {
            let opened = sys::open_at(&subtree.directory, &path, DIRECTORY_FLAGS, STAY_INSIDE);
            let Some(directory) = unless_absent(opened.map_err(Error::from))? else {
                continue;
            };
            if state_dir.is(&sys::status_of(directory.as_fd())?) {
                continue;
            }
            let mut entries = RawDir::new(&directory, &mut buffer);
            while let Some(Ok(entry)) = entries.next() {
                let Ok(name) = Name::new(entry.file_name().to_bytes()) else {
                    continue;
                };
                let visited = Visited {
                    directory: directory.as_fd(),
                    directory_path: &path,
                    name,
                    file_type: entry.file_type(),
                };
                if visited.may_be_directory() {
                    self.pending.push_back(visited.path());
                }
                budget = budget.saturating_sub(1);
                if visit(&visited).is_break() || budget == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
