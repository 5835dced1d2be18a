//! The client records that the server keeps in stable storage.

use std::time::Duration;

use super::{ClientName, Holdings, PlannedStop, Principal};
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
    /// With `early_grace`: its address, the files in which it may hold each kind, and its opens that
    /// a change of permissions has overtaken. Up to 100 KiB, in a form that later versions read too.
    /// A server that does not store them gets a grace period that holds up more.
    pub details: Vec<u8>,
}

impl ClientRecord {
    /// A record as it was read back.
    pub fn new(name: Vec<u8>, sessions: bool, principal: Principal) -> Self {
        Self {
            name,
            sessions,
            principal,
            holdings: None,
            details: Vec::new(),
        }
    }

    /// The same record with these [`holdings`](Self::holdings).
    #[must_use]
    pub fn with_holdings(self, holdings: Option<Holdings>) -> Self {
        Self { holdings, ..self }
    }

    /// The same record with these [`details`](Self::details).
    #[must_use]
    pub fn with_details(self, details: Vec<u8>) -> Self {
        Self { details, ..self }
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
    /// Empty after a crash.
    pub planned_stop: PlannedStop,
}

impl PreviousRun {
    /// The records, and the lease that they were made under.
    pub fn new(clients: Vec<ClientRecord>, lease: Duration) -> Self {
        Self {
            clients,
            lease,
            planned_stop: PlannedStop::default(),
        }
    }

    /// The same, for a run that ended with this planned stop.
    #[must_use]
    pub fn with_planned_stop(mut self, planned_stop: PlannedStop) -> Self {
        self.planned_stop = planned_stop;
        self
    }
}
