//! READDIR.

mod entry;

pub use entry::Entry;

use super::*;
use crate::listing::{self, Listed, SortedNames};
use rustix::fs::{FileType, RawDir, RawDirEntry, SeekFrom};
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
        let mut show = |listed: Listed<'_>, is_fileid_exact, may_search| {
            let Ok(name) = Name::new(listed.name) else {
                return ControlFlow::Continue(());
            };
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
            return Ok(names.all(|listed| show(listed, true, Ok(())).is_continue()));
        }
        directory.status()?;

        // A descriptor has one position, so each listing needs its own.
        let (listing, may_search) = self.access.open_listing(caller, directory)?;
        let fs = directory.fs();
        let is_hidden = |inode| self.state_dir.is_at(fs.device(), inode);
        let show = |listed: Listed<'_>, is_fileid_exact| match is_hidden(listed.inode) {
            true => ControlFlow::Continue(()),
            false => show(listed, is_fileid_exact, may_search),
        };
        match fs.fs_type().has_lasting_offsets() {
            true => list_by_offset(directory, &listing, cookie, show),
            false => list_by_hash(directory, &listing, cookie, show),
        }
    }
}

/// `visit` is also told whether the inode number is what GETATTR would give.
fn list_by_offset(
    directory: &Node,
    listing: &OwnedFd,
    cookie: u64,
    mut visit: impl FnMut(Listed<'_>, bool) -> ControlFlow<()>,
) -> Result<bool> {
    let offset = listing::to_offset(cookie)?;
    if offset != 0 {
        fs::seek(listing, SeekFrom::Start(offset)).map_err(|_| Error::BadCookie)?;
    }
    let has_subvolumes = directory.fs().has_subvolumes();
    read_entries(listing, |entry| {
        let listed = Listed {
            name: entry.file_name().to_bytes(),
            inode: entry.ino(),
            cookie: listing::of_offset(entry.next_entry_cookie()),
            can_end_page: true,
        };
        let may_be_subvolume = has_subvolumes && entry.file_type() == FileType::Directory;
        visit(listed, !may_be_subvolume)
    })
}

/// Where offsets do not last, `d_ino` is not sure to be the inode number either. And a name from a
/// snapshot may be gone.
fn list_by_hash(
    directory: &Node,
    listing: &OwnedFd,
    cookie: u64,
    mut visit: impl FnMut(Listed<'_>, bool) -> ControlFlow<()>,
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
                let add = |entry: &RawDirEntry<'_>| {
                    let name = entry.file_name().to_bytes();
                    if Name::new(name).is_ok() {
                        add(listing::hash(name), name, entry.ino());
                    }
                    ControlFlow::Continue(())
                };
                read_entries(listing, add).map(drop)
            })
        })?;
        let mut names = snapshot.names.starting_at(first);
        if names.any(|listed| visit(listed, false).is_break()) {
            return Ok(false);
        }
        listing_cache.finish(&snapshot);
        next = snapshot.names.rest();
    }
    Ok(true)
}

/// Returns whether `visit` accepted every entry.
fn read_entries(
    listing: &OwnedFd,
    mut visit: impl FnMut(&RawDirEntry<'_>) -> ControlFlow<()>,
) -> Result<bool> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(listing, &mut buffer);
    while let Some(entry) = entries.next() {
        if visit(&entry?).is_break() {
            return Ok(false);
        }
    }
    Ok(true)
}
