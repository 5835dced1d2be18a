//! The open connections. Requests never take this lock; only opening and closing a connection does.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Connection;
use super::fair_shares::{AddressCount, FairShares};
use crate::runtime::limited;

#[derive(Default)]
pub(super) struct ConnectionTable(Mutex<FairShares<Weak<Connection>>>);

impl ConnectionTable {
    /// At the limit, closes the idlest connection of an address that holds more than its share.
    /// Returns false if `peer` has its share already.
    pub(super) fn make_room(&self, peer: SocketAddr, limit: usize) -> bool {
        let mut open = self.0.lock();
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
        (self.0.lock()).insert(address, id, Arc::downgrade(connection));
    }

    pub(super) fn remove(&self, connection: &Connection) {
        self.0.lock().remove(connection.peer.ip(), connection.id);
    }

    pub(super) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(super) fn drain(&self) {
        let open: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        open.iter().for_each(|connection| connection.stop_reading());
    }
}
