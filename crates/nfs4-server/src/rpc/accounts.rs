//! Accounting by client address: buffered bytes, and permits for work that is costly to the server.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use dashmap::DashMap;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::runtime::limited;

/// How many Kerberos contexts one address may be creating at once.
const MAX_CONTEXTS_IN_PROGRESS: usize = 4;

/// The counts are in mebibytes, so small requests hardly ever write them. Updates can overtake each
/// other, so a count can be below zero for a moment.
#[derive(Default)]
pub(super) struct AddressAccounts {
    addresses: DashMap<IpAddr, Arc<AddressUsage>>,
    buffered_mib: AtomicIsize,
    /// How many addresses have a part of `buffered_mib`.
    holders: AtomicIsize,
}

struct AddressUsage {
    connections: AtomicUsize,
    buffered_mib: AtomicIsize,
    network_threads: usize,
    yield_permits: Semaphore,
    runner_permits: Arc<Semaphore>,
    tls_permit: Semaphore,
    context_permits: Semaphore,
}

/// One connection's handle on the account of its address.
pub(super) struct Account {
    address: IpAddr,
    own: Arc<AddressUsage>,
    accounts: Arc<AddressAccounts>,
}

impl AddressAccounts {
    /// Closed connections count too, until their last request ends.
    pub(super) fn connections_of(&self, address: IpAddr) -> usize {
        let own = self.addresses.get(&address);
        own.map_or(0, |own| own.connections.load(Relaxed))
    }

    pub(super) fn account(self: &Arc<Self>, address: IpAddr) -> Account {
        let own = self.addresses.entry(address).or_insert_with(|| {
            let runtime = Handle::try_current();
            let network_threads = runtime.map_or(1, |it| it.metrics().num_workers());
            Arc::new(AddressUsage {
                connections: AtomicUsize::new(0),
                buffered_mib: AtomicIsize::new(0),
                network_threads,
                yield_permits: Semaphore::new(network_threads),
                runner_permits: Arc::new(Semaphore::new(network_threads)),
                tls_permit: Semaphore::new(1),
                context_permits: Semaphore::new(MAX_CONTEXTS_IN_PROGRESS),
            })
        });
        own.connections.fetch_add(1, Relaxed);
        Account {
            address,
            own: Arc::clone(&own),
            accounts: Arc::clone(self),
        }
    }

    fn describe_largest(&self) -> String {
        let addresses = self.addresses.iter();
        let largest = addresses.map(|it| (it.buffered_mib.load(Relaxed), *it.key()));
        let describe = |(mib, address)| format!("{address} holds the most ({mib} MiB)");
        largest.max().map(describe).unwrap_or_default()
    }
}

impl Account {
    pub(super) fn add_mib(&self, change: isize) {
        self.accounts.buffered_mib.fetch_add(change, Relaxed);
        let before = self.own.buffered_mib.fetch_add(change, Relaxed);
        let holders = isize::from(before + change > 0) - isize::from(before > 0);
        if holders != 0 {
            self.accounts.holders.fetch_add(holders, Relaxed);
        }
    }

    /// What all addresses have buffered.
    pub(super) fn mib_of_all(&self) -> usize {
        self.accounts
            .buffered_mib
            .load(Relaxed)
            .max(0)
            .cast_unsigned()
    }

    /// Whether the server is at its limit, and this address holds at least an equal part of it.
    pub(super) fn has_used_its_share(&self, limit_mib: usize) -> bool {
        let (accounts, limit) = (&self.accounts, limit_mib as isize);
        accounts.buffered_mib.load(Relaxed) >= limit
            && self.own.buffered_mib.load(Relaxed) * accounts.holders.load(Relaxed) >= limit
    }

    pub(super) fn log_shortage(&self) {
        limited!(
            warn,
            "slowed {} down: the server is at the limit `buffer-mib`, and {}",
            self.address,
            self.accounts.describe_largest()
        );
    }

    /// Lets other connections run. Only a few busy connections of one address queue for the network
    /// threads at a time, so another address's request does not wait behind all of them.
    pub(super) async fn yield_to_others(&self) {
        let _permit = self.own.yield_permits.acquire().await;
        tokio::task::yield_now().await;
    }

    pub(super) fn network_threads(&self) -> usize {
        self.own.network_threads
    }

    /// The right to one more task for a connection's backlog.
    pub(super) fn try_runner_permit(&self) -> Option<OwnedSemaphorePermit> {
        let permits = Arc::clone(&self.own.runner_permits);
        permits.try_acquire_owned().ok()
    }

    /// A TLS handshake costs a network thread a signature, so an address has one at a time.
    pub(super) async fn tls_handshake_permit(&self) -> impl Send {
        let permit = self.own.tls_permit.acquire().await;
        // The address's other connections then queue for the permit, and not for the thread.
        tokio::task::yield_now().await;
        permit
    }

    pub(super) async fn gss_context_permit(&self) -> impl Send {
        self.own.context_permits.acquire().await
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let is_last = |_: &_, own: &Arc<AddressUsage>| own.connections.fetch_sub(1, Relaxed) == 1;
        self.accounts.addresses.remove_if(&self.address, is_last);
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::poll_once;

    use super::*;

    #[test]
    fn one_address_may_fill_the_buffers_and_another_still_has_its_share() {
        let accounts = Arc::new(AddressAccounts::default());
        let [first, again, other] = [1, 1, 2].map(|host| accounts.account([10, 0, 0, host].into()));
        first.add_mib(99);
        assert!(!first.has_used_its_share(100));
        again.add_mib(1);
        other.add_mib(49);
        assert!(first.has_used_its_share(100) && !other.has_used_its_share(100));
        other.add_mib(1);
        assert!(other.has_used_its_share(100));
        drop((first, again, other));
        assert!(accounts.addresses.is_empty());
    }

    #[tokio::test]
    async fn handshakes_wait_only_for_those_of_their_own_address() {
        let accounts = Arc::new(AddressAccounts::default());
        let [first, again, other] = [1, 1, 2].map(|host| accounts.account([10, 0, 0, host].into()));
        let mut permits = Vec::new();
        for _ in 0..MAX_CONTEXTS_IN_PROGRESS {
            permits.push(first.gss_context_permit().await);
        }
        let _tls = first.tls_handshake_permit().await;
        assert!(poll_once(again.gss_context_permit()).await.is_none());
        assert_eq!(again.own.tls_permit.available_permits(), 0);
        let _context = other.gss_context_permit().await;
        let _tls = other.tls_handshake_permit().await;
    }
}
