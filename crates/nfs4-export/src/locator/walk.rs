//! Reading a tree breadth first, a bounded piece at a time.

use super::unless_absent;
use crate::lookup::STAY_INSIDE;
use crate::namespace::{Branch, DIRECTORY_FLAGS};
use crate::state_dir::StateDir;
use crate::{Error, Name, Result, attributes};
use rustix::fs::{self, FileType, Mode, RawDir, SeekFrom};
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) struct Walk {
    /// Directories, relative to the root, each with the offset to go on from.
    pending: VecDeque<(PathBuf, u64)>,
    enters_subvolumes: bool,
    pub(super) entries_read: usize,
}

pub(crate) struct Visited<'a> {
    pub(crate) directory: BorrowedFd<'a>,
    directory_path: &'a Path,
    pub(crate) parent: u64,
    pub(crate) name: Name<'a>,
    pub(crate) inode: u64,
    pub(crate) file_type: FileType,
}

impl Visited<'_> {
    pub(crate) fn path(&self) -> PathBuf {
        self.directory_path
            .join(OsStr::from_bytes(self.name.as_bytes()))
    }

    pub(super) fn may_be_directory(&self) -> bool {
        matches!(self.file_type, FileType::Directory | FileType::Unknown)
    }
}

impl Walk {
    pub(super) fn new() -> Self {
        Self {
            pending: [(".".into(), 0)].into(),
            enters_subvolumes: false,
            entries_read: 0,
        }
    }

    pub(crate) fn across_subvolumes() -> Self {
        Self {
            enters_subvolumes: true,
            ..Self::new()
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.pending.is_empty()
    }

    /// Shows `visit` up to `budget` further entries.
    pub(crate) fn advance(
        &mut self,
        branch: &Branch,
        state_dir: &StateDir,
        budget: usize,
        mut visit: impl FnMut(&Visited<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let end = self.entries_read + budget;
        let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
        while let Some((path, offset)) = self.pending.front().cloned() {
            let opened = fs::openat2(
                &branch.directory,
                &path,
                DIRECTORY_FLAGS,
                Mode::empty(),
                STAY_INSIDE,
            );
            if let Some(directory) = unless_absent(opened.map_err(Error::from))? {
                let status = attributes::status_of(directory.as_fd())?;
                let is_inside =
                    self.enters_subvolumes || attributes::device(&status) == branch.volume.device;
                let is_readable = is_inside
                    && !state_dir.is(&status)
                    && fs::seek(&directory, SeekFrom::Start(offset)).is_ok();
                let mut entries = RawDir::new(&directory, &mut buffer);
                while is_readable && let Some(Ok(entry)) = entries.next() {
                    self.entries_read += 1;
                    self.pending[0].1 = entry.next_entry_cookie();
                    let Ok(name) = Name::new(entry.file_name().to_bytes()) else {
                        continue;
                    };
                    let visited = Visited {
                        directory: directory.as_fd(),
                        directory_path: &path,
                        parent: status.stx_ino,
                        name,
                        inode: entry.ino(),
                        file_type: entry.file_type(),
                    };
                    if visited.may_be_directory() {
                        self.pending.push_back((visited.path(), 0));
                    }
                    if visit(&visited).is_break() || self.entries_read >= end {
                        return Ok(());
                    }
                }
            }
            self.pending.pop_front();
        }
        Ok(())
    }
}
