//! Sharing the server-wide limits: clients among addresses, and delegations among clients.
//!
//! The last part of a limit is a reserve, which only those who hold little may use.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::fast::FixedState;

use crate::client::Client;
use crate::sync::{Arc, AtomicBool, AtomicUsize, Ordering::Relaxed, SegQueue, spread};
use crate::{ClientId, Effect, Host, StateManager, Time};

/// Addresses that hash alike are counted as one.
const BUCKETS: usize = spread(4096);
/// The reserve of clients is this fraction of their limit, and one address gets this of the reserve.
const CLIENT_RESERVE: usize = 16;
const DELEGATION_RESERVE: usize = 8;
/// How many unconfirmed clients of modest addresses are passed over to find one to forget.
const MOST_SPARED: usize = 64;

/// A server-wide limit that has been reached, and who holds the most of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// [`Limits::clients`](crate::Limits::clients).
    Clients(Option<IpAddr>),
    /// [`Limits::unconfirmed_clients`](crate::Limits::unconfirmed_clients).
    UnconfirmedClients(Option<IpAddr>),
    /// [`Config::max_delegations`](crate::Config::max_delegations).
    Delegations(ClientId),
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

/// How many clients there are, and from where.
pub(crate) struct ClientCounts {
    confirmed: AtomicUsize,
    confirmed_from: AddressCounts,
    /// The latest clients to be made, oldest first.
    proposals: SegQueue<(ClientId, Option<IpAddr>)>,
    proposed_from: AddressCounts,
    /// Since the last tick.
    has_refused: AtomicBool,
    has_forgotten: AtomicBool,
}

impl ClientCounts {
    pub(crate) fn new(hasher: FixedState) -> Self {
        Self {
            confirmed: AtomicUsize::new(0),
            confirmed_from: AddressCounts::new(hasher.clone()),
            proposals: SegQueue::new(),
            proposed_from: AddressCounts::new(hasher),
            has_refused: AtomicBool::new(false),
            has_forgotten: AtomicBool::new(false),
        }
    }

