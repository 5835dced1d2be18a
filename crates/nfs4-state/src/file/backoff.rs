//! Withholding delegations from clients, and in directories, whose delegations keep being recalled.
//!
//! Each has a debt of time, which a conflict raises, a grant lowers, and which passes by itself. So
//! delegations stop only if conflicts are both frequent and more than one in eight. It takes no lock.

use super::Delegation;
use crate::sync::{AtomicU64, FixedState, Ordering::Relaxed, Striped, spread};
use crate::types::{Host, Time};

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
    fn debts<H: Host>(&self, it: &Delegation<H>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let kind = (it.kind, it.is_directory);
        let of_directory = (it.directory).map(|key| (self.0.of((key, kind)), DIRECTORY_COST));
        of_directory
            .into_iter()
            .chain([(self.0.of((it.client, kind)), CLIENT_COST)])
    }

    pub(super) fn note_conflict<H: Host>(&self, it: &Delegation<H>, now: Time) {
        let now = now.as_millis();
        for (until, cost) in self.debts(it) {
            let raise = |until: u64| Some((until.max(now) + cost).min(now + MAX_DEBT));
            let _ = until.fetch_update(Relaxed, Relaxed, raise);
        }
    }

    /// Whether a new delegation may be offered. If so, it counts as granted.
    pub(crate) fn admit<H: Host>(&self, it: &Delegation<H>, now: Time) -> bool {
        let now = now.as_millis();
        if (self.debts(it)).any(|(until, _)| until.load(Relaxed) > now + TOLERATED_DEBT) {
            return false;
        }
        for (until, cost) in self.debts(it) {
            let credit = cost / GRANTS_PER_CONFLICT;
            let lower = |until: u64| (until > now).then(|| until.saturating_sub(credit));
            let _ = until.fetch_update(Relaxed, Relaxed, lower);
        }
        true
    }
}
