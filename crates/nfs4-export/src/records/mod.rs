//! Names the files of a file system whose kernel handles do not last, such as FUSE and FAT.
//!
//! `FileRegistry` gives a file a `RecordedId` when it is first seen, and records what was seen,
//! under a lock by inode number. The file keeps the id for as long as each observation proves it to
//! be the same file (`observation.rs`). Otherwise it gets a new id, so its old handle goes stale
//! and never passes to another file.

mod fs_identity;
mod handle_source;
mod lasting_id;
mod logged_store;
mod observation;
mod observer;
mod overlay;
mod table;

pub(crate) use handle_source::{HandleSource, lasting_fs_id};
pub(crate) use logged_store::LoggedStore;
pub(crate) use observation::{CacheStatus, is_settled};
pub(crate) use observer::Dentry;
pub(crate) use table::RecordedId;

use crate::error::{Error, Result};
use crate::handle::{Handle, stable_hash, stable_hash_of};
use crate::sys::{self, DIRECTORY_FLAGS, ENTRY_FLAGS, FsType, MountInfo, STAY_INSIDE};
use lasting_id::LastingId;
use observation::{Comparison, Flags, Observation};
use observer::{Observer, random};
use overlay::Overlay;
use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{self, Dir, Mode, Statx};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use table::{FileRecord, RecordTable, derived_name, random_name};

const LOCKS: usize = 64;
/// How many entries are read below a directory that has changed, in search of one that has not.
const PROOF_ENTRIES: usize = 10_000;
const PROOF_DEPTH: usize = 16;

pub(crate) struct FileRegistry {
    observer: Observer,
    records: RecordTable,
    /// Whether the mount shows the whole file system.
    is_whole: bool,
    /// By the kernel's inode number, so that a file that is seen twice at once gets one id.
    locks: [Mutex<()>; LOCKS],
    /// How many nodes each file has, counting nodes that have left the cache and are not closed yet.
    open: Mutex<rustc_hash::FxHashMap<u64, usize>>,
}

/// The state in which an open file was last compared with its record.
#[derive(Default)]
pub(crate) struct LastCheck(AtomicU64);

impl FileRegistry {
    pub(crate) fn if_needed(
        directory: BorrowedFd<'_>,
        handle_source: HandleSource,
        file_system: u64,
        store: &Arc<LoggedStore>,
    ) -> io::Result<Option<Self>> {
        let is_overlay = FsType::of(directory)? == FsType::Overlay;
        let handles_last = handle_source.lasts(directory)?;
        if handles_last && !is_overlay {
            return Ok(None);
        }
        let status = sys::status_of(directory)?;
        let mount = MountInfo::of(&status)?;
        let overlay = is_overlay.then(|| Overlay::probe(directory, &status, &mount));
        let overlay = overlay.transpose()?;
        let is_needed = match &overlay {
            Some(overlay) => overlay.shares_numbers || !handles_last,
            // The nodes of zfs-fuse are the object numbers and generations on its disk.
            None => mount.type_name != "fuse.zfs",
        };
        if !is_needed {
            return Ok(None);
        }
        Ok(Some(Self {
            observer: Observer::new(directory, &status, &mount, handle_source, overlay),
            records: RecordTable::open(file_system, store),
            is_whole: mount.root == Path::new("/"),
            locks: std::array::from_fn(|_| Mutex::new(())),
            open: Mutex::default(),
        }))
    }

    pub(crate) fn is_fuse(&self) -> bool {
        self.observer.is_fuse
    }

    pub(crate) fn note_opened(&self, handle: &Handle) {
        let slot = RecordedId::of(handle).own_slot();
        *self.open.lock().entry(slot).or_default() += 1;
    }

    pub(crate) fn note_closed(&self, handle: &Handle) {
        let (slot, mut open) = (RecordedId::of(handle).own_slot(), self.open.lock());
        if let Some(count) = open.remove(&slot).filter(|&count| count > 1) {
            open.insert(slot, count - 1);
        }
    }

