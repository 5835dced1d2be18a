//! Searching a subtree for files that have moved.
//!
//! One scan of the tree looks for all that are wanted. A request takes it a slice further, or
//! comes back later if another is doing so. Searches therefore hold one thread, briefly.
//!
//! A round that finds nothing proves nothing, since the file may have moved behind it. A file is
//! absent once a further round finds every directory unchanged. A busy tree may never allow that, so
//! there it is absent after [`MAX_ROUNDS`]: to be missed, it must have moved behind each of them.
//! That answer is given once. A request that asks again waits for another round, so a file's return is seen.
//!
//! The scan is kept for the next search, whose rounds then cost only what has changed. Where they
//! cost much all the same, as on FUSE, a `ScanThrottle` puts pauses between searches.

mod listings;
mod scan;
mod scan_cache;
mod throttle;
mod watches;

pub(super) use scan_cache::ScanCache;

use super::{Resolver, Subtree, unless_absent};
use crate::error::{Error, Result};
use crate::fs::OpenedFile;
use crate::handle::{Handle, InodeKey};
use crate::name::Name;
use crate::name_index::MISSING_FOR;
use crate::records::Dentry;
use crate::sys::{self, FileType};
use listings::RoundPlan;
use rustc_hash::FxHashMap;
use rustix::fs::Statx;
use scan::{Round, TreeScan};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

/// The work that one request does, in directory entries.
const SLICE: usize = 20_000;
const MAX_WANTED: usize = 65_536;
const MAX_ROUNDS: u32 = 16;
/// This many rounds in which an entry vanished before it could be opened count as one.
const MISSED_ROUNDS: u32 = 4;
/// How long an answer is kept for the request that asked, which comes back within milliseconds.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(250);
/// Clients repeat a request that was delayed well within this time.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(120);
/// Linux waits up to 15 seconds between two tries.
const LONGEST_RETRY: Duration = Duration::from_secs(20);
/// A round that costs no more than this, in directory entries, waits for no pause.
const CHEAP_ROUND: usize = 5000;

#[derive(Default)]
pub(super) struct Search {
    /// Set while a file is being searched for.
    scan: Option<Box<TreeScan>>,
    /// Whether the next round is costly, and so waits for the end of the throttle's pause.
    is_deferred: bool,
    wanted: FxHashMap<InodeKey, Wanted>,
}

#[derive(Clone, Copy)]
struct Wanted {
    /// The kernel's inode number for the file, if that lasts.
    inode: Option<u64>,
    last_asked: Instant,
    /// Whether the file was looked for in every listing, or the listings tell where its number is.
    is_covered: bool,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The round that is under way may have gone by the file.
    AwaitingRound,
    /// A round that counts in full adds [`MISSED_ROUNDS`].
    Sought {
        effort: u32,
    },
    Absent {
        error: Error,
        since: Instant,
    },
}

impl Wanted {
    fn is_pending(&self) -> bool {
        matches!(self.state, State::AwaitingRound | State::Sought { .. })
    }

    fn conclude(&mut self, error: Error) {
        let since = Instant::now();
        self.state = State::Absent { error, since };
    }
}

impl Search {
    /// Whether a client is likely to ask again about a file that is still being sought.
    pub(super) fn is_awaited(&self) -> bool {
        (self.wanted.values()).any(|it| it.is_pending() && it.last_asked.elapsed() < LONGEST_RETRY)
    }

    fn ask(&mut self, subtree: &Subtree, key: InodeKey, inode: Option<u64>) -> Result<()> {
        self.wanted.retain(|_, it| match it.is_pending() {
            true => it.last_asked.elapsed() < SEARCH_TIMEOUT,
            false => it.last_asked.elapsed() < MISSING_FOR,
        });
        if self.wanted.len() >= MAX_WANTED && !self.wanted.contains_key(&key) {
            return Err(Error::Delay);
        }
        let new = Wanted {
            inode,
            last_asked: Instant::now(),
            is_covered: inode.is_some() && subtree.fs.fs_type().has_plain_directories(),
            state: State::AwaitingRound,
        };
        let wanted = self.wanted.entry(key).or_insert(new);
        wanted.last_asked = Instant::now();
        if let State::Absent { since, .. } = wanted.state
            && since.elapsed() >= ANSWER_TIMEOUT
        {
            *wanted = new;
        }
        Ok(())
    }

