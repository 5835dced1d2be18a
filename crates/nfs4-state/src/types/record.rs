//! What the server keeps in stable storage for the manager.

use std::time::Duration;

use super::Holdings;
use crate::Principal;
use crate::registry::Name;
use crate::sync::Trigger;

/// A client that may reclaim. Its name and `sessions` together are its key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientRecord {
    /// The name in its `client_owner4`.
    pub name: Vec<u8>,
    /// Whether it speaks 4.1 or later.
    pub sessions: bool,
    /// Who may use that name.
    pub principal: Principal,
    /// What it may hold. `None` means anything, and is what a manager without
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

    pub(super) fn of(name: &Name, principal: &Principal) -> Self {
        Self::new(name.bytes.to_vec(), name.sessions, principal.clone())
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

/// The answer to an [`Effect::Store`](crate::Effect::Store). Dropping it reports a failure: then
/// what depends on the change is refused, and the change is asked for again later.
#[must_use]
pub struct Receipt(pub(super) Trigger);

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
