//! Stateids that [`StateManager::revoke_unless`](crate::StateManager::revoke_unless) has ended,
//! until their client knows of that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::client::Client;
use crate::stateid::Serial;
use crate::sync::Ordering;
use crate::{Host, Time};

/// How many notices the tick looks at under one hold of the client's lock.
const BATCH: usize = 256;

type Name = std::sync::Arc<[u8]>;

/// The open and the owner of a lock stateid.
pub(crate) type LockOrigin = (Serial, Name);

struct Notice {
    /// Whether it was state that kept others out, and that the client must not reclaim.
    bars: bool,
    /// How many came before it.
    number: u64,
    /// When a 4.0 reply first reported it, and after how many lapses.
    told: Option<(Time, u64)>,
    lock: Option<LockOrigin>,
}

#[derive(Default)]
pub(crate) struct AdminRevoked {
    notices: BTreeMap<Serial, Notice>,
    locks_by_open: BTreeSet<(Serial, Serial)>,
    locks_by_owner: BTreeSet<(Name, Serial)>,
    barring: usize,
    inserted: u64,
    /// How many notices there had been whenever a reply to SEQUENCE reported new ones.
    told_all: Vec<(u64, Time)>,
    /// How often the client has been found with its lease run out.
    lapses: u64,
}

impl AdminRevoked {
    pub(crate) fn insert(&mut self, serial: Serial, bars: bool, lock: Option<LockOrigin>) {
        self.forget(serial);
        if let Some((open, owner)) = &lock {
            self.locks_by_open.insert((*open, serial));
            self.locks_by_owner.insert((owner.clone(), serial));
        }
        let notice = Notice {
            bars,
            number: self.inserted,
            told: None,
            lock,
        };
        self.notices.insert(serial, notice);
        self.barring += usize::from(bars);
        self.inserted += 1;
    }

    pub(crate) fn contains(&self, serial: Serial) -> bool {
        self.notices.contains_key(&serial)
    }

    pub(crate) fn len(&self) -> usize {
        self.notices.len()
    }

    /// Whether the client has to stay off the record.
    pub(crate) fn bars(&self) -> bool {
        self.barring > 0
    }

    /// When a reply first reported it.
    fn told(&self, notice: &Notice) -> Option<Time> {
        let alone = notice.told.filter(|&(_, lapses)| lapses == self.lapses);
        let earlier = self
            .told_all
            .partition_point(|&(count, _)| count <= notice.number);
        (alone.map(|(time, _)| time)).or(self.told_all.get(earlier).map(|&(_, time)| time))
    }

    /// A reply to SEQUENCE carries the flag.
    pub(crate) fn tell_all(&mut self, now: Time) {
        if self
            .told_all
            .last()
            .is_none_or(|&(count, _)| count < self.inserted)
        {
            self.told_all.push((self.inserted, now));
        }
    }

    /// A 4.0 request is refused for this stateid. A client that has lost an open has lost its locks.
    pub(crate) fn tell(&mut self, serial: Serial, now: Time) {
        if self.tell_one(serial, now) {
            for lock in self.locks_of_open(serial) {
                self.tell_one(lock, now);
            }
        }
    }

    /// Says whether that is news.
    fn tell_one(&mut self, serial: Serial, now: Time) -> bool {
        let is_news = (self.notices.get(&serial)).is_some_and(|it| self.told(it).is_none());
        if is_news && let Some(notice) = self.notices.get_mut(&serial) {
            notice.told = Some((now, self.lapses));
        }
        is_news
    }

    /// The lease has run out, so the replies may never have arrived.
    fn tell_again(&mut self) {
        self.lapses += 1;
        self.told_all.clear();
    }

    /// Forgets, of one batch, what the client was told a lease before its latest request and has not
    /// acknowledged. Gives the start of the next batch.
    fn forget_ignored(&mut self, from: Serial, lease: Duration, renewed: Time) -> Option<Serial> {
        let mut rest = self.notices.range(from..);
        let is_ignored = |notice| {
            self.told(notice)
                .is_some_and(|told| told + lease <= renewed)
        };
        let ignored = rest.by_ref().take(BATCH).filter(|(_, it)| is_ignored(it));
        let ignored = Vec::from_iter(ignored.map(|(&serial, _)| serial));
        let next = rest.next().map(|(&serial, _)| serial);
        ignored.into_iter().for_each(|serial| self.forget(serial));
        next
    }

    pub(crate) fn forget(&mut self, serial: Serial) {
        let Some(notice) = self.notices.remove(&serial) else {
            return;
        };
        self.barring -= usize::from(notice.bars);
        if let Some((open, owner)) = notice.lock {
            self.locks_by_open.remove(&(open, serial));
            self.locks_by_owner.remove(&(owner, serial));
        }
        if self.notices.is_empty() {
            self.told_all = Vec::new();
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

    pub(crate) fn forget_locks_of_owner(&mut self, name: &Name) {
        let locks = (self.locks_by_owner).range((name.clone(), 0)..=(name.clone(), Serial::MAX));
        for lock in Vec::from_iter(locks.map(|&(_, lock)| lock)) {
            self.forget(lock);
        }
    }
}

impl<H: Host> Client<H> {
    pub(crate) fn sweep_admin_revoked(&self, lease: Duration, now: Time) {
        if self.lapsed(lease, now) {
            return self.review_admin_revoked(AdminRevoked::tell_again);
        }
        let mut next = Some(0);
        while let Some(from) = next.take() {
            self.review_admin_revoked(|all| next = all.forget_ignored(from, lease, self.renewed()));
        }
    }

    /// Takes no lock if there are none.
    pub(crate) fn review_admin_revoked(&self, change: impl FnOnce(&mut AdminRevoked)) {
        if self.has_admin_revoked.load(Ordering::Acquire) {
            self.change_admin_revoked(change);
        }
    }

    pub(crate) fn change_admin_revoked(&self, change: impl FnOnce(&mut AdminRevoked)) {
        let mut tables = self.tables.lock();
        change(&mut tables.admin_revoked);
        let has_any = tables.admin_revoked.len() > 0;
        self.has_admin_revoked.store(has_any, Ordering::Release);
    }
}
