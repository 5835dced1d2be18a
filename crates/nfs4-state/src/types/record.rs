//! The client records that the server keeps in stable storage.

use std::time::Duration;

use super::{ClientName, Holdings, Principal};
use crate::sync::Trigger;

/// A client that may reclaim. Its name and `sessions` together are its key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientRecord {
    /// The name in its `client_owner4`.
    pub name: Vec<u8>,
    /// Whether it speaks 4.1 or later.
    pub sessions: bool,
    /// The principal that may use this name.
    pub principal: Principal,
    /// The kinds of state that it may hold. `None` means all, and is what a manager without
    /// [`early_grace`](crate::Config::early_grace) stores.
    pub holdings: Option<Holdings>,
}

impl ClientRecord {
    /// A record as it was read back.
    pub fn new(name: Vec<u8>, sessions: bool, principal: Principal) -> Self {
        Self {
            name,
            sessions,
            principal,
            holdings: None,
        }
    }

    /// The same record with these [`holdings`](Self::holdings).
    #[must_use]
    pub fn with_holdings(self, holdings: Option<Holdings>) -> Self {
        Self { holdings, ..self }
    }

    pub(crate) fn of(name: &ClientName, principal: &Principal) -> Self {
        Self::new(name.bytes.to_vec(), name.uses_sessions, principal.clone())
    }
}

/// A change to the stored records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordChange {
    /// Store this record, in place of any with its key.
    Insert(ClientRecord),
    /// Delete the record with this one's key, if there is one.
    Remove(ClientRecord),
}

/// The answer to an [`Effect::Store`](crate::Effect::Store). Dropping it reports a failure:
/// requests that depend on the change get [`ServerFault`](crate::Error::ServerFault), and the
/// change is asked for again later. So a record is never taken for stored when it is not.
#[must_use]
pub struct Receipt(pub(crate) Trigger);

impl Receipt {
    /// Reports that the change is durable.
    pub fn confirm(self) {
        self.0.succeed();
    }
}

/// What stable storage holds at a start.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PreviousRun {
    /// The clients that may reclaim.
    pub clients: Vec<ClientRecord>,
    /// The longest lease that any of them may have been told of.
    pub lease: Duration,
}

impl PreviousRun {
    /// The records, and the lease that they were made under.
    pub fn new(clients: Vec<ClientRecord>, lease: Duration) -> Self {
        Self { clients, lease }
    }
}
