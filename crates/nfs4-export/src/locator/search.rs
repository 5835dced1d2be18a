//! Searching a branch for files that have moved.
//!
//! One pass over the tree looks for all that are wanted. Whoever asks takes it a slice further, or
//! comes back later if another is doing so. Searches therefore hold one thread, briefly.

use super::{Walk, unless_absent};
use crate::lookup::{ENTRY_FLAGS, STAY_INSIDE};
use crate::namespace::Branch;
use crate::node::Found;
use crate::{Error, Exports, FileKey, Handle, Result};
use rustc_hash::FxHashMap;
use rustix::fs::{self, Mode};
use std::ops::ControlFlow;

/// In directory entries.
const SLICE: usize = 20_000;
const LONGEST_PASS: usize = 20_000_000;
const MOST_WANTED: usize = 65_536;

#[derive(Default)]
pub(crate) struct Search {
    pass: Option<Walk>,
    /// By inode number.
    wanted: FxHashMap<u64, Wanted>,
}

struct Wanted {
    key: FileKey,
    /// If not, the pass may already have gone by the file.
    since_start_of_pass: bool,
}

impl Exports {
    pub(super) fn search(&self, branch: &Branch, handle: &Handle) -> Result<Found> {
        let mut search = branch.search.try_lock().ok_or(Error::Searching)?;
        let Search { pass, wanted } = &mut *search;
        let (root, key) = (branch.root.key().inode, handle.key());
        if wanted.len() < MOST_WANTED {
            wanted
                .entry(key.inode)
                .or_insert(Wanted {
                    key,
                    since_start_of_pass: false,
                })
                .key = key;
        }
        let walk = pass.get_or_insert_with(|| {
            wanted
                .values_mut()
                .for_each(|it| it.since_start_of_pass = true);
            Walk::new()
        });

        let mut outcome = Ok(None);
        walk.advance(branch, &self.state_dir, SLICE, |entry| {
            let note = || {
                self.names
                    .note_entry(key.file_system, entry.parent, entry.name, entry.inode)
            };
            let Some(sought) = wanted.get(&entry.inode).map(|it| it.key) else {
                // One search mends the way to everything in a directory that has moved.
                if entry.may_be_directory() {
                    note();
                }
                return ControlFlow::Continue(());
            };
            let opened = fs::openat2(
                entry.directory,
                entry.name.as_bytes(),
                ENTRY_FLAGS,
                Mode::empty(),
                STAY_INSIDE,
            );
            let found = match unless_absent(
                opened
                    .map_err(Error::from)
                    .and_then(|fd| self.identify_in(branch, fd)),
            ) {
                Ok(Some(found)) if found.handle.key() == sought => found,
                Ok(_) => {
                    if entry.may_be_directory() {
                        note();
                    }
                    return ControlFlow::Continue(());
                }
                Err(error) => {
                    wanted
                        .values_mut()
                        .for_each(|it| it.since_start_of_pass = false);
                    outcome = Err(error);
                    return ControlFlow::Break(());
                }
            };
            note();
            wanted.remove(&entry.inode);
            if sought != key {
                return ControlFlow::Continue(());
            }
            outcome = Ok(Some(found));
            ControlFlow::Break(())
        })?;

        let mut missing = Vec::new();
        if wanted.is_empty() || walk.is_finished() || walk.entries_read >= LONGEST_PASS {
            missing.extend(
                wanted
                    .extract_if(|_, it| it.since_start_of_pass)
                    .map(|(_, it)| it.key),
            );
            *pass = None;
        }
        drop(search);
        for key in missing {
            // It may have been renamed through the server, behind the pass.
            if !self.is_where_hinted(branch, key)? {
                self.names.note_missing_under(root, key);
            }
        }
        match outcome? {
            Some(found) => Ok(found),
            None if self.names.is_missing_under(root, key) => Err(Error::Stale),
            None => Err(Error::Searching),
        }
    }
}
