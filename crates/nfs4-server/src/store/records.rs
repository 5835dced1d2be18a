//! What the next run needs to know to let clients reclaim their state.

use std::collections::BTreeMap;
use std::time::Duration;

use super::StoreError;

/// Both methods may wait for a disk.
pub trait RecordStore: Send + Sync {
    fn load(&self) -> Result<Recorded, StoreError>;

    /// Applies the changes in order, and up to 126 of them atomically. They are durable once this
    /// returns `Ok`. After an error they may or may not have been applied, and a later call can
    /// succeed.
    fn apply(&self, changes: &[RecordChange]) -> Result<(), StoreError>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Recorded {
    /// Ordered by `sessions`, then by `name`.
    pub clients: Vec<StoredClient>,
    /// The kinds of state that each client may hold, as bits, by its key. A client without an entry
    /// may hold any kind.
    pub holdings: BTreeMap<(bool, Vec<u8>), u8>,
    pub lease: Option<Duration>,
}

/// A client that may reclaim. `sessions` and `name` are its key.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Constructor)]
pub struct StoredClient {
    /// Whether the client speaks 4.1 or later.
    pub sessions: bool,
    pub name: Vec<u8>,
    pub principal: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RecordChange {
    /// Replaces a client with the same key.
    Insert(StoredClient),
    /// Does nothing if there is no such client.
    Remove {
        sessions: bool,
        name: Vec<u8>,
    },
    /// Sets or forgets what a client may hold. `Insert` and `Remove` leave that alone.
    Holdings {
        sessions: bool,
        name: Vec<u8>,
        bits: Option<u8>,
    },
    Lease(Duration),
}
