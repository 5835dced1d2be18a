//! Withholding delegations from clients, and in directories, whose delegations keep being recalled.
//!
//! Each has a debt of time, which a conflict raises, a grant lowers, and which passes by itself. So
//! delegations stop only if conflicts are both frequent and more than one in eight. It takes no lock.

use std::collections::HashSet;

use super::Delegation;
use crate::sync::{AtomicU64, FixedState, Ordering::Relaxed, Striped, spread};
use crate::types::{FileKey, Host, Time};

/// What a conflict adds, in milliseconds: 16 in a row are too many for a directory, and 61 for a client.
const DIRECTORY_COST: u64 = 2_000;
const CLIENT_COST: u64 = 500;
const GRANTS_PER_CONFLICT: u64 = 8;
const TOLERATED_DEBT: u64 = 30_000;
const MAX_DEBT: u64 = 60_000;
const ENTRIES: usize = spread(1 << 12);

/// When each debt will have passed, by a hash. Those that share an entry only cost each other
/// delegations.
pub(crate) struct Backoff(Striped<AtomicU64, ENTRIES>);

impl Backoff {
    pub(super) fn new(hasher: FixedState) -> Self {
        Self(Striped::new(hasher, AtomicU64::default))
    }

    /// Each kind of delegation has its own debts: files that one client writes for others to read
    /// are still worth delegating to the readers.
    fn debts<H: Host>(
        &self,
        it: &Delegation<H>,
        directory: Option<FileKey>,
    ) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let kind = (it.kind, it.is_directory);
        let of_directory = directory.map(|key| (self.0.of((key, kind)), DIRECTORY_COST));
        of_directory
            .into_iter()
            .chain([(self.0.of((it.client, kind)), CLIENT_COST)])
    }

    /// Notes one request's conflict with delegations of one file. However many clients hold one, a
    /// directory has had one conflict.
    pub(super) fn note_conflict<'a, H: Host>(
        &self,
        recalled: impl Iterator<Item = &'a Delegation<H>>,
        now: Time,
    ) {
        let (now, mut directories) = (now.as_millis(), HashSet::new());
        let debts = recalled.flat_map(|it| {
            let directory = it.directory.filter(|&key| directories.insert(key));
            self.debts(it, directory)
        });
        for (until, cost) in debts {
            let raise = |until: u64| Some((until.max(now) + cost).min(now + MAX_DEBT));
            let _ = until.fetch_update(Relaxed, Relaxed, raise);
        }
    }

    /// Whether a new delegation may be offered. If so, it counts as granted.
    pub(crate) fn admit<H: Host>(&self, it: &Delegation<H>, now: Time) -> bool {
        let now = now.as_millis();
        if (self.debts(it, it.directory))
            .any(|(until, _)| until.load(Relaxed) > now + TOLERATED_DEBT)
        {
            return false;
        }
        for (until, cost) in self.debts(it, it.directory) {
            let credit = cost / GRANTS_PER_CONFLICT;
            let lower = |until: u64| (until > now).then(|| until.saturating_sub(credit));
            let _ = until.fetch_update(Relaxed, Relaxed, lower);
        }
        true
    }
}