    /// A file's record may be out of date until it is closed. Its descriptor identifies it meanwhile,
    /// except where a descriptor belongs to a name.
    fn is_still_open(&self, id: RecordedId) -> bool {
        !self.is_fuse()
            && !self.observer.is_overlay()
            && self.open.lock().contains_key(&id.own_slot())
    }

    /// The id of a file. A new one is recorded only if `is_needed`.
    pub(crate) fn identify(
        &self,
        file: BorrowedFd<'_>,
        status: &Statx,
        dentry: Option<Dentry<'_>>,
        cached: impl Fn(RecordedId) -> CacheStatus,
        is_needed: impl FnOnce(RecordedId) -> bool,
    ) -> RecordedId {
        let _lock = self.lock(status);
        let (seen, lasting) = self.observer.observe(file, status, dentry);
        let mut tried = Vec::new();
        let known = self.records.candidates(&seen).find(|record| {
            let is_new = !tried.contains(&record.id);
            tried.push(record.id);
            let comparison = || match cached(record.id) {
                CacheStatus::No if self.is_still_open(record.id) => {
                    record.observation.compare(&seen, CacheStatus::Alive)
                }
                cached => record.observation.compare(&seen, cached),
            };
            let mut budget = PROOF_ENTRIES;
            is_new && self.confirm(comparison(), record, file, status, 0, &mut budget)
        });
        if let Some(record) = known {
            self.update(&record, &seen);
            return record.id;
        }

        let record = self.new_record(seen, lasting);
        if is_needed(record.id) {
            self.records.put(&record);
        }
        record.id
    }

    fn new_record(&self, observation: Observation, lasting: Option<LastingId>) -> FileRecord {
        let shares_numbers = self.observer.shares_numbers();
        let id = RecordedId {
            number: match observation.has(Flags::OWN_NUMBER) || shares_numbers {
                true => observation.inode,
                // Some programs take inode numbers for signed.
                false => lasting.map_or_else(random, |it| it.id) >> 1,
            },
            name: lasting.map_or_else(|| random_name(random()), |it| it.name),
        };
        // A dentry's hash is made from the number of its directory, so directories never share a
        // number.
        let slot = match shares_numbers && !observation.has(Flags::DIRECTORY) {
            true => id.own_slot(),
            false => id.number,
        };
        // A file that had this inode number is gone, unless it has another by now, as a directory
        // of mergerfs has after any rename.
        let may_have_moved = self.is_fuse() && !observation.has(Flags::CONCLUSIVE);
        let is_outdated = |it: FileRecord| {
            !may_have_moved
                && observation.has(Flags::OWN_NUMBER)
                && it.observation.inode == observation.inode
                && it.id != id
        };
        if self.records.get(slot).is_none_or(is_outdated) {
            return FileRecord::new(slot, id, observation);
        }
        let (number, name) = (random() >> 1, random_name(random()));
        FileRecord::new(number, RecordedId { number, name }, observation)
    }

    /// An export's identity comes from its root, so the root's id must not depend on a record that
    /// could fail to match. `None` for the root of the file system, whose kernel handle lasts.
    pub(crate) fn identify_root(
        &self,
        root: BorrowedFd<'_>,
        status: &Statx,
        path: &Path,
    ) -> Option<RecordedId> {
        if self.is_whole && sys::is_mount_root(status) {
            return None;
        }
        let (seen, _) = self.observer.observe(root, status, None);
        if seen.lasting.is_some() && (seen.has(Flags::CONCLUSIVE) || self.observer.is_overlay()) {
            return Some(self.identify(root, status, None, |_| CacheStatus::No, |_| true));
        }
        let serial = stable_hash(&[b"root", path.as_os_str().as_bytes()]);
        Some(RecordedId::new(serial >> 1, derived_name(serial)))
    }

