//! Making room for a descriptor, without waiting for any disk but the one that it is for.

use super::{Evictions, FEWEST_SHARDS, InodeKey, NodeCache, Shard, Wait};
use crate::error::{Error, Result};
use crate::fs::{BudgetUsage, Filesystem, FilesystemTable, Node, OpenAccess};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Room is made for several files at once, so that calls that cannot wait usually find some.
const BATCH: usize = 16;
/// How long evicted files get to be flushed and closed, before more are evicted.
const CLOSING_TIME: Duration = Duration::from_millis(25);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How many times a call evicts and then waits, before it answers `Delay`.
const ROUNDS: u32 = 10;

/// The file system and the client that hold the most descriptors, after descriptors have run short.
#[derive(Debug)]
pub struct DescriptorShortage {
    /// Whether a call has failed for lack of descriptors. If not, open files have only lost theirs.
    pub has_delayed: bool,
    pub file_system: PathBuf,
    pub descriptors: usize,
    /// The [client](Node::note_client) that has the most cached files open, and their number.
    pub client: Option<(u64, usize)>,
}

pub(crate) struct Evictor {
    next_shard: AtomicUsize,
    /// The clients whose leases have expired, and whose files are evicted first. Locked while ranking.
    lapsed: Mutex<FxHashSet<u64>>,
    started: Instant,
    /// The time, in microseconds from `started`, until which nothing is evicted for a file system.
    /// Otherwise all the workers of a stalled file system would search the cache without a pause.
    paused_until: Box<[AtomicU64]>,
    has_evicted_open: AtomicBool,
    has_delayed: AtomicBool,
}

impl Evictor {
    pub(crate) fn new() -> Self {
        const STRIPES: usize = 1024;
        Self {
            next_shard: AtomicUsize::new(0),
            lapsed: Mutex::default(),
            started: Instant::now(),
            paused_until: (0..STRIPES).map(|_| AtomicU64::new(0)).collect(),
            has_evicted_open: AtomicBool::new(false),
            has_delayed: AtomicBool::new(false),
        }
    }

    fn pause_of(&self, file_system: u16) -> &AtomicU64 {
        &self.paused_until[usize::from(file_system) % self.paused_until.len()]
    }

    fn is_paused(&self, file_system: u16) -> bool {
        (self.started.elapsed().as_micros() as u64) < self.pause_of(file_system).load(Relaxed)
    }

    fn pause(&self, file_system: u16, duration: Duration) {
        let until = (self.started.elapsed() + duration).as_micros() as u64;
        self.pause_of(file_system).store(until, Relaxed);
    }
}

/// A cached file that no call is using.
struct Candidate {
    key: InodeKey,
    file_system: u16,
    descriptors: usize,
    /// Whether evicting it takes a flush, or a close that may wait for its disk.
    is_slow: bool,
    is_synced: bool,
    client: Option<u64>,
    is_removed: bool,
    is_hard_to_find: bool,
    idleness: u8,
}

impl Candidate {
    fn of(node: &Node) -> Self {
        let fs = node.fs();
        let is_synced = !node.sync_state().has_unsynced_data();
        let has_writer = node.descriptors().exceed(OpenAccess::Read);
        Self {
            key: node.key(),
            file_system: fs.index(),
            descriptors: node.descriptors().count(),
            is_slow: !is_synced || has_writer || !fs.is_local(),
            is_synced,
            client: node.client(),
            is_removed: node.is_open() && node.is_removed(),
            is_hard_to_find: !(fs.is_local() && fs.opens_by_handle()),
            idleness: node.idleness().get(),
        }
    }
}

/// The order of eviction: files that no client has open, files of lapsed clients, files of the client
/// that has the most left, and last removed files, which could not be found again.
fn rank(mut files: Vec<Candidate>, lapsed: &FxHashSet<u64>) -> Vec<Candidate> {
    // Each client's files are counted from the file that it should keep longest.
    files.sort_unstable_by_key(|it| {
        let is_hard_to_reopen = (it.is_removed, it.is_hard_to_find);
        (Reverse(is_hard_to_reopen), it.is_synced, it.idleness)
    });
    let mut counts = FxHashMap::<_, usize>::default();
    let mut ranked: Vec<_> = (files.into_iter())
        .map(|file| {
            let count = counts.entry(file.client).or_default();
            *count += 1;
            let is_alive = file.client.map(|it| !lapsed.contains(&it));
            ((file.is_removed, is_alive, Reverse(*count)), file)
        })
        .collect();
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, file)| file).collect()
}

impl NodeCache {
    /// Call it before opening a descriptor that will be cached, with no lock held and as the server.
    pub(crate) fn make_room(&self, fs: &Filesystem, wait: Wait) -> Result<()> {
        self.make_room_until(fs, wait, BudgetUsage::is_within_share)
    }

