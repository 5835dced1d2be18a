//! The open connections. Requests never take this lock; only opening and closing a connection does.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::Connection;
use super::fair_shares::{AddressCount, FairShares};
use crate::runtime::limited;

#[derive(Default)]
pub(super) struct ConnectionTable {
    open: Mutex<FairShares<Weak<Connection>>>,
    removed: Condvar,
}

impl ConnectionTable {
    /// At the limit, closes the idlest connection of an address that holds more than its share.
    /// Returns false if `peer` has its share already.
    pub(super) fn make_room(&self, peer: SocketAddr, limit: usize) -> bool {
        let mut open = self.open.lock();
        if open.len() < limit {
            return true;
        }
        let Some(AddressCount { address, count }) = open.larger_than(peer.ip()) else {
            if let Some(AddressCount { address, count }) = open.largest() {
                limited!(
                    warn,
                    "refused {peer}: the server is at the limit `connections`, and {address} holds the most ({count})"
                );
            }
            return false;
        };
        let idlest = open.remove_idlest(address, |it| it.upgrade().map(|it| it.activity()));
        drop(open);
        if let Some(idlest) = idlest.and_then(|idlest| idlest.upgrade()) {
            idlest.close();
        }
        limited!(
            warn,
            "closed a connection to make room for {peer}: the server is at the limit `connections`, and {address} holds the most ({count})"
        );
        true
    }

    pub(super) fn insert(&self, connection: &Arc<Connection>) {
        let (address, id) = (connection.peer.ip(), connection.id);
        self.open
            .lock()
            .insert(address, id, Arc::downgrade(connection));
    }

    pub(super) fn remove(&self, connection: &Connection) {
        self.open.lock().remove(connection.peer.ip(), connection.id);
        self.removed.notify_all();
    }

    pub(super) fn count(&self) -> usize {
        self.open.lock().len()
    }

    pub(super) fn all(&self) -> Vec<Arc<Connection>> {
        let open = self.open.lock();
        open.values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn drain(&self, deadline: Instant) {
        self.all().iter().for_each(|it| it.stop_reading());
        let mut open = self.open.lock();
        (self.removed).wait_while_until(&mut open, |open| open.len() != 0, deadline);
    }
}