    fn take_answer(&mut self, key: InodeKey) -> Option<Error> {
        let State::Absent { error, .. } = self.wanted.get(&key)?.state else {
            return None;
        };
        self.wanted.remove(&key);
        Some(error)
    }

    /// Starts searching for the files that await a round, unless they must wait for the end of a pause.
    fn plan_round(&mut self, scan: &mut TreeScan) -> Option<RoundPlan> {
        let is_paused = scan.throttle.is_paused(Instant::now());
        if !(is_paused && self.is_deferred) {
            let plan = scan.plan(self.inodes_of(Wanted::is_pending));
            self.is_deferred = is_paused && plan.cost > CHEAP_ROUND;
            if !self.is_deferred {
                for wanted in self.wanted.values_mut() {
                    if wanted.state == State::AwaitingRound {
                        wanted.state = State::Sought { effort: 0 };
                    }
                }
                return Some(plan);
            }
        }
        let is_sought = |it: &Wanted| matches!(it.state, State::Sought { .. });
        (self.wanted.values().any(is_sought)).then(|| scan.plan(self.inodes_of(is_sought)))
    }

    /// `None` if every directory must be read.
    fn inodes_of(&self, is_included: impl Fn(&Wanted) -> bool) -> Option<Vec<u64>> {
        let included = || self.wanted.values().filter(|it| is_included(it));
        (included().all(|it| it.is_covered)).then(|| included().filter_map(|it| it.inode).collect())
    }

    fn end_round(&mut self, scan: &TreeScan, round: Round) {
        let error = match scan.has_disk_error() {
            true => Error::Io,
            false => Error::Stale,
        };
        for wanted in self.wanted.values_mut() {
            let State::Sought { effort } = &mut wanted.state else {
                continue;
            };
            *effort += match round {
                Round::Quiet if wanted.is_covered => MAX_ROUNDS * MISSED_ROUNDS,
                Round::Quiet | Round::Changed => MISSED_ROUNDS,
                Round::Missed => 1,
                Round::Broken => continue,
            };
            wanted.is_covered = true;
            if *effort >= MAX_ROUNDS * MISSED_ROUNDS {
                wanted.conclude(error);
            }
        }
    }
}

/// One request's share of a search. The scan shows it each file that it finds.
struct SearchSlice<'a> {
    resolver: &'a Resolver,
    subtree: &'a Subtree,
    wanted: &'a mut FxHashMap<InodeKey, Wanted>,
    by_inode: FxHashMap<Option<u64>, Vec<InodeKey>>,
    asked: InodeKey,
    found: &'a mut Option<OpenedFile>,
}

