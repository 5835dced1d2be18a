//! The stateids that an administrator's change has revoked, until their client knows of the loss.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::types::{OwnerName, Serial, Time};

/// How many revocations the tick looks at under one hold of the client's lock.
const SWEEP_BATCH: usize = 256;

/// The open and the owner of a lock stateid.
pub(crate) struct LockOrigin {
    pub(crate) open: Serial,
    pub(crate) owner: OwnerName,
}

struct Revocation {
    /// Whether the state excluded other clients, so that its client must not reclaim it.
    forbids_reclaim: bool,
    /// How many revocations came before this one.
    number: u64,
    /// When a 4.0 reply first reported it, and after how many lapses.
    reported: Option<(Time, u64)>,
    lock: Option<LockOrigin>,
}

#[derive(Default)]
pub(crate) struct AdminRevoked {
    revocations: BTreeMap<Serial, Revocation>,
    locks_by_open: BTreeSet<(Serial, Serial)>,
    locks_by_owner: BTreeSet<(OwnerName, Serial)>,
    forbidding: usize,
    inserted: u64,
    /// For each reply to SEQUENCE that reported new revocations: how many there had been, and when.
    reported_all: Vec<(u64, Time)>,
    /// How often the client has been found with its lease run out.
    lapses: u64,
}

impl AdminRevoked {
    pub(crate) fn insert(
        &mut self,
        serial: Serial,
        forbids_reclaim: bool,
        lock: Option<LockOrigin>,
    ) {
        self.forget(serial);
        if let Some(LockOrigin { open, owner }) = &lock {
            self.locks_by_open.insert((*open, serial));
            self.locks_by_owner.insert((owner.clone(), serial));
        }
        let revocation = Revocation {
            forbids_reclaim,
            number: self.inserted,
            reported: None,
            lock,
        };
        self.revocations.insert(serial, revocation);
        self.forbidding += usize::from(forbids_reclaim);
        self.inserted += 1;
    }

    pub(crate) fn contains(&self, serial: Serial) -> bool {
        self.revocations.contains_key(&serial)
    }

    pub(crate) fn len(&self) -> usize {
        self.revocations.len()
    }

    /// Whether the client has to stay off the stable record.
    pub(crate) fn forbids_reclaim(&self) -> bool {
        self.forbidding > 0
    }

    /// When a reply first reported this revocation.
    fn reported(&self, revocation: &Revocation) -> Option<Time> {
        if let Some((time, lapses)) = revocation.reported
            && lapses == self.lapses
        {
            return Some(time);
        }
        let replies = &self.reported_all;
        let earlier = replies.partition_point(|&(count, _)| count <= revocation.number);
        replies.get(earlier).map(|&(_, time)| time)
    }

    /// Notes that a reply to SEQUENCE carries `SEQ4_STATUS_ADMIN_STATE_REVOKED`.
    pub(crate) fn report_all(&mut self, now: Time) {
        let last = self.reported_all.last();
        if last.is_none_or(|&(count, _)| count < self.inserted) {
            self.reported_all.push((self.inserted, now));
        }
    }

    /// Notes that a 4.0 request is refused for this stateid. The loss of an open implies the loss
    /// of its locks.
    pub(crate) fn report(&mut self, serial: Serial, now: Time) {
        if self.report_one(serial, now) {
            for lock in self.locks_of_open(serial) {
                self.report_one(lock, now);
            }
        }
    }

    /// Says whether this is the first report.
    fn report_one(&mut self, serial: Serial, now: Time) -> bool {
        let is_first =
            (self.revocations.get(&serial)).is_some_and(|it| self.reported(it).is_none());
        if is_first && let Some(revocation) = self.revocations.get_mut(&serial) {
            revocation.reported = Some((now, self.lapses));
        }
        is_first
    }

    /// Called when the lease has run out, since the replies may never have arrived.
    pub(crate) fn forget_reports(&mut self) {
        self.lapses += 1;
        self.reported_all.clear();
    }

    /// In one batch, forgets the revocations that were reported a lease before the client's latest
    /// request, and not acknowledged. Gives the start of the next batch.
    pub(crate) fn forget_ignored(
        &mut self,
        from: Serial,
        lease: Duration,
        renewed: Time,
    ) -> Option<Serial> {
        let mut rest = self.revocations.range(from..);
        let is_ignored = |it| self.reported(it).is_some_and(|at| at + lease <= renewed);
        let batch = rest.by_ref().take(SWEEP_BATCH);
        let ignored = batch.filter(|(_, it)| is_ignored(it));
        let ignored = Vec::from_iter(ignored.map(|(&serial, _)| serial));
        let next = rest.next().map(|(&serial, _)| serial);
        ignored.into_iter().for_each(|serial| self.forget(serial));
        next
    }

    pub(crate) fn forget(&mut self, serial: Serial) {
        let Some(revocation) = self.revocations.remove(&serial) else {
            return;
        };
        self.forbidding -= usize::from(revocation.forbids_reclaim);
        if let Some(LockOrigin { open, owner }) = revocation.lock {
            self.locks_by_open.remove(&(open, serial));
            self.locks_by_owner.remove(&(owner, serial));
        }
        if self.revocations.is_empty() {
            self.reported_all = Vec::new();
        }
    }

    fn locks_of_open(&self, open: Serial) -> Vec<Serial> {
        let locks = self.locks_by_open.range((open, 0)..=(open, Serial::MAX));
        locks.map(|&(_, lock)| lock).collect()
    }

    pub(crate) fn forget_locks_of_open(&mut self, open: Serial) {
        for lock in self.locks_of_open(open) {
            self.forget(lock);
        }
    }

    pub(crate) fn forget_locks_of_owner(&mut self, name: &OwnerName) {
        let locks = (self.locks_by_owner).range((name.clone(), 0)..=(name.clone(), Serial::MAX));
        for lock in Vec::from_iter(locks.map(|&(_, lock)| lock)) {
            self.forget(lock);
        }
    }
}
