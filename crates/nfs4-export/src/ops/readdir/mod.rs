//! READDIR.

mod batch;
mod entry;

pub use entry::Entry;

use super::*;
use crate::listing::{self, Listed, SortedNames};
use crate::resolve::ListedFile;
use batch::{Batch, DirEntry, SHORTEST_SHARED};
use entry::{Demand, Page};
use rustix::fs::{RawDir, RawDirEntry, SeekFrom};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;

impl Exports {
    /// Shows `visit` the entries after `cookie` (0 for all) until it breaks off. Returns whether
    /// it accepted every one, which is the end of the directory.
    pub fn readdir(
        &self,
        caller: &ExportCaller,
        directory: &Node,
        cookie: u64,
        may_wait: MayWait,
        mut visit: impl FnMut(&Entry<'_>) -> ControlFlow<()>,
    ) -> Result<bool> {
        may_wait.check();
        directory.require_directory()?;
        let table = self.table.snapshot();
        let page = Page::new();
        let mut show = |listed: Listed<'_>, is_fileid_exact, may_search, ahead: Option<&_>| {
            let Ok(name) = Name::new(listed.name) else {
                return ControlFlow::Continue(());
            };
            page.demand.set(Demand::Nothing);
            visit(&Entry {
                name,
                cookie: listed.cookie,
                can_end_page: listed.can_end_page,
                fileid: listed.inode,
                is_fileid_exact,
                exports: self,
                may_wait,
                peer: caller.peer(),
                directory,
                may_search,
                may_be_referral: table.has_referral_named(listed.name),
                page: &page,
                examined_ahead: ahead,
            })
        };
        if directory.is_virtual() {
            let first = listing::to_hash(cookie, true)?;
            let names = SortedNames::collect(first, usize::MAX, |add| {
                for (name, fileid) in self.table.virtual_entries(caller.peer(), directory)? {
                    add(listing::hash(&name), &name, fileid);
                }
                Ok::<_, Error>(())
            })?;
            let mut names = names.starting_at(first);
            return Ok(names.all(|listed| show(listed, true, Ok(()), None).is_continue()));
        }
        directory.status()?;

        // A descriptor has one position, so each listing needs its own.
        let (listing, may_search) = self.access.open_listing(caller, directory)?;
        let fs = directory.fs();
        let is_hidden = |inode| self.state_dir.is_at(fs.device(), inode);
        let mut show =
            |listed: Listed<'_>, is_fileid_exact, ahead: Option<&ListedFile>| match is_hidden(
                listed.inode,
            ) {
                true => ControlFlow::Continue(()),
                false => show(listed, is_fileid_exact, may_search, ahead),
            };
        if !fs.fs_type().has_lasting_offsets() {
            return list_by_hash(directory, &listing, cookie, |it| show(it, false, None));
        }
        let offset = listing::to_offset(cookie)?;
        if offset != 0 {
            fs::seek(&listing, SeekFrom::Start(offset)).map_err(|_| Error::BadCookie)?;
        }
        self.list_by_offset(directory, &listing, &page, |entry, ahead| {
            let listed = Listed {
                name: entry.name,
                inode: entry.inode,
                cookie: listing::of_offset(entry.next_offset),
                can_end_page: true,
            };
            let may_be_subvolume = fs.has_subvolumes() && entry.is_directory;
            show(listed, !may_be_subvolume, ahead)
        })
    }

    /// Returns whether `visit` accepted every entry.
    fn list_by_offset(
        &self,
        directory: &Node,
        listing: &OwnedFd,
        page: &Page,
        mut visit: impl FnMut(DirEntry<'_>, Option<&ListedFile>) -> ControlFlow<()>,
    ) -> Result<bool> {
        // What is read beyond the end of the page is wasted, so the buffer is small.
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let mut entries = RawDir::new(listing, &mut buffer);
        let fs = directory.fs();
        let can_have_help = fs.has_unique_numbers() && fs.pools().has_idle_listing_helpers();
        while let Some(entry) = entries.next() {
            if visit(DirEntry::of(&entry?), None).is_break() {
                return Ok(false);
            }
            let (mut left, demand) = (page.expected.take(), page.demand.get());
            if !can_have_help || left < SHORTEST_SHARED || demand == Demand::Nothing {
                continue;
            }
            let (mut batches, mut is_at_end) = (Vec::new(), false);
            while left != 0 && !is_at_end {
                let mut batch = Batch::new();
                while batch.len() < left && !batch.is_full() && !is_at_end {
                    match entries.next() {
                        Some(entry) => batch.push(DirEntry::of(&entry?)),
                        None => is_at_end = true,
                    }
                }
                left -= batch.len();
                let batch = Arc::new(batch);
                if batch.len() >= SHORTEST_SHARED {
                    let needs_handle = demand == Demand::Handle;
                    batch.ask_for_help(&self.resolver, directory, page.listed_at, needs_handle);
                }
                batches.push(batch);
            }
            let mut ahead = batches.iter().flat_map(|batch| batch.entries());
            if ahead.any(|(entry, examined)| visit(entry, examined).is_break()) {
                batches.iter().for_each(|batch| batch.abandon());
                return Ok(false);
            }
            if is_at_end {
                break;
            }
        }
        Ok(true)
    }
}

/// Where offsets do not last, `d_ino` is not sure to be the inode number either. And a name from a
/// snapshot may be gone.
fn list_by_hash(
    directory: &Node,
    listing: &OwnedFd,
    cookie: u64,
    mut visit: impl FnMut(Listed<'_>) -> ControlFlow<()>,
) -> Result<bool> {
    let was_hashed = directory.fs().fs_type() == FsType::Overlay;
    let (mut next, mut is_rewound) = (Some(listing::to_hash(cookie, was_hashed)?), true);
    while let Some(first) = next {
        let listing_cache = directory.listing_cache();
        let (change, invalidate) = (|| directory.change(), || directory.invalidate_change());
        let snapshot = listing_cache.starting_at(first, change, invalidate, |max_bytes| {
            if !std::mem::take(&mut is_rewound) {
                fs::seek(listing, SeekFrom::Start(0))?;
            }
            SortedNames::collect(first, max_bytes, |add| {
                read_entries(listing, |entry| {
                    let name = entry.file_name().to_bytes();
                    if Name::new(name).is_ok() {
                        add(listing::hash(name), name, entry.ino());
                    }
                })
            })
        })?;
        let mut names = snapshot.names.starting_at(first);
        if names.any(|listed| visit(listed).is_break()) {
            return Ok(false);
        }
        listing_cache.finish(&snapshot);
        next = snapshot.names.rest();
    }
    Ok(true)
}

fn read_entries(listing: &OwnedFd, mut visit: impl FnMut(&RawDirEntry<'_>)) -> Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(listing, &mut buffer);
    while let Some(entry) = entries.next() {
        visit(&entry?);
    }
    Ok(())
}
