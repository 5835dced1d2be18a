//! Why one file is pinned, and for whom.

use std::sync::Arc;

use nfs4_export::{LocalLocks, Node, OpenAccess, Pin, Result};
use nfs4_state::{ClientId, FileRef};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{PinAccounts, PinCharge, PinKind};
use crate::state::ServerHost;

/// This lock may be taken under the state manager's lock of the file.
#[derive(Default)]
pub(crate) struct FilePins(Mutex<Reasons>);

#[derive(Default)]
struct Reasons {
    /// Ordered by client ID.
    lockers: SmallVec<[Locker; 1]>,
    removed: Option<Box<RemovedPin>>,
}

/// A client that has locks in the file, or is asking for one.
struct Locker {
    charge: PinCharge,
    attempts: u32,
    has_locks: bool,
    /// While pins are plentiful, the entry stays from the last unlock until the next sweep. A
    /// client that locks and unlocks in a loop then touches nothing that other files share.
    may_linger: bool,
}

impl Locker {
    fn is_idle(&self) -> bool {
        self.attempts == 0 && !self.has_locks
    }
}

/// Keeps an open file usable after its last name is gone.
pub(crate) struct RemovedPin {
    /// `None` if the open was reclaimed after the removal.
    _charge: Option<PinCharge>,
    _pin: Pin,
}

/// A LOCK in progress, during which the file's mirror stays prepared.
pub(crate) struct LockAttempt {
    file: FileRef<ServerHost>,
    client: ClientId,
    /// The mirror takes a pin of its own, but perhaps only after a wait for the disk.
    _pin: Option<Pin>,
}

impl Reasons {
    fn find(&self, client: ClientId) -> std::result::Result<usize, usize> {
        (self.lockers).binary_search_by_key(&client, |it| it.charge.client)
    }
}

impl FilePins {
    pub(crate) fn has_removed(&self) -> bool {
        self.0.lock().removed.is_some()
    }

    pub(crate) fn keep_removed(&self, pin: RemovedPin) {
        let _earlier = self.0.lock().removed.replace(Box::new(pin));
    }

    pub(crate) fn forget_removed(&self) {
        let _pin = self.0.lock().removed.take();
    }

    /// Called when a client gains its first lock in the file, or loses its last.
    pub(crate) fn note_locker(&self, client: ClientId, has_locks: bool) {
        self.update(client, |it| it.has_locks = has_locks);
    }

    /// Returns whether the last locker has gone.
    fn update(&self, client: ClientId, change: impl FnOnce(&mut Locker)) -> bool {
        let mut reasons = self.0.lock();
        if let Ok(position) = reasons.find(client) {
            let locker = &mut reasons.lockers[position];
            change(locker);
            if locker.is_idle() && !locker.may_linger {
                reasons.lockers.remove(position);
            }
        }
        reasons.lockers.is_empty()
    }

    /// Called under the state manager's lock of the file, when no range is mirrored.
    pub(crate) fn unpin_if_unused(&self, locks: &LocalLocks) {
        // The lock is held to the end, so that no new LOCK prepares the mirror meanwhile.
        let reasons = self.0.lock();
        if reasons.lockers.is_empty() {
            locks.detach_unlocked();
        }
    }

    /// Ends the pins that no lock needs any more.
    pub(crate) fn unpin_unused(file: &FileRef<ServerHost>) {
        let mut reasons = file.pins.0.lock();
        reasons.lockers.retain(|it| !it.is_idle());
        let is_unused = reasons.lockers.is_empty();
        drop(reasons);
        if is_unused {
            let _lease = file.take_courtesy_lease();
            if file.locks.is_prepared(OpenAccess::Read) {
                file.with_few_locked_ranges(|held| {
                    if held.next().is_none() {
                        file.pins.unpin_if_unused(&file.locks);
                    }
                });
            }
        }
    }
}

impl RemovedPin {
    /// Charges the pin to the first of `clients` that is within its quota.
    pub(crate) fn new(pins: &Arc<PinAccounts>, clients: &[ClientId], node: &Node) -> Option<Self> {
        let (charge, pin) = clients.iter().find_map(|&it| pins.pin(it, node).ok())?;
        Some(Self {
            _charge: Some(charge),
            _pin: pin,
        })
    }

    pub(crate) fn reclaimed(pin: Pin) -> Self {
        Self {
            _charge: None,
            _pin: pin,
        }
    }
}

impl LockAttempt {
    /// Fails with `Delay` if the client is over its quota of pins. A reclaim passes no `node`, and
    /// is never refused.
    pub(crate) fn begin(
        accounts: &Arc<PinAccounts>,
        file: FileRef<ServerHost>,
        client: ClientId,
        node: Option<&Node>,
    ) -> Result<Self> {
        let (mut reasons, mut pin) = (file.pins.0.lock(), None);
        match reasons.find(client) {
            Ok(position) => reasons.lockers[position].attempts += 1,
            Err(position) => {
                let charge;
                (charge, pin) = match node.map(|it| accounts.pin(client, it)).transpose()? {
                    Some((charge, pin)) => (charge, Some(pin)),
                    None => (accounts.charge(client, PinKind::Required).0, None),
                };
                let locker = Locker {
                    charge,
                    attempts: 1,
                    has_locks: false,
                    may_linger: node.is_some_and(Node::are_pins_plentiful),
                };
                reasons.lockers.insert(position, locker);
            }
        }
        drop(reasons);
        Ok(Self {
            file,
            client,
            _pin: pin,
        })
    }

    pub(crate) fn file(&self) -> &FileRef<ServerHost> {
        &self.file
    }
}

impl Drop for LockAttempt {
    fn drop(&mut self) {
        let end = |locker: &mut Locker| {
            locker.attempts -= 1;
            locker.may_linger &= locker.has_locks;
        };
        if self.file.pins.update(self.client, end) {
            FilePins::unpin_unused(&self.file);
        }
    }
}
