//! What the next run needs to know to let clients reclaim their state.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Marker, StoreError};

/// Every method may wait for a disk.
pub trait RecordStore: Send + Sync {
    fn load(&self) -> Result<Recorded, StoreError>;

    /// Applies the changes in order, and adjacent ones of one client atomically. They are durable
    /// once this returns `Ok`. After an error they may or may not have been applied, and a later
    /// call can succeed.
    fn apply(&self, changes: &[RecordChange]) -> Result<(), StoreError>;

    /// Durably replaces the record of a planned stop. An error may leave a part of it.
    fn write_planned_stop(&self, record: &[u8]) -> Result<(), StoreError>;

    /// Whatever is there, which may be damaged, cut off or old. It need not read past `limit` bytes.
    fn read_planned_stop(&self, limit: u64) -> Result<Vec<u8>, StoreError>;

    /// Frees its space, if there is one. This need not be durable.
    fn remove_planned_stop(&self) -> Result<(), StoreError>;

    /// If the store has one, its holdings and its token count only while that exists.
    fn marker(&self) -> Option<&Marker> {
        None
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Recorded {
    /// Ordered by `sessions`, then by `name`.
    pub clients: Vec<StoredClient>,
    /// By the client's key. A client without an entry may hold anything.
    pub holdings: BTreeMap<(bool, Vec<u8>), StoredHoldings>,
    pub lease: Option<Duration>,
    /// Names the record of a planned stop, if nothing has been granted since that stop.
    pub stop_token: Option<Vec<u8>>,
    /// Whether [`RecordChange::Migrate`] must come before any other change.
    pub has_old_format: bool,
}

/// What a client may hold.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Constructor)]
pub struct StoredHoldings {
    /// The kinds of state, as bits.
    pub kinds: u8,
    /// Only the state manager reads these.
    pub details: Vec<u8>,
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
        holdings: Option<StoredHoldings>,
    },
    Lease(Duration),
    StopToken(Option<Vec<u8>>),
    /// Moves the records to the newest format, which older programs refuse.
    Migrate,
}
