//! Going over a tree in rounds, a bounded piece at a time, until a round finds nothing changed.
//!
//! A round goes depth first by descriptors, so neither the depth nor the renaming of a directory that
//! it is in matters. It reads again only the directories that have changed since the last round, or
//! that had a wanted inode number. Where watches tell which those are, it goes to no others.

use super::listings::{Listing, Listings, OPEN_COST, RoundPlan, fingerprint};
use super::throttle::ScanThrottle;
use super::{Error, Result, SearchSlice};
use crate::name_index::ParentAndName;
use crate::records::{Dentry, is_settled};
use crate::resolve::Subtree;
use crate::sys::{self, DIRECTORY_FLAGS, ENTRY_FLAGS, FileType, STAY_INSIDE, Timestamp};
use rustc_hash::FxHashSet;
use rustix::fs::{self, Dir, DirEntry, Mode, ResolveFlags, Statx};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// How many directories a round keeps open. Deeper down, it goes back up through `..`.
const OPEN_LEVELS: usize = 8;
/// How often a directory is read again at once because a subdirectory has left it.
const REREADS: u8 = 8;

/// How far a round can be trusted, best first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Round {
    /// Each directory was as the round before had left it.
    #[default]
    Quiet,
    Changed,
    /// An entry went away before it could be opened.
    Missed,
    /// The round could not go on.
    Broken,
}

#[derive(Default)]
pub(super) struct TreeScan {
    pub(super) throttle: ScanThrottle,
    listings: Listings,
    levels: Vec<Level>,
    plan: RoundPlan,
    /// The path that is tried first.
    likely_path: Vec<Arc<[u8]>>,
    round: Round,
    has_disk_error: bool,
}

struct Level {
    directory: Option<OwnedFd>,
    inode: u64,
    number: u64,
    parent_and_name: ParentAndName,
    /// Becomes the listing's `is_complete`.
    is_complete: bool,
    reading: Option<Reading>,
    /// Subdirectories, of which the last is next.
    pending: Vec<Arc<[u8]>>,
    rereads: u8,
}

struct Reading {
    entries: Option<Dir>,
    listing: Listing,
    /// Whether entries have their files' inode numbers, once that is known.
    has_true_numbers: Option<bool>,
}

impl TreeScan {
    pub(super) fn is_in_round(&self) -> bool {
        !self.levels.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.listings.bytes()
    }

    pub(super) fn plan(&mut self, inodes: Option<Vec<u64>>) -> RoundPlan {
        self.listings.plan(inodes)
    }

    /// Whether a part of the tree could not be read in the last round.
    pub(super) fn has_disk_error(&self) -> bool {
        self.has_disk_error
    }

    pub(super) fn begin_round(
        &mut self,
        subtree: &Subtree,
        plan: RoundPlan,
        likely_path: Vec<Arc<[u8]>>,
    ) -> Result<()> {
        let root = subtree.open_root()?;
        (self.round, self.has_disk_error) = (Round::Quiet, false);
        (self.plan, self.likely_path) = (plan, likely_path);
        let status = sys::status_of(root.fd.as_fd())?;
        // The root is its own parent.
        let (parent, name) = (root.handle.key().inode, Arc::default());
        let itself = ParentAndName { parent, name };
        self.enter(subtree, root.fd, status, parent, itself)
    }

    pub(super) fn abandon_round(&mut self) {
        self.levels.clear();
        self.plan = RoundPlan::default();
    }

    /// Goes on until the round ends, the budget is spent or the slice is done. After an error the
    /// round must be abandoned.
    pub(super) fn advance(
        &mut self,
        budget: &mut usize,
        slice: &mut SearchSlice<'_>,
    ) -> Result<Option<Round>> {
        while let Some(level) = self.levels.last_mut() {
            if *budget == 0 || slice.is_done() {
                return Ok(None);
            }
            let cost = match &mut level.reading {
                Some(reading) => match reading.entries.as_mut().and_then(Iterator::next) {
                    Some(Ok(entry)) => self.take_entry(&entry, slice)?,
                    Some(Err(errno)) => {
                        (reading.entries, reading.listing.ctime) = (None, None);
                        self.note_failure(errno.into()).map(|()| 1)?
                    }
                    None => self.end_reading(),
                },
                None => match level.pending.pop() {
                    Some(name) => self.descend(name, slice).map(|()| OPEN_COST)?,
                    None => self.ascend().map(|()| 1)?,
                },
            };
            *budget = budget.saturating_sub(cost);
        }
        self.listings.end_round(std::mem::take(&mut self.plan));
        Ok(Some(self.round))
    }

