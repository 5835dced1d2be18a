//! Connections by their peer's address, and which of them has to make room for another.
//!
//! One IPv6 host can have any number of addresses, and one /64 any number of hosts. So shares go
//! first to networks, and within one to its addresses. An IPv4 address is a network of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};

/// A search for the idlest connection looks at this many, since it runs on a network thread.
const CANDIDATES: usize = 256;

pub(super) struct FairShares<T> {
    entries: BTreeMap<(IpAddr, u64), T>,
    networks: Ranking,
    /// By network.
    addresses: HashMap<IpAddr, Ranking>,
    /// The ID at which the next search for the idlest begins.
    cursor: u64,
}

impl<T> Default for FairShares<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            networks: Ranking::default(),
            addresses: HashMap::new(),
            cursor: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AddressCount {
    pub(super) count: usize,
    pub(super) address: IpAddr,
}

impl<T> FairShares<T> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values()
    }

    /// `id` must be new.
    pub(super) fn insert(&mut self, address: IpAddr, id: u64, value: T) {
        self.entries.insert((address, id), value);
        self.count(address, 1);
    }

    pub(super) fn remove(&mut self, address: IpAddr, id: u64) -> Option<T> {
        let value = self.entries.remove(&(address, id))?;
        self.count(address, -1);
        Some(value)
    }

    fn count(&mut self, address: IpAddr, change: isize) {
        let network = network_of(address);
        self.networks.add(network, change);
        let addresses = self.addresses.entry(network).or_default();
        addresses.add(address, change);
        if addresses.counts.is_empty() {
            self.addresses.remove(&network);
        }
    }

    /// The address with the most entries, in the network with the most.
    pub(super) fn largest(&self) -> Option<AddressCount> {
        let network = self.networks.largest()?.address;
        self.addresses.get(&network)?.largest()
    }

    /// An address that can lose an entry to `newcomer`, and still have no fewer than `newcomer`.
    pub(super) fn larger_than(&self, newcomer: IpAddr) -> Option<AddressCount> {
        let network = network_of(newcomer);
        match self.networks.larger_than(network) {
            Some(_) => self.largest(),
            None => self.addresses.get(&network)?.larger_than(newcomer),
        }
    }

    /// Removes the entry of `address` whose `activity` is the least.
    pub(super) fn remove_idlest<K: Ord>(
        &mut self,
        address: IpAddr,
        activity: impl Fn(&T) -> K,
    ) -> Option<T> {
        let cursor = (address, self.cursor);
        let later = self.entries.range(cursor..=(address, u64::MAX));
        let earlier = self.entries.range((address, 0)..cursor);
        let candidates = later.chain(earlier).take(CANDIDATES);
        let (_, idlest) = candidates
            .inspect(|((_, id), _)| self.cursor = id + 1)
            .map(|(&(_, id), value)| (activity(value), id))
            .min()?;
        self.remove(address, idlest)
    }
}

fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

#[derive(Default)]
struct Ranking {
    counts: HashMap<IpAddr, usize>,
    order: BTreeSet<AddressCount>,
}

impl Ranking {
    fn add(&mut self, address: IpAddr, change: isize) {
        let count = self.counts.remove(&address).unwrap_or(0);
        self.order.remove(&AddressCount { count, address });
        let count = count.saturating_add_signed(change);
        if count != 0 {
            self.counts.insert(address, count);
            self.order.insert(AddressCount { count, address });
        }
    }

    fn largest(&self) -> Option<AddressCount> {
        self.order.last().copied()
    }

    fn larger_than(&self, address: IpAddr) -> Option<AddressCount> {
        let own = self.counts.get(&address).copied().unwrap_or(0);
        self.largest().filter(|largest| largest.count > own + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(addresses: &[&str]) -> FairShares<u64> {
        let mut shares = FairShares::default();
        for (id, address) in (0..).zip(addresses) {
            shares.insert(address.parse().unwrap(), id, id);
        }
        shares
    }

    fn larger_than(shares: &FairShares<u64>, newcomer: &str) -> Option<String> {
        let holder = shares.larger_than(newcomer.parse().unwrap());
        holder.map(|holder| holder.address.to_string())
    }

    #[test]
    fn many_addresses_of_one_network_have_one_share() {
        let shares = holding(&["1::1", "1::2", "1::3", "1::4", "10.0.0.1", "10.0.0.1"]);
        assert_eq!(larger_than(&shares, "10.0.0.1").unwrap(), "1::4");
        assert_eq!(larger_than(&shares, "1::5"), None);
    }

    #[test]
    fn the_addresses_of_one_network_have_fair_shares_of_it() {
        let shares = holding(&["1::1", "1::1", "1::1", "1::2", "1::3", "1::3"]);
        assert_eq!(larger_than(&shares, "1::2").unwrap(), "1::1");
        assert_eq!(larger_than(&shares, "1::3"), None);
    }

    #[test]
    fn the_search_for_the_idlest_resumes_where_it_ended() {
        let mut shares = holding(&["10.0.0.1"; 2 * CANDIDATES]);
        let address = "10.0.0.1".parse().unwrap();
        let mut remove = || shares.remove_idlest(address, |&id| id).unwrap() as usize;
        assert_eq!([remove(), remove(), remove()], [0, CANDIDATES, 1]);
    }
}
