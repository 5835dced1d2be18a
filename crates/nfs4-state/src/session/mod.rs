//! Sessions (RFC 8881 section 2.10): their slots, reply caches and connections.
//!
//! The [`SessionTable`] has sharded maps of the sessions and of their slots. SEQUENCE goes straight
//! to its slot, which has a mutex and a reference count of its own. Start at `slot.rs`.

mod slot;
mod slot_count;
mod table;

use crate::client::Client;
use crate::sync::{Arc, ArcSwap, AtomicU64, Ordering};
use crate::types::{ChannelAttrs, ConnectionId, Error, Host, Result, Sequence, SessionId};
use slot::SlotTable;
use slot_count::SlotCount;

pub use slot::{Sequenced, Slot};
pub(crate) use table::SessionTable;

/// Beyond this many connections the oldest is unbound. Its next SEQUENCE binds it again.
const MAX_CONNECTIONS: usize = 64;

/// Aligned, so that it shares no cache line with anything that requests write.
#[repr(align(64))]
pub(crate) struct Session<H: Host> {
    pub(crate) id: SessionId,
    pub(crate) client: Arc<Client<H>>,
    pub(crate) limits: ChannelAttrs,
    pub(crate) channel: H::Channel,
    pub(crate) slot_count: SlotCount,
    slots: SlotTable<H>,
    /// Oldest first. A snapshot, so that SEQUENCE reads it without a lock.
    connections: ArcSwap<Vec<ConnectionId>>,
    /// Raised after each change of `connections`.
    connection_changes: AtomicU64,
}

/// A connection that was bound after so many changes. A slot keeps one, which spares most requests
/// the snapshot.
type Binding = (ConnectionId, u64);

impl<H: Host> Session<H> {
    #[inline]
    fn check_limits(&self, request: &Sequence) -> Result<()> {
        request.check_limits(&self.limits, self.slot_count.accepted())
    }

    pub(crate) fn is_bound(&self, connection: ConnectionId) -> bool {
        self.connections.load().contains(&connection)
    }

    pub(crate) fn bind(&self, connection: ConnectionId) {
        if self.is_bound(connection) {
            return;
        }
        self.connections.rcu(|old| {
            let newest = &old[old.len().saturating_sub(MAX_CONNECTIONS - 1)..];
            let others = newest.iter().copied().filter(|&other| other != connection);
            others.chain([connection]).collect::<Vec<_>>()
        });
        self.connection_changes.fetch_add(1, Ordering::Release);
    }

    /// For SEQUENCE, which binds its connection unless the client is protected.
    #[inline]
    fn use_connection(&self, connection: ConnectionId, last: &mut Option<Binding>) -> Result<()> {
        let binding = Some((connection, self.connection_changes.load(Ordering::Acquire)));
        if *last != binding && !self.is_bound(connection) {
            if self.client.is_protected() {
                return Err(Error::ConnNotBoundToSession);
            }
            self.bind(connection);
        }
        *last = binding;
        Ok(())
    }

    fn unbind(&self, closed: &std::collections::HashSet<ConnectionId>) {
        if self.connections.load().iter().any(|it| closed.contains(it)) {
            let is_open = |it: &ConnectionId| !closed.contains(it);
            (self.connections).rcu(|old| Vec::from_iter(old.iter().copied().filter(is_open)));
            self.connection_changes.fetch_add(1, Ordering::Release);
        }
    }
}