    /// Fails if a handle's file can no longer be recognised. Otherwise gives the kernel's inode
    /// number for it, if that lasts.
    pub(crate) fn expected_inode(&self, handle: &Handle) -> Result<Option<u64>> {
        let id = RecordedId::of(handle);
        match self.record_of(handle) {
            Some(FileRecord { observation, .. }) => {
                let lasts =
                    observation.has(Flags::OWN_NUMBER) && !observation.has(Flags::LOWER_NUMBER);
                Ok(lasts.then_some(observation.inode))
            }
            None if id.is_derived() || overlay::is_identifier(&id.name) => Ok(None),
            None => Err(Error::Stale),
        }
    }

    /// Whether a descriptor still leads to its handle's file. If so, the record is brought up to date.
    /// With a FUSE daemon that goes by paths, a descriptor leads to whatever file has the name now.
    pub(crate) fn still_leads_to(
        &self,
        handle: &Handle,
        file: BorrowedFd<'_>,
        status: &Statx,
        last: &LastCheck,
    ) -> bool {
        let state = stable_hash_of([status.stx_ino, observer::stamp(status)]);
        if last.0.load(Relaxed) == state {
            return true;
        }
        let _lock = self.lock(status);
        // The descriptor of an overlay's file stays with it.
        let can_be_replaced = !self.observer.is_overlay();
        if let Some(record) = self.record_of(handle) {
            let (seen, _) = self.observer.observe(file, status, None);
            let is_proven = seen.lasting.is_some() && seen.lasting == record.observation.lasting;
            let is_replaced = record.observation.rules_out(&seen)
                || (record.observation.inode != seen.inode && !is_proven);
            if can_be_replaced && is_replaced {
                return false;
            }
            self.update(&record, &seen);
        } else if can_be_replaced && self.records.get(handle.key().inode).is_some() {
            return false;
        }
        last.0.store(state, Relaxed);
        true
    }

    /// Follows a rename through the server.
    pub(crate) fn note_renamed(&self, handle: &Handle, file: BorrowedFd<'_>, dentry: Dentry<'_>) {
        self.revise(handle, file, |record, status| {
            self.update(record, &self.observer.observe(file, status, Some(dentry)).0);
        });
    }

    /// Records what will identify a file once the kernel has forgotten it.
    pub(crate) fn note_closing(&self, handle: &Handle, file: BorrowedFd<'_>) {
        self.revise(handle, file, |record, status| {
            let (seen, _) = self.observer.observe(file, status, None);
            if record.observation.node != seen.node || record.observation.rules_out(&seen) {
                return;
            }
            let mut seen = record.observation.updated(&seen);
            if seen.lasting.or(seen.sample).is_none() && !seen.has(Flags::PRECISE_CTIME) {
                seen.sample = observer::sample(file, status);
            }
            self.update(record, &seen);
        });
    }

    /// The file has lost the name that it was opened by, so its name and age no longer identify it.
    pub(crate) fn note_lost(&self, handle: &Handle) {
        if let Some(mut record) = self.record_of(handle) {
            record.observation.flags -= Flags::SETTLED;
            record.observation.sample = None;
            self.records.revise(&record);
        }
    }

    /// Follows the removal of a name through the server, and returns whether it was the last.
    pub(crate) fn note_unlinked(&self, handle: &Handle) -> bool {
        let Some(mut record) = self.record_of(handle) else {
            return true;
        };
        let (id, observation) = (record.id, record.observation);
        if observation.has(Flags::OTHER_LINKS) {
            return false;
        }
        // Within one tick, the next file with this inode number would have this birth time too. An
        // empty record keeps that file from getting the same id.
        let is_by_birth = observation.lasting == Some(LastingId::id_of(id.number, id.name.bytes()));
        let could_recur = is_by_birth && !observation.has(Flags::SETTLED);
        if could_recur && record.slot == id.number {
            record.observation = Observation {
                inode: observation.inode,
                ..Observation::default()
            };
            self.records.set_missing(record);
        } else {
            self.records.remove(&record);
        }
        true
    }

    /// Whether the file that was last seen at a dentry has another number.
    pub(crate) fn has_other_at(&self, dentry_hash: u64, number: u64) -> bool {
        (self.records.at(dentry_hash)).is_some_and(|it| it.id.number != number)
    }

