//! Accounting of pins by client. A pin keeps a locked, delegated or removed file's descriptor open.
//!
//! [`PinAccounts`] is a sharded map of counts, and each file's [`FilePins`] has a lock of its own.

mod file;
mod shortage;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crossbeam_queue::SegQueue;
use dashmap::{DashMap, Entry};
use nfs4_export::{Node, Pin, PinUse, Result};
use nfs4_state::{ClientId, FileKey};

pub(crate) use file::{FilePins, LockAttempt, RemovedPin};

/// Counts the files that each client has pinned. A file counts for every client that pins it.
#[derive(Default)]
pub(crate) struct PinAccounts {
    by_client: DashMap<ClientId, ClientPins>,
    /// Files whose locks were reclaimed when there was no pin for their mirror.
    unmirrored: SegQueue<FileKey>,
    /// These three times limit the rate of the work in [`shortage`]. They are in milliseconds.
    next_expiry: AtomicU64,
    next_recall: AtomicU64,
    teardown_ends: AtomicU64,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct ClientPins {
    /// For locks and removed files, which cannot be taken from a live client.
    required: usize,
    delegations: usize,
}

#[derive(Clone, Copy)]
enum PinKind {
    Required,
    Delegation,
}

/// One file in a client's count.
pub(crate) struct PinCharge {
    accounts: Arc<PinAccounts>,
    client: ClientId,
    kind: PinKind,
}

impl PinAccounts {
    /// Also returns how many pins of that kind the client had before.
    fn charge(self: &Arc<Self>, client: ClientId, kind: PinKind) -> (PinCharge, usize) {
        let mut counts = self.by_client.entry(client).or_default();
        let count = counts.of(kind);
        *count += 1;
        let charge = PinCharge {
            accounts: Arc::clone(self),
            client,
            kind,
        };
        (charge, *count - 1)
    }

    /// Pins a file for a lock or a removal, or fails with `Delay` if the client is over its quota.
    fn pin(self: &Arc<Self>, client: ClientId, node: &Node) -> Result<(PinCharge, Pin)> {
        let (charge, held) = self.charge(client, PinKind::Required);
        Ok((charge, node.pin_for(PinUse::Required { held })?))
    }

    pub(crate) fn mirror_when_free(&self, file: FileKey) {
        self.unmirrored.push(file);
    }

    pub(crate) fn charge_delegation(self: &Arc<Self>, client: ClientId) -> PinCharge {
        self.charge(client, PinKind::Delegation).0
    }
}

impl ClientPins {
    fn of(&mut self, kind: PinKind) -> &mut usize {
        match kind {
            PinKind::Delegation => &mut self.delegations,
            PinKind::Required => &mut self.required,
        }
    }
}

impl Drop for PinCharge {
    fn drop(&mut self) {
        if let Entry::Occupied(mut counts) = self.accounts.by_client.entry(self.client) {
            *counts.get_mut().of(self.kind) -= 1;
            if *counts.get() == ClientPins::default() {
                counts.remove();
            }
        }
    }
}