    pub(super) fn make_room_until(
        &self,
        fs: &Filesystem,
        wait: Wait,
        suffices: fn(BudgetUsage) -> bool,
    ) -> Result<()> {
        let file_system = fs.index();
        let usage = || self.budget.usage(file_system);
        if usage().has_room() {
            return Ok(());
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        for round in 0..ROUNDS {
            if !self.evictor.is_paused(file_system)
                && (self.evict_idle(file_system) || self.evict_by_rank(file_system, round))
            {
                return Ok(());
            }
            let paused = Instant::now();
            while !suffices(usage()) && paused.elapsed() < CLOSING_TIME {
                std::thread::sleep(POLL_INTERVAL);
            }
            if suffices(usage()) {
                return Ok(());
            }
        }
        self.evictor.has_delayed.store(true, Relaxed);
        Err(Error::Delay)
    }

    /// Evicts by second chance among files that no client has open, and says whether there is room now.
    /// Much smaller file systems are spared, or a stalled file system would keep emptying them.
    fn evict_idle(&self, file_system: u16) -> bool {
        let usage = || self.budget.usage(file_system);
        let (own, batch) = (self.budget.unpinned_of(file_system), usage().free() / 2);
        let is_large = |other| 2 * self.budget.unpinned_of(other) >= own;
        // The first round may do no more than use up second chances.
        for _ in 0..2 * FEWEST_SHARDS {
            let next = self.evictor.next_shard.fetch_add(1, Relaxed);
            let shard = &self.shards[next % self.shards.len()];
            let evictions = shard.write().advance_hand(is_large);
            evictions.run();
            if usage().after_opening(batch.min(BATCH)).has_room() {
                break;
            }
        }
        usage().has_room()
    }

    /// Frees an eighth of the descriptors that could be closed, those of open files included.
    fn evict_by_rank(&self, file_system: u16, round: u32) -> bool {
        let usage = || self.budget.usage(file_system);
        let Some(lapsed) = self.evictor.lapsed.try_lock_for(ROUNDS * CLOSING_TIME) else {
            return false;
        };
        if usage().has_room() || self.evictor.is_paused(file_system) {
            return usage().has_room();
        }
        let candidates = self.candidates_for(file_system, round);
        let closable: usize = candidates.iter().map(|it| it.descriptors).sum();
        let mut expected = usage();
        // Stalled disks may put `has_room` out of reach. Then aim lower, and evict nothing in vain.
        let at_best = expected.after_closing(closable, true);
        let is_enough = match at_best.after_opening(closable / 2).has_room() {
            true => BudgetUsage::has_room,
            false => BudgetUsage::is_within_share,
        };
        let mut evictions = Vec::new();
        for file in rank(candidates, &lapsed) {
            if is_enough(expected.after_opening(closable / 8)) {
                break;
            }
            if file.client.is_some() {
                let is_removed = |it: Node| it.is_known_to_be_removed();
                if round <= ROUNDS / 2 && self.peek(&file.key).is_some_and(is_removed) {
                    continue;
                }
                self.evictor.has_evicted_open.store(true, Relaxed);
            }
            evictions.push(self.with_position(&file.key, Shard::take_out));
            expected = expected.after_closing(file.descriptors, file.file_system == file_system);
        }
        self.evictor.pause(file_system, CLOSING_TIME);
        // Other file systems need not wait while the evicted files are closed.
        drop(lapsed);
        evictions.into_iter().for_each(Evictions::run);
        let has_room = usage().has_room();
        if has_room {
            self.evictor.pause(file_system, Duration::ZERO);
        }
        has_room
    }

    /// The files that may be evicted for a file system's sake.
    fn candidates_for(&self, file_system: u16, round: u32) -> Vec<Candidate> {
        let mut candidates = self.filter_map(|it| (!it.is_in_use()).then(|| Candidate::of(it)));
        let mut closable = FxHashMap::<_, usize>::default();
        for file in &candidates {
            *closable.entry(file.file_system).or_default() += file.descriptors;
        }
        // The rest of a file system's descriptors are in use, being flushed or being closed.
        let (budget, free) = (&self.budget, self.budget.usage(file_system).free());
        let is_behind = |it: u16| {
            let closable = closable.get(&it).copied().unwrap_or(0);
            2 * budget.unpinned_of(it).saturating_sub(closable) > free
        };
        let own_is_behind = is_behind(file_system);
        candidates.retain(|file| match file.file_system {
            // The descriptors that are being closed already may be enough.
            own if own == file_system => round > 0 || !own_is_behind || file.client.is_none(),
            other if file.is_slow && is_behind(other) => false,
            other => !own_is_behind || budget.unpinned_of(other) >= budget.unpinned_of(file_system),
        });
        candidates
    }

    /// Notes which clients have lapsed, and reports a shortage since the last call.
    pub(crate) fn review(
        &self,
        filesystems: &FilesystemTable,
        has_lapsed: impl Fn(u64) -> bool,
    ) -> Option<DescriptorShortage> {
        let (budget, evictor) = (&self.budget, &self.evictor);
        let has_delayed = evictor.has_delayed.swap(false, Relaxed);
        let is_short = evictor.has_evicted_open.swap(false, Relaxed) || has_delayed;
        let mut counts = FxHashMap::<_, usize>::default();
        if is_short || budget.is_half_full() {
            for client in self.filter_map(Node::client) {
                *counts.entry(client).or_default() += 1;
            }
            counts.remove(&Node::NO_SINGLE_CLIENT);
        }
        let lapsed = (counts.keys().copied().filter(|&it| has_lapsed(it))).collect();
        if let Some(mut known) = evictor.lapsed.try_lock() {
            *known = lapsed;
        }
        if !is_short {
            return None;
        }
        let descriptors_of = |fs: &Filesystem| budget.descriptors_of(fs.index());
        let filesystems = filesystems.live();
        let largest = filesystems.iter().max_by_key(|it| descriptors_of(it))?;
        Some(DescriptorShortage {
            has_delayed,
            file_system: largest.context().path_of(largest.directory()).ok()?,
            descriptors: descriptors_of(largest),
            client: counts.into_iter().max_by_key(|&(_, count)| count),
        })
    }
}