    /// Notes that a file is no longer at a dentry. Returns false if the file is open: ask again later.
    pub(crate) fn note_missing(&self, dentry_hash: u64, number: u64) -> bool {
        let is_the_file = |it: &FileRecord| {
            it.id.number == number && it.observation.dentry_hash == Some(dentry_hash)
        };
        let by_number = self.records.get(number).filter(is_the_file);
        let Some(record) = by_number.or_else(|| self.records.at(dentry_hash).filter(is_the_file))
        else {
            return true;
        };
        if self.open.lock().contains_key(&record.id.own_slot()) {
            return false;
        }
        // A file with a derived id gets the same id without a record, if it has only moved.
        match record.id.is_derived() && record.observation.has(Flags::CONCLUSIVE) {
            true => self.records.remove(&record),
            false => self.records.set_missing(record),
        }
        true
    }

    fn confirm(
        &self,
        comparison: Comparison,
        record: &FileRecord,
        file: BorrowedFd<'_>,
        status: &Statx,
        depth: usize,
        budget: &mut usize,
    ) -> bool {
        match comparison {
            Comparison::Same => true,
            Comparison::SameIfSampleIs(sample) => observer::sample(file, status) == Some(sample),
            Comparison::SameIfAnEntryIs if depth < PROOF_DEPTH => {
                self.holds_unmoved_entry(file, record.id.number, depth + 1, budget)
            }
            _ => false,
        }
    }

    fn holds_unmoved_entry(
        &self,
        directory: BorrowedFd<'_>,
        parent: u64,
        depth: usize,
        budget: &mut usize,
    ) -> bool {
        let listing = fs::openat(directory, c".", DIRECTORY_FLAGS, Mode::empty());
        let mut entries = listing.and_then(Dir::new).into_iter().flatten();
        while let Some(Ok(entry)) = entries.next().filter(|_| *budget > 0) {
            *budget -= 1;
            let name = entry.file_name().to_bytes();
            let dentry = Dentry {
                directory,
                parent,
                name,
            };
            let mut is_unmoved = || {
                let record = self.records.at(dentry.dentry_hash())?;
                let file = sys::open_at(directory, name, ENTRY_FLAGS, STAY_INSIDE).ok()?;
                let status = sys::status_of(file.as_fd()).ok()?;
                let (seen, _) = self.observer.observe(file.as_fd(), &status, Some(dentry));
                let comparison = record.observation.compare(&seen, CacheStatus::No);
                // A move would have changed its ctime.
                if comparison == Comparison::Same && record.observation.stamp != seen.stamp {
                    return None;
                }
                Some(self.confirm(comparison, &record, file.as_fd(), &status, depth, budget))
            };
            if is_unmoved() == Some(true) {
                return true;
            }
        }
        false
    }

    fn revise(
        &self,
        handle: &Handle,
        file: BorrowedFd<'_>,
        revise: impl FnOnce(&FileRecord, &Statx),
    ) {
        let Ok(status) = sys::status_of(file) else {
            return self.note_lost(handle);
        };
        let _lock = self.lock(&status);
        // The first reading may be older than the record by now.
        if let Some(record) = self.record_of(handle)
            && let Ok(status) = sys::status_of(file)
        {
            revise(&record, &status);
        }
    }

    fn update(&self, record: &FileRecord, seen: &Observation) {
        let observation = record.observation.updated(seen);
        if observation != record.observation {
            let updated = FileRecord::new(record.slot, record.id, observation);
            self.records.put(&updated);
        }
    }

    fn record_of(&self, handle: &Handle) -> Option<FileRecord> {
        let id = RecordedId::of(handle);
        let at = |slot| self.records.get(slot).filter(|record| record.id == id);
        at(id.number).or_else(|| at(id.own_slot()))
    }

    fn lock(&self, status: &Statx) -> MutexGuard<'_, ()> {
        self.locks[status.stx_ino as usize % LOCKS].lock()
    }
}