    pub(crate) fn add_confirmed(&self, address: Option<IpAddr>) {
        self.confirmed.fetch_add(1, Relaxed);
        self.confirmed_from.of(address).fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_confirmed(&self, address: Option<IpAddr>) {
        self.confirmed.fetch_sub(1, Relaxed);
        self.confirmed_from.of(address).fetch_sub(1, Relaxed);
    }

    fn free(&self, limit: usize) -> usize {
        limit.saturating_sub(self.confirmed.load(Relaxed))
    }

    /// Whether no more than the reserve is left.
    pub(crate) fn is_short(&self, limit: usize) -> bool {
        self.free(limit) <= limit / CLIENT_RESERVE
    }

    /// Whether another client from `address` may be confirmed.
    pub(crate) fn admits(&self, address: Option<IpAddr>, limit: usize) -> bool {
        let held = address.map_or(0, |_| self.confirmed_from.of(address).load(Relaxed));
        let admits = !self.is_short(limit) || held * CLIENT_RESERVE < self.free(limit);
        self.has_refused.fetch_or(!admits, Relaxed);
        admits
    }
}

/// What requests and the tick tell each other of the demand for delegations.
pub(crate) struct DelegationDemand {
    /// How many clients held one when the reserve was last in use.
    holders: AtomicUsize,
    /// Since the last tick, a client has been refused one.
    has_refused: AtomicBool,
    /// Since the last tick, a client with less than its share has come to the reserve.
    is_share_wanted: AtomicBool,
}

impl DelegationDemand {
    pub(crate) fn new() -> Self {
        Self {
            holders: AtomicUsize::new(1),
            has_refused: AtomicBool::new(false),
            is_share_wanted: AtomicBool::new(false),
        }
    }
}

/// Spares a busy cache line the write.
fn raise(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

impl<H: Host> StateManager<H> {
    /// Follows the making of an unconfirmed client, with no lock held. Past the limit, the oldest of
    /// an address that has made at least as many is forgotten, so a flood displaces only itself.
    pub(crate) fn note_proposal(&self, client: ClientId, address: Option<IpAddr>) {
        let counts = &self.client_counts;
        let own = counts.proposed_from.of(address).fetch_add(1, Relaxed) + 1;
        counts.proposals.push((client, address));
        if counts.proposals.len() <= self.config.limits.unconfirmed_clients {
            return;
        }
        for spared in 0..=MOST_SPARED {
            let Some((id, from)) = counts.proposals.pop() else {
                return;
            };
            let oldest = self.clients.get(&id).filter(|it| !it.is_confirmed());
            let theirs = counts.proposed_from.of(from);
            if oldest.is_some() && theirs.load(Relaxed) < own && spared < MOST_SPARED {
                counts.proposals.push((id, from));
                continue;
            }
            theirs.fetch_sub(1, Relaxed);
            if let Some(oldest) = oldest
                && self.with_name(&oldest.name, |entry| {
                    entry.retire_if(&oldest, || !oldest.is_confirmed())
                })
            {
                raise(&counts.has_forgotten);
                self.effects.push(Effect::CrowdedOut(id));
            }
            return;
        }
    }

    /// How far the reserve of delegations has been drawn on, if all the rest is taken.
    fn delegation_reserve_used(&self) -> Option<usize> {
        let most = self.config.max_delegations;
        (self.delegation_count.load(Relaxed)).checked_sub(most - most / DELEGATION_RESERVE)
    }

    /// It leaves a share for one more client.
    fn delegation_share(&self) -> usize {
        let holders = self.delegation_demand.holders.load(Relaxed);
        (self.config.max_delegations / (holders + 1)).max(1)
    }

    pub(crate) fn can_afford_delegation(&self, client: &Client<H>) -> bool {
        let (most, demand) = (self.config.max_delegations, &self.delegation_demand);
        if self.pressure.is_on() {
            return false;
        }
        let Some(used) = self.delegation_reserve_used() else {
            return true;
        };
        let is_within_share = client.tables.lock().delegation_count() < self.delegation_share();
        if is_within_share {
            raise(&demand.is_share_wanted);
        }
        let is_affordable = is_within_share && used < most / DELEGATION_RESERVE;
        if !is_affordable {
            raise(&demand.has_refused);
        }
        is_affordable
    }

    /// Whether a client should be asked to give delegations back.
    pub(crate) fn has_too_many_delegations(&self, client: &Client<H>) -> bool {
        self.pressure.is_on()
            || (self.delegation_reserve_used().is_some()
                && client.tables.lock().delegation_count() >= self.delegation_share())
    }

    /// Reports what has run out since the last tick, and refills the reserve of delegations.
    pub(crate) fn review_shares(&self, clients: &[Arc<Client<H>>], now: Time) {
        let report = |confirmed, shortage: fn(_) -> _| {
            let mut counts = HashMap::new();
            for client in clients.iter().filter(|it| it.is_confirmed() == confirmed) {
                *counts.entry(client.address).or_insert(0) += 1;
            }
            if let Some((address, held)) = counts.into_iter().max_by_key(|&(_, held)| held) {
                self.effects.push(Effect::Short(shortage(address), held));
            }
        };
        if self.client_counts.has_refused.swap(false, Relaxed) {
            report(true, Shortage::Clients);
        }
        if self.client_counts.has_forgotten.swap(false, Relaxed) {
            report(false, Shortage::UnconfirmedClients);
        }
        self.review_delegation_shares(clients, now);
    }

    fn review_delegation_shares(&self, clients: &[Arc<Client<H>>], now: Time) {
        let demand = &self.delegation_demand;
        let has_refused = demand.has_refused.swap(false, Relaxed);
        let is_share_wanted = demand.is_share_wanted.swap(false, Relaxed);
        if !has_refused && !is_share_wanted {
            return;
        }
        let count = |client: &Client<H>| client.tables.lock().delegation_count();
        let holders = clients.iter().map(|client| (client, count(client)));
        let holders = Vec::from_iter(holders.filter(|&(_, held)| held > 0));
        let Some(&(largest, held)) = holders.iter().max_by_key(|&&(_, held)| held) else {
            return;
        };
        demand.holders.store(holders.len(), Relaxed);
        if has_refused {
            let shortage = Shortage::Delegations(largest.id);
            self.effects.push(Effect::Short(shortage, held));
        }
        if is_share_wanted && let Some(used) = self.delegation_reserve_used() {
            let beyond_share = held.saturating_sub(self.delegation_share());
            self.recall_oldest(largest, beyond_share.min(used), now);
        }
    }
}