    fn enter(
        &mut self,
        subtree: &Subtree,
        fd: OwnedFd,
        mut status: Statx,
        number: u64,
        parent_and_name: ParentAndName,
    ) -> Result<()> {
        // A rename leaves a directory's times alone on exfat-fuse, and can on mergerfs.
        let is_plain = subtree.fs.fs_type().has_plain_directories();
        let is_current = self.listings.is_current(number);
        let is_skipped = is_current && !self.plan.is_due(number);
        if let Some(listing) = self.listings.get_mut(number) {
            (listing.parent_and_name, listing.is_complete) = (parent_and_name.clone(), is_skipped);
        }
        if is_skipped {
            return Ok(());
        }
        // Where files are recorded, a copy-up can change an inode number without an event.
        if is_plain && subtree.fs.registry().is_none() && self.listings.watch(fd.as_fd(), number) {
            status = sys::status_of(fd.as_fd())?;
        }
        let ctime = is_settled(status.stx_ctime).then(|| Timestamp::of(status.stx_ctime));
        if let Some(level) = self.levels.iter_mut().nth_back(OPEN_LEVELS - 1) {
            level.directory = None;
        }
        self.levels.push(Level {
            directory: Some(fd),
            inode: status.stx_ino,
            number,
            parent_and_name,
            is_complete: true,
            reading: None,
            pending: Vec::new(),
            rereads: 0,
        });
        let due = self.plan.enter(number).to_vec();
        let is_trusted = is_plain && !self.plan.must_read(number);
        self.level().pending = match self.listings.get_mut(number).filter(|_| is_trusted) {
            Some(_) if is_current => due,
            Some(listing) if ctime.is_some() && listing.ctime == ctime => {
                listing.subdirectories.clone()
            }
            _ => return self.begin_reading(subtree, ctime),
        };
        Ok(())
    }

    fn begin_reading(&mut self, subtree: &Subtree, mut ctime: Option<Timestamp>) -> Result<()> {
        let opened = fs::openat(self.directory(), c".", DIRECTORY_FLAGS, Mode::empty());
        let entries = opened.and_then(Dir::new).map_err(Error::from);
        if let Err(error) = entries {
            ctime = ctime.filter(|_| error == Error::Access);
            self.note_failure(error)?;
        }
        let listing = Listing {
            parent_and_name: self.level().parent_and_name.clone(),
            ctime,
            needs_ctime: entries.is_err(),
            ..Listing::default()
        };
        self.level().reading = Some(Reading {
            entries: entries.ok(),
            listing,
            // The entries of an overlay's directory come from several layers.
            has_true_numbers: (subtree.fs.fs_type().has_plain_directories())
                .then(|| !subtree.fs.is_overlay()),
        });
        Ok(())
    }

    /// Returns the cost.
    fn take_entry(&mut self, entry: &DirEntry, slice: &mut SearchSlice<'_>) -> Result<usize> {
        let name = entry.file_name().to_bytes();
        if name == b"." || name == b".." {
            return Ok(1);
        }
        let reading = self.reading();
        let digest = &mut reading.listing.digest;
        *digest = digest.wrapping_add(crate::handle::stable_hash(&[name]));
        let has_true_numbers = reading.has_true_numbers == Some(true);
        match entry.file_type() {
            fs::FileType::Directory => reading.listing.subdirectories.push(name.into()),
            fs::FileType::Unknown => return self.examine(entry, slice),
            _ if has_true_numbers && !slice.wants(entry.ino()) => {
                reading.listing.files.push(fingerprint(entry.ino()));
            }
            _ => return self.examine(entry, slice),
        }
        Ok(1)
    }

    fn examine(&mut self, entry: &DirEntry, slice: &mut SearchSlice<'_>) -> Result<usize> {
        let (fs, name) = (&slice.subtree.fs, entry.file_name().to_bytes());
        match self.open(name) {
            Ok((_, status)) if sys::file_type(&status) == FileType::Directory => {
                self.reading().listing.subdirectories.push(name.into());
            }
            Ok((file, status)) => {
                let is_true = entry.ino() == status.stx_ino;
                let reading = self.reading();
                reading.has_true_numbers.get_or_insert(is_true);
                reading.listing.files.push(fingerprint(status.stx_ino));
                // The copy-up of such a file changes its number.
                reading.listing.needs_ctime |= fs.is_overlay() && status.stx_nlink > 1;
                if slice.wants(status.stx_ino) {
                    slice.visit(self.dentry(name), &file, &status)?;
                }
            }
            Err(error) => {
                let listing = &mut self.reading().listing;
                listing.files.push(fingerprint(entry.ino()));
                listing.needs_ctime = true;
                if error == Error::NoEnt && fs.is_local() {
                    slice.note_missed(entry.ino());
                }
                if error == Error::Io {
                    listing.ctime = None;
                }
                self.note_failure(error)?;
            }
        }
        Ok(OPEN_COST)
    }

