//! Sharing the limits on clients among addresses, so that one address cannot take them all.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::fast::FixedState;

use super::Client;
use crate::effect::Notice;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, AtomicBool, AtomicUsize, SegQueue, spread};
use crate::types::{ClientId, Host, StateLimits};

/// Addresses that hash alike are counted as one.
const BUCKETS: usize = spread(4096);
/// The last sixteenth of the limit is a reserve, and one address gets a sixteenth of what is left.
const RESERVE: usize = 16;
/// How many unconfirmed clients of smaller addresses are passed over to find one to forget.
const MOST_SPARED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct NewClient {
    pub(super) id: ClientId,
    pub(super) address: Option<IpAddr>,
}

struct AddressCounts {
    hasher: FixedState,
    counts: Box<[AtomicUsize]>,
}

impl AddressCounts {
    fn new(hasher: FixedState) -> Self {
        let counts = (0..BUCKETS).map(|_| AtomicUsize::new(0)).collect();
        Self { hasher, counts }
    }

    fn of(&self, address: Option<IpAddr>) -> &AtomicUsize {
        &self.counts[self.hasher.hash_one(address) as usize % BUCKETS]
    }
}

pub(super) struct AddressShares {
    limits: StateLimits,
    confirmed: AtomicUsize,
    confirmed_from: AddressCounts,
    /// The latest clients to be made, oldest first.
    newest: SegQueue<NewClient>,
    newest_from: AddressCounts,
    /// Since the last tick.
    has_refused: AtomicBool,
    has_forgotten: AtomicBool,
}

impl AddressShares {
    pub(super) fn new(limits: StateLimits, hasher: FixedState) -> Self {
        Self {
            limits,
            confirmed: AtomicUsize::new(0),
            confirmed_from: AddressCounts::new(hasher.clone()),
            newest: SegQueue::new(),
            newest_from: AddressCounts::new(hasher),
            has_refused: AtomicBool::new(false),
            has_forgotten: AtomicBool::new(false),
        }
    }

    pub(super) fn add_confirmed(&self, address: Option<IpAddr>) {
        self.confirmed.fetch_add(1, Relaxed);
        self.confirmed_from.of(address).fetch_add(1, Relaxed);
    }

    pub(super) fn remove_confirmed(&self, address: Option<IpAddr>) {
        self.confirmed.fetch_sub(1, Relaxed);
        self.confirmed_from.of(address).fetch_sub(1, Relaxed);
    }

    fn free(&self) -> usize {
        (self.limits.clients).saturating_sub(self.confirmed.load(Relaxed))
    }

    pub(super) fn is_nearly_full(&self) -> bool {
        self.free() <= self.limits.clients / RESERVE
    }

    /// Whether another client from `address` may be confirmed.
    pub(super) fn admits(&self, address: Option<IpAddr>) -> bool {
        let held = address.map_or(0, |_| self.confirmed_from.of(address).load(Relaxed));
        let admits = !self.is_nearly_full() || held * RESERVE < self.free();
        self.has_refused.fetch_or(!admits, Relaxed);
        admits
    }

    /// Counts a new client. Past the limit it gives a client to forget: the oldest `unconfirmed` one
    /// from an address that has made at least as many, so that a flood displaces only itself.
    pub(super) fn add_unconfirmed<T>(
        &self,
        new: NewClient,
        unconfirmed: impl Fn(ClientId) -> Option<T>,
    ) -> Option<T> {
        let own = self.newest_from.of(new.address).fetch_add(1, Relaxed) + 1;
        self.newest.push(new);
        if self.newest.len() <= self.limits.unconfirmed_clients {
            return None;
        }
        let mut spared = 0;
        loop {
            let oldest = self.newest.pop()?;
            let (client, theirs) = (unconfirmed(oldest.id), self.newest_from.of(oldest.address));
            if client.is_none() || theirs.load(Relaxed) >= own || spared == MOST_SPARED {
                theirs.fetch_sub(1, Relaxed);
                return client;
            }
            self.newest.push(oldest);
            spared += 1;
        }
    }

    pub(super) fn note_forgotten(&self) {
        self.has_forgotten.store(true, Relaxed);
    }

    pub(super) fn take_notices<H: Host>(
        &self,
        clients: &[Arc<Client<H>>],
    ) -> impl Iterator<Item = Notice> {
        let report = |flag: &AtomicBool, is_confirmed, notice: fn(_, _) -> _| {
            flag.swap(false, Relaxed).then_some(())?;
            let mut counts = HashMap::new();
            for client in (clients.iter()).filter(|it| it.is_confirmed() == is_confirmed) {
                *counts.entry(client.address).or_insert(0) += 1;
            }
            let (address, held) = counts.into_iter().max_by_key(|&(_, held)| held)?;
            Some(notice(address, held))
        };
        let refused = report(&self.has_refused, true, Notice::TooManyClients);
        let forgotten = report(
            &self.has_forgotten,
            false,
            Notice::TooManyUnconfirmedClients,
        );
        refused.into_iter().chain(forgotten)
    }
}
