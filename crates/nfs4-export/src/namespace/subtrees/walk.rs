//! Reading a tree breadth first, across subvolumes, in search of one that has moved.

use super::{Error, Result, StateDir};
use crate::name::Name;
use crate::resolve::{Subtree, unless_absent};
use crate::sys::{self, DIRECTORY_FLAGS, STAY_INSIDE, WANTED};
use rustix::fs::{self, AtFlags, FileType, RawDir};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How many directory entries are read before the search gives up.
const SEARCH_LIMIT: usize = 2_000_000;

/// Shows `look` the path of each directory that may start a subvolume, until it finds something.
pub(super) fn search_subvolumes<T>(
    subtree: &Subtree,
    state_dir: &StateDir,
    look: impl Fn(&Path) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let (base, mut budget) = (subtree.path()?, SEARCH_LIMIT);
    let mut pending = std::collections::VecDeque::from([PathBuf::from(".")]);
    let mut buffer = vec![std::mem::MaybeUninit::uninit(); 32 << 10];
    while let Some(path) = pending.pop_front() {
        let opened = sys::open_at(&subtree.directory, &path, DIRECTORY_FLAGS, STAY_INSIDE);
        let Some(directory) = unless_absent(opened.map_err(Error::from))? else {
            continue;
        };
        if state_dir.is(&sys::status_of(directory.as_fd())?) {
            continue;
        }
        let mut entries = RawDir::new(&directory, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
            let (name, file_type) = (entry.file_name().to_bytes(), entry.file_type());
            if Name::new(name).is_err() {
                continue;
            }
            let child = || path.join(std::ffi::OsStr::from_bytes(name));
            if matches!(file_type, FileType::Directory | FileType::Unknown) {
                pending.push_back(child());
            }
            if file_type == FileType::Directory
                && let Ok(status) = fs::statx(&directory, name, AtFlags::SYMLINK_NOFOLLOW, WANTED)
                && subtree.fs.may_be_root(&status)
                && let Some(found) = look(&base.join(child()))?
            {
                return Ok(Some(found));
            }
            budget -= 1;
            if budget == 0 {
                return Ok(None);
            }
        }
    }
    Ok(None)
}
