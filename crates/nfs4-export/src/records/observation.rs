//! What can be seen of a file, and when two observations are sure to be of the same file.

use crate::sys::{SECOND, Timestamp};
use rustix::fs::StatxTimestamp;
use std::time::SystemTime;

/// The longest tick of the kernel's clock, and the finest time that FAT keeps. Its coarsest is 2 s.
const TICK_NANOSECONDS: u32 = 10_000_000;

/// Whether a time was kept finely enough that a later one is unlikely to equal it by design.
pub(super) fn is_precise(time: StatxTimestamp) -> bool {
    !time.tv_nsec.is_multiple_of(TICK_NANOSECONDS)
}

/// Whether a change that is made from now on gets another time.
pub(crate) fn is_settled(time: StatxTimestamp) -> bool {
    let margin = match is_precise(time) {
        true => 2 * u64::from(TICK_NANOSECONDS),
        false if time.tv_sec % 2 == 0 => 2 * SECOND,
        false => SECOND,
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (now.as_nanos() as u64).abs_diff(Timestamp::of(time).as_nanoseconds()) >= margin
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Flags: u64 {
        /// The inode number belongs to the file, and is not just given out at lookup.
        const OWN_NUMBER = 1;
        /// The inode number is from the lower layer of an overlay.
        const LOWER_NUMBER = 1 << 1;
        /// No other file of this mount will have this `node`.
        const UNIQUE_NODE = 1 << 2;
        /// A file with another `lasting` is another file.
        const CONCLUSIVE = 1 << 3;
        const PRECISE_CTIME = 1 << 4;
        /// The times were old enough that no later file can have them.
        const SETTLED = 1 << 5;
        const DIRECTORY = 1 << 6;
        const OTHER_LINKS = 1 << 7;
        /// The file has left its dentry, and has not been seen since.
        const MISSING = 1 << 8;
    }
}

/// What was seen of a file at one time. All but the first three fields are hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Observation {
    pub(super) flags: Flags,
    pub(super) inode: u64,
    pub(super) file_type: u64,
    /// The mount, and the kernel's handle there, which on FUSE holds the daemon's node id.
    pub(super) node: u64,
    /// Size, mtime and ctime.
    pub(super) stamp: u64,
    /// Size and mtime, which a rename leaves alone, if mtime is precise.
    pub(super) contents: Option<u64>,
    /// The file's `LastingId`.
    pub(super) lasting: Option<u64>,
    /// Directory and name.
    pub(super) dentry_hash: Option<u64>,
    /// When that directory's entries last changed.
    pub(super) parent_time: Option<u64>,
    /// The first bytes of the file.
    pub(super) sample: Option<u64>,
}

/// Whether the server has the recorded file open, which keeps the kernel from forgetting it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CacheStatus {
    No,
    Alive,
    /// The server's descriptor no longer leads to the file.
    Dead,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Same,
    /// With coarse times, a file of the same size and age may have been renamed to this name.
    SameIfSampleIs(u64),
    /// A directory is the same if an entry that was recorded in it is still there, unmoved.
    SameIfAnEntryIs,
    NotProven,
}

impl Observation {
    pub(crate) fn has(&self, flags: Flags) -> bool {
        self.flags.contains(flags)
    }

    pub(super) fn rules_out(&self, seen: &Self) -> bool {
        let both = self.lasting.zip(seen.lasting);
        seen.has(Flags::CONCLUSIVE) && both.is_some_and(|(old, new)| old != new)
    }

