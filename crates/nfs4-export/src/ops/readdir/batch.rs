//! Examining the entries of a large page on more than one core.
//!
//! A listing works through a batch from the front, and a helper from the back. The listing never waits
//! for the helper: it examines whatever it finds undone.

use crate::fs::Node;
use crate::name::Name;
use crate::resolve::{ListedFile, Resolver};
use rustix::fs::{FileType, RawDirEntry};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

const LONGEST_BATCH: usize = 64;
/// Fewer entries take less time than waking a helper.
pub(super) const SHORTEST_SHARED: usize = 32;

/// An entry as `getdents64` gives it.
pub(super) struct DirEntry<'a> {
    pub(super) name: &'a [u8],
    pub(super) inode: u64,
    pub(super) next_offset: u64,
    pub(super) is_directory: bool,
}

impl<'a> DirEntry<'a> {
    pub(super) fn of(entry: &'a RawDirEntry<'_>) -> Self {
        Self {
            name: entry.file_name().to_bytes(),
            inode: entry.ino(),
            next_offset: entry.next_entry_cookie(),
            is_directory: entry.file_type() == FileType::Directory,
        }
    }
}

struct Slot {
    name: Range<usize>,
    inode: u64,
    next_offset: u64,
    is_directory: bool,
    examined: OnceLock<ListedFile>,
}

pub(super) struct Batch {
    names: Vec<u8>,
    slots: Vec<Slot>,
    /// How many entries the listing has taken.
    taken: AtomicUsize,
}

impl Batch {
    pub(super) fn new() -> Self {
        Self {
            names: Vec::new(),
            slots: Vec::with_capacity(LONGEST_BATCH),
            taken: AtomicUsize::new(0),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() == LONGEST_BATCH
    }

    pub(super) fn push(&mut self, entry: DirEntry<'_>) {
        let start = self.names.len();
        self.names.extend_from_slice(entry.name);
        self.slots.push(Slot {
            name: start..self.names.len(),
            inode: entry.inode,
            next_offset: entry.next_offset,
            is_directory: entry.is_directory,
            examined: OnceLock::new(),
        });
    }

    /// Gives each entry, with what a helper has found if one was there first.
    pub(super) fn entries(&self) -> impl Iterator<Item = (DirEntry<'_>, Option<&ListedFile>)> {
        self.slots.iter().zip(1..).map(|(slot, taken)| {
            self.taken.store(taken, Relaxed);
            let entry = DirEntry {
                name: &self.names[slot.name.clone()],
                inode: slot.inode,
                next_offset: slot.next_offset,
                is_directory: slot.is_directory,
            };
            (entry, slot.examined.get())
        })
    }

    /// Stops the helper.
    pub(super) fn abandon(&self) {
        self.taken.store(usize::MAX, Relaxed);
    }

    /// The arguments are those of [`Resolver::examine_listed`].
    pub(super) fn ask_for_help(
        self: &Arc<Self>,
        resolver: &Arc<Resolver>,
        directory: &Node,
        listed_at: u64,
        needs_handle: bool,
    ) {
        let helpers = directory.fs().pools().listing_helpers();
        let (batch, resolver, directory) = (
            Arc::downgrade(self),
            Arc::clone(resolver),
            directory.clone(),
        );
        helpers.submit(Box::new(move || {
            let Some(batch) = batch.upgrade() else { return };
            for (index, slot) in batch.slots.iter().enumerate().rev() {
                if index < batch.taken.load(Relaxed) {
                    break;
                }
                if let Ok(name) = Name::new(&batch.names[slot.name.clone()])
                    && let Some(file) = resolver.examine_listed(
                        &directory,
                        name,
                        slot.inode,
                        listed_at,
                        needs_handle,
                    )
                {
                    slot.examined.get_or_init(|| file);
                }
            }
        }));
    }
}