    /// Returns the cost.
    fn end_reading(&mut self) -> usize {
        let level = self.levels.last_mut().expect("a round is under way");
        let mut new = level.reading.take().expect("it is being read").listing;
        new.files.sort_unstable();
        new.files.shrink_to_fit();
        let old = self.listings.get_mut(level.number).map(|it| &*it);
        let is_same = |old: &Listing| (old.ctime, old.digest) == (new.ctime, new.digest);
        if new.ctime.is_none() || !old.is_some_and(is_same) {
            self.round = self.round.max(Round::Changed);
        }
        // A new subdirectory is likeliest to hold a file that is being moved, and to go again, so it
        // comes first.
        let known: FxHashSet<_> = old.iter().flat_map(|it| &it.subdirectories).collect();
        let subdirectories = new.subdirectories.iter().cloned();
        let (stayed, came): (Vec<_>, Vec<_>) = subdirectories.partition(|it| known.contains(it));
        if level.rereads == 0 {
            level.pending = stayed;
        }
        level.pending.extend(came);
        self.listings.insert(level.number, new);

        let likely = self.likely_path.get(self.levels.len() - 1).cloned();
        let pending = &mut self.level().pending;
        if let Some(at) = pending.iter().position(|it| Some(it) == likely.as_ref()) {
            pending[at..].rotate_left(1);
        }
        1
    }

    fn descend(&mut self, name: Arc<[u8]>, slice: &mut SearchSlice<'_>) -> Result<()> {
        let subtree = slice.subtree;
        let (directory, status) = match self.open(&name) {
            Ok(opened) => opened,
            Err(error) => {
                self.note_failure(error)?;
                if error == Error::NoEnt && self.level().rereads < REREADS {
                    self.level().rereads += 1;
                    self.begin_reading(subtree, None)?;
                }
                return Ok(());
            }
        };
        // A FUSE daemon that follows symlinks can make a loop.
        let is_loop = self.levels.iter().any(|it| it.inode == status.stx_ino)
            && !subtree.fs.fs_type().has_plain_directories();
        let parent = self.level().number;
        match slice.visit(self.dentry(&name), &directory, &status)? {
            Some(number) if !is_loop => {
                let entry = ParentAndName { parent, name };
                self.enter(subtree, directory, status, number, entry)
            }
            _ => {
                self.level().is_complete = false;
                Ok(())
            }
        }
    }

    fn ascend(&mut self) -> Result<()> {
        let left = self.levels.pop().expect("a round is under way");
        if let Some(listing) = self.listings.get_mut(left.number) {
            listing.is_complete = left.is_complete && !listing.needs_ctime;
        }
        let closed_parent = self.levels.last_mut().filter(|it| it.directory.is_none());
        let (Some(left), Some(level)) = (left.directory, closed_parent) else {
            return Ok(());
        };
        match open(left.as_fd(), b"..", ResolveFlags::NO_XDEV) {
            Ok((parent, status)) if status.stx_ino == level.inode => level.directory = Some(parent),
            Err(error @ (Error::Delay | Error::Io)) => return Err(error),
            _ => {
                self.round = Round::Broken;
                self.levels.clear();
            }
        }
        Ok(())
    }

    /// A shortage of descriptors or a disk error must not pass for a file that is not there.
    fn note_failure(&mut self, error: Error) -> Result<()> {
        self.level().is_complete = false;
        match error {
            Error::Delay => return Err(error),
            Error::Io => self.has_disk_error = true,
            Error::NoEnt | Error::Stale => self.round = self.round.max(Round::Missed),
            _ => {}
        }
        Ok(())
    }

    fn open(&self, name: &[u8]) -> Result<(OwnedFd, Statx)> {
        open(self.directory(), name, STAY_INSIDE)
    }

    fn dentry<'a>(&'a self, name: &'a [u8]) -> Dentry<'a> {
        Dentry {
            directory: self.directory(),
            parent: self.levels[self.levels.len() - 1].number,
            name,
        }
    }

    fn directory(&self) -> BorrowedFd<'_> {
        let directory = self.levels.last().and_then(|it| it.directory.as_ref());
        directory.expect("the deepest level is open").as_fd()
    }

    fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("a round is under way")
    }

    fn reading(&mut self) -> &mut Reading {
        self.level().reading.as_mut().expect("it is being read")
    }
}

fn open(directory: BorrowedFd<'_>, name: &[u8], how: ResolveFlags) -> Result<(OwnedFd, Statx)> {
    let file = sys::open_at(directory, name, ENTRY_FLAGS, how)?;
    let status = sys::status_of(file.as_fd())?;
    Ok((file, status))
}
