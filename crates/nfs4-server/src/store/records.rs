//! What the next run needs to know to let clients reclaim their state.

use std::time::Duration;

use super::StoreError;

/// Both methods may wait for a disk.
pub(crate) trait RecordStore: Send + Sync {
    fn load(&self) -> Result<Recorded, StoreError>;

    /// Makes all of the changes, in order, or none. They are durable once it returns `Ok`.
    /// After an error they may have been made or not, and a later call can succeed.
    fn apply(&self, changes: &[RecordChange]) -> Result<(), StoreError>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Recorded {
    /// Ordered by `sessions`, then by `name`.
    pub(crate) clients: Vec<StoredClient>,
    pub(crate) lease: Option<Duration>,
}

/// A client that may reclaim. `sessions` and `name` are its key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StoredClient {
    /// Whether it speaks 4.1 or later.
    pub(crate) sessions: bool,
    pub(crate) name: Vec<u8>,
    pub(crate) principal: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum RecordChange {
    /// Replaces a client with the same key.
    Insert(StoredClient),
    /// Does nothing if there is no such client.
    Remove {
        sessions: bool,
        name: Vec<u8>,
    },
    Lease(Duration),
}
