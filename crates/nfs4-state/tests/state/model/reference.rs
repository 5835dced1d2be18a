//! What the RFCs and the manager's documentation promise, as flat lists and one step at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::step::{CELLS, CLIENTS, cell};
use crate::fixture::*;

/// A client, the name of one of its owners, and a file.
pub type Holder = (usize, &'static str, FileKey);

pub struct Client {
    pub renewed: u64,
    pub complete: bool,
    pub may_reclaim: bool,
}

#[derive(Clone, Copy)]
pub struct Delegation {
    pub stateid: StateId,
    pub kind: LockKind,
    pub granted: u64,
    /// The recall's time is somewhere between these, since grace may or may not count.
    pub recalled: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Reference {
    pub now: u64,
    pub clients: BTreeMap<usize, Client>,
    pub opens: BTreeMap<Holder, (StateId, Share)>,
    /// By lock owner and the name of the open's owner.
    pub lock_stateids: BTreeMap<(Holder, &'static str), StateId>,
    pub cells: BTreeMap<(Holder, usize), LockKind>,
    pub delegations: BTreeMap<(usize, FileKey), Delegation>,
    /// Whom the grace period waits for, while there is one.
    pub awaited: Option<BTreeSet<usize>>,
}

pub fn cells(range: Range) -> impl Iterator<Item = usize> {
    (0..CELLS.len()).filter(move |&it| (range.first()..=range.last()).contains(&cell(it).first()))
}

pub fn exclude(one: LockKind, other: LockKind) -> bool {
    one == LockKind::Write || other == LockKind::Write
}

fn denies(one: Share, other: Share) -> bool {
    let modes = [Modes::READ, Modes::WRITE];
    modes
        .iter()
        .any(|&mode| one.deny.contains(mode) && other.access.contains(mode))
}

/// The delegation that an open with this share amounts to.
pub fn usage(share: Share) -> LockKind {
    if share.access.contains(Modes::WRITE) || denies(share, READ) {
        LockKind::Write
    } else {
        LockKind::Read
    }
}

impl Reference {
    pub fn connect(&mut self, client: usize) {
        let new = Client {
            renewed: self.now,
            complete: matches!(CLIENTS[client].1, Minor::V40),
            may_reclaim: self
                .awaited
                .as_ref()
                .is_some_and(|all| all.contains(&client)),
        };
        self.clients.insert(client, new);
    }

    pub fn complete(&mut self, client: usize) {
        self.clients.get_mut(&client).unwrap().complete = true;
        self.dismiss(client);
    }

    fn dismiss(&mut self, client: usize) {
        if let Some(awaited) = &mut self.awaited {
            awaited.remove(&client);
        }
    }

    pub fn remove(&mut self, client: usize) {
        if self.clients.remove(&client).is_some() {
            self.dismiss(client);
        }
        self.opens.retain(|key, _| key.0 != client);
        self.lock_stateids.retain(|key, _| key.0.0 != client);
        self.cells.retain(|key, _| key.0.0 != client);
        self.delegations.retain(|key, _| key.0 != client);
    }

    pub fn has_lapsed(&self, client: usize) -> bool {
        self.clients[&client].renewed + LEASE < self.now
    }

    pub fn holds_files(&self, client: usize) -> bool {
        self.opens.keys().any(|key| key.0 == client)
            || self.delegations.keys().any(|key| key.0 == client)
    }

    pub fn tick(&mut self, memory_is_short: bool) {
        for client in Vec::from_iter(self.clients.keys().copied()) {
            let is_wanted = self
                .delegations
                .iter()
                .any(|(key, it)| key.0 == client && it.recalled.is_some());
            let is_too_old = self.clients[&client].renewed + LEASE + DAY < self.now;
            if self.has_lapsed(client)
                && (memory_is_short || is_wanted || is_too_old || !self.holds_files(client))
            {
                self.remove(client);
            }
        }
        if let Some(awaited) = &self.awaited {
            let is_over = awaited.is_empty() || self.now >= LEASE;
            for window in self
                .delegations
                .values_mut()
                .flat_map(|it| &mut it.recalled)
            {
                *window = (if is_over { window.0 } else { self.now }, self.now);
            }
            self.awaited.take_if(|_| is_over);
        }
    }

    pub fn require_no_grace(&self) -> Result<()> {
        self.awaited.is_none().then_some(()).ok_or(Error::Grace)
    }

    pub fn admit(&self, client: usize, reclaim: bool) -> Result<()> {
        let it = &self.clients[&client];
        let has_finished = it.complete && matches!(CLIENTS[client].1, Minor::V41);
        match reclaim {
            false if !it.complete => Err(Error::Grace),
            false => self.require_no_grace(),
            true if self.awaited.is_none() || has_finished => Err(Error::NoGrace),
            true => it.may_reclaim.then_some(()).ok_or(Error::ReclaimBad),
        }
    }

    /// Expires and recalls what stands in the way of using a file with `share`.
    pub fn make_way(
        &mut self,
        client: Option<usize>,
        file: FileKey,
        share: Share,
        denied: Error,
    ) -> Result<()> {
        let opposed = self.opens.iter().filter(|(key, (_, held))| {
            key.2 == file && (denies(*held, share) || denies(share, *held))
        });
        let opponents: BTreeSet<_> = opposed.map(|(key, _)| key.0).collect();
        if !opponents.iter().all(|&it| self.has_lapsed(it)) {
            return Err(denied);
        }
        opponents.into_iter().for_each(|it| self.remove(it));
        let mut result = Ok(());
        for (key, held) in self.delegations.clone() {
            if key.1 != file || Some(key.0) == client || !exclude(held.kind, usage(share)) {
                continue;
            }
            if self.has_lapsed(key.0) {
                self.remove(key.0);
            } else {
                let recalled = held.recalled.or(Some((self.now, self.now)));
                self.delegations
                    .insert(key, Delegation { recalled, ..held });
                result = Err(Error::Delay);
            }
        }
        result
    }

    /// The other owners whose locks exclude this one.
    pub fn opponents(&self, holder: Holder, range: Range, kind: LockKind) -> BTreeSet<Holder> {
        let opposed = self.cells.iter().filter(|&(&(other, at), &held)| {
            other != holder
                && other.2 == holder.2
                && exclude(held, kind)
                && cells(range).any(|it| it == at)
        });
        opposed.map(|(key, _)| key.0).collect()
    }

    pub fn holds_locks(&self, holder: Holder) -> bool {
        self.cells.keys().any(|key| key.0 == holder)
    }

    /// A lock owner's ranges go with its last stateid for the file.
    pub fn close(&mut self, open: Holder) {
        self.opens.remove(&open);
        self.lock_stateids
            .retain(|(holder, through), _| (holder.0, *through, holder.2) != open);
        self.cells
            .retain(|(holder, _), _| self.lock_stateids.keys().any(|key| key.0 == *holder));
    }

    /// Every lock, with touching cells joined.
    pub fn locks(&self) -> Vec<(Holder, Range, LockKind)> {
        let mut all: Vec<(Holder, Range, LockKind)> = Vec::new();
        for (&(holder, at), &kind) in &self.cells {
            match all.last_mut() {
                Some(last)
                    if (last.0, last.2) == (holder, kind) && last.1.last() + 1 == CELLS[at] =>
                {
                    last.1 = bytes(last.1.first(), cell(at).last());
                }
                _ => all.push((holder, cell(at), kind)),
            }
        }
        all
    }
}