impl SearchSlice<'_> {
    fn for_inode(&mut self, inode: u64, mut change: impl FnMut(&mut Wanted)) {
        for key in self.by_inode.get(&Some(inode)).into_iter().flatten() {
            self.wanted.get_mut(key).map(&mut change);
        }
    }

    /// Whether a file with this inode number is worth opening.
    fn wants(&self, inode: u64) -> bool {
        self.by_inode.contains_key(&Some(inode)) || self.by_inode.contains_key(&None)
    }

    /// Gives the number in the handle of a file or directory, or `None` to leave it out.
    fn visit(&mut self, dentry: Dentry<'_>, file: &OwnedFd, status: &Statx) -> Result<Option<u64>> {
        let (resolver, fs) = (self.resolver, &*self.subtree.fs);
        // libfuse gives this name to a file that was removed while it was open.
        let is_hidden = fs.registry().is_some() && dentry.name.starts_with(b".fuse_hidden");
        if is_hidden || resolver.permit_entry(fs, status).is_err() {
            return Ok(None);
        }
        let is_directory = sys::file_type(status) == FileType::Directory;
        let (mut number, mut is_wanted) = (status.stx_ino, false);
        if self.wants(status.stx_ino) || fs.registry().is_some() {
            let (origin, fd) = (self.subtree.root.origin(), file.try_clone()?);
            let is_needed = |key| is_directory || self.wanted.contains_key(&key);
            let found = resolver.identify(origin, fs, Some(dentry), fd, *status, is_needed);
            let Some(found) = unless_absent(found)? else {
                return Ok(None);
            };
            let key = found.handle.key();
            (number, is_wanted) = (key.inode, self.wanted.remove(&key).is_some());
            if key == self.asked {
                *self.found = Some(found);
            }
            if fs.is_local() {
                is_wanted |= self.wants(number);
                // The inode number has passed to another file.
                self.for_inode(number, |it| it.conclude(Error::Stale));
            }
        }
        // Noting directories mends the hints of every file in a directory that has moved.
        if is_wanted || is_directory {
            let (file_system, name) = (self.asked.file_system, Name::new(dentry.name)?);
            (resolver.names).note_entry(file_system, dentry.parent, name, number);
        }
        Ok(is_directory.then_some(number))
    }

    /// A listing had this inode number, but the entry was gone a moment later.
    fn note_missed(&mut self, inode: u64) {
        self.for_inode(inode, |wanted| {
            if let State::Sought { effort } = &mut wanted.state {
                *effort = 0;
            }
        });
    }

    fn is_done(&self) -> bool {
        !self.wanted.get(&self.asked).is_some_and(Wanted::is_pending)
    }
}

impl Resolver {
    /// `inode` is the kernel's number for the file, if that lasts.
    pub(super) fn search(
        &self,
        subtree: &Subtree,
        handle: &Handle,
        inode: Option<u64>,
    ) -> Result<OpenedFile> {
        let mut search = subtree.search.try_lock().ok_or(Error::Searching)?;
        let key = handle.key();
        search.ask(subtree, key, inode)?;
        let mut scan = (search.scan.take()).unwrap_or_else(|| self.scans.take(subtree));
        let mut found = self.search_a_slice(subtree, &mut search, &mut scan, key);
        match found {
            Ok(Some(_)) => {}
            // The slice may have mended the hints, or the file may have been renamed through the
            // server.
            Ok(None) => {
                let hinted = unless_absent(self.follow_hints(subtree, key));
                found = hinted.map(|found| found.filter(|it| it.handle.key() == key));
            }
            Err(_) => scan.abandon_round(),
        }
        if let Ok(Some(_)) = found {
            search.wanted.remove(&key);
            scan.throttle.note_found();
        }
        let answer = search.take_answer(key);
        if answer.is_some() {
            scan.throttle.note_absent(Instant::now());
        }
        if search.wanted.values().any(Wanted::is_pending) {
            search.scan = Some(scan);
        } else {
            scan.abandon_round();
            search.is_deferred = false;
            self.scans.keep(subtree, scan);
        }
        found?.ok_or(answer.unwrap_or(Error::Searching))
    }

    fn search_a_slice(
        &self,
        subtree: &Subtree,
        search: &mut Search,
        scan: &mut TreeScan,
        asked: InodeKey,
    ) -> Result<Option<OpenedFile>> {
        let (mut budget, mut found) = (SLICE, None);
        while budget > 0 && search.wanted.get(&asked).is_some_and(Wanted::is_pending) {
            let started = Instant::now();
            if !scan.is_in_round() {
                let Some(plan) = search.plan_round(scan) else {
                    break;
                };
                let last_path = self.names.path_from(subtree.root.key().inode, asked);
                scan.begin_round(subtree, plan, last_path.unwrap_or_default())?;
            }
            let mut by_inode = FxHashMap::<_, Vec<_>>::default();
            for (key, wanted) in &search.wanted {
                by_inode.entry(wanted.inode).or_default().push(*key);
            }
            let mut slice = SearchSlice {
                resolver: self,
                subtree,
                wanted: &mut search.wanted,
                by_inode,
                asked,
                found: &mut found,
            };
            if let Some(round) = scan.advance(&mut budget, &mut slice)? {
                search.end_round(scan, round);
            }
            scan.throttle.note_work(started.elapsed());
        }
        Ok(found)
    }
}
