//! Sharing the limits on clients among addresses, so that one address cannot take them all.

use std::net::IpAddr;

use super::Client;
use crate::effect::Notice;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, AtomicBool, AtomicUsize, FixedState, SegQueue, Striped, spread};
use crate::types::{ClientId, Host, StateLimits};

/// Addresses that hash alike are counted as one.
type AddressCounts = Striped<AtomicUsize, { spread(4096) }>;

/// The last sixteenth of the limit is a reserve, and one address gets a sixteenth of what is left.
const RESERVE: usize = 16;
/// How many unconfirmed clients of smaller addresses are passed over to find one to forget.
const MOST_SPARED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct NewClient {
    pub(super) id: ClientId,
    pub(super) address: Option<IpAddr>,
}

pub(super) struct AddressShares {
    limits: StateLimits,
    confirmed: AtomicUsize,
    confirmed_from: AddressCounts,
    /// The latest clients to be made, oldest first.
    newest: SegQueue<NewClient>,
    newest_from: AddressCounts,
    /// Whether a client has been refused since the last tick.
    has_refused: AtomicBool,
    has_forgotten: AtomicBool,
}

impl AddressShares {
    pub(super) fn new(limits: StateLimits, hasher: FixedState) -> Self {
        Self {
            limits,
            confirmed: AtomicUsize::new(0),
            confirmed_from: AddressCounts::new(hasher.clone(), AtomicUsize::default),
            newest: SegQueue::default(),
            newest_from: AddressCounts::new(hasher, AtomicUsize::default),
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
        let largest = |flag: &AtomicBool, is_confirmed| {
            flag.swap(false, Relaxed).then_some(())?;
            let mut counts = std::collections::HashMap::new();
            for client in (clients.iter()).filter(|it| it.is_confirmed() == is_confirmed) {
                *counts.entry(client.address).or_insert(0) += 1;
            }
            counts.into_iter().max_by_key(|&(_, held)| held)
        };
        let refused = largest(&self.has_refused, true);
        let forgotten = largest(&self.has_forgotten, false);
        let refused = refused.map(|(from, held)| Notice::TooManyClients(from, held));
        let forgotten = forgotten.map(|(from, held)| Notice::TooManyUnconfirmedClients(from, held));
        refused.into_iter().chain(forgotten)
    }
}