    /// Whether `seen` is the same file as this recorded observation.
    pub(super) fn compare(&self, seen: &Self, cached: CacheStatus) -> Comparison {
        let both = |old: Option<u64>, new| old.is_some() && old == new;
        if both(self.lasting, seen.lasting) {
            return Comparison::Same;
        }
        if self.file_type != seen.file_type || self.rules_out(seen) {
            return Comparison::NotProven;
        }
        let inode = self.inode == seen.inode;
        let own_numbers = self.has(Flags::OWN_NUMBER) && seen.has(Flags::OWN_NUMBER);
        // mergerfs makes a directory's number from its path, so the next directory there gets the same
        // number.
        let has_other_id = self.lasting.is_some() && seen.lasting.is_some();
        let number = own_numbers && inode && !(has_other_id && seen.has(Flags::DIRECTORY));
        let node = self.node == seen.node && inode;
        let dentry = both(self.dentry_hash, seen.dentry_hash);
        let stamp = self.stamp == seen.stamp;
        let contents = both(self.contents, seen.contents);

        // Two files that exist cannot share a node or a number.
        let is_open = cached == CacheStatus::Alive && (node || number);
        // A daemon may reuse a node that the kernel has forgotten, so more must agree.
        let is_remembered = node
            && seen.has(Flags::UNIQUE_NODE)
            && (dentry || seen.dentry_hash.is_none() || stamp || contents || number);
        let is_untouched = dentry && stamp && seen.has(Flags::PRECISE_CTIME);
        let is_lower = self.has(Flags::LOWER_NUMBER);
        let has_kept_its_entry =
            (number || is_lower) && dentry && both(self.parent_time, seen.parent_time);
        if is_open
            || is_remembered
            || is_untouched
            || has_kept_its_entry
            || (number && contents)
            || (is_lower && (number || node))
        {
            return Comparison::Same;
        }
        if !dentry || cached != CacheStatus::No || (own_numbers && !inode) {
            Comparison::NotProven
        } else if let Some(sample) = self.sample.filter(|_| stamp) {
            Comparison::SameIfSampleIs(sample)
        } else if stamp && self.has(Flags::SETTLED) {
            Comparison::Same
        } else if seen.has(Flags::DIRECTORY) {
            Comparison::SameIfAnEntryIs
        } else {
            Comparison::NotProven
        }
    }

    /// A later observation of the same file, with the fields of this one that still hold.
    pub(super) fn updated(&self, seen: &Self) -> Self {
        let is_unchanged = self.stamp == seen.stamp;
        let named = seen.dentry_hash.map_or(self, |_| seen);
        Self {
            flags: match self.inode == seen.inode && self.has(Flags::LOWER_NUMBER) {
                true => seen.flags | Flags::LOWER_NUMBER,
                false => seen.flags,
            },
            lasting: seen.lasting.or(self.lasting),
            dentry_hash: named.dentry_hash,
            parent_time: named.parent_time,
            sample: seen.sample.or(self.sample.filter(|_| is_unchanged)),
            ..*seen
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Comparison::*, *};

    /// As on exfat-fuse or sshfs.
    const COARSE: Observation = Observation {
        flags: Flags::UNIQUE_NODE.union(Flags::SETTLED),
        inode: 2,
        file_type: 0,
        node: 2,
        stamp: 1,
        contents: None,
        lasting: None,
        dentry_hash: Some(1),
        parent_time: None,
        sample: None,
    };

    fn compare(recorded: Observation, change: impl FnOnce(&mut Observation)) -> Comparison {
        let mut seen = recorded;
        change(&mut seen);
        recorded.compare(&seen, CacheStatus::No)
    }

    #[test]
    fn a_reused_node_is_no_proof() {
        let other = |it: &mut Observation| (it.dentry_hash, it.stamp) = (Some(2), 2);
        assert_eq!(compare(COARSE, other), NotProven);
        assert_eq!(compare(COARSE, |it| it.dentry_hash = Some(2)), Same);
        assert_eq!(compare(COARSE, |it| it.stamp = 2), Same);
    }

    #[test]
    fn coarse_times_prove_a_file_only_once_they_have_settled() {
        let forget = |it: &mut Observation| (it.node, it.inode) = (3, 3);
        assert_eq!(compare(COARSE, forget), Same);
        let flags = Flags::UNIQUE_NODE;
        assert_eq!(compare(Observation { flags, ..COARSE }, forget), NotProven);
    }

    #[test]
    fn a_reused_number_and_name_are_no_proof() {
        let recorded = Observation {
            flags: Flags::all() - Flags::LOWER_NUMBER - Flags::DIRECTORY,
            contents: Some(1),
            parent_time: Some(1),
            ..COARSE
        };
        let write = |it: &mut Observation| (it.node, it.stamp, it.contents) = (3, 2, Some(2));
        assert_eq!(compare(recorded, write), Same);
        let replace = |it: &mut Observation| {
            write(it);
            it.parent_time = Some(2);
        };
        assert_eq!(compare(recorded, replace), NotProven);
        let rename = |it: &mut Observation| (it.node, it.stamp, it.dentry_hash) = (3, 2, Some(2));
        assert_eq!(compare(recorded, rename), Same);
    }
}
