//! Delegations (RFC 8881 section 10.4), which let a client open and lock a file without the server.
//!
//! An OPEN gets an [`Offer`] from
//! [`StateManager::offer_delegation`](crate::StateManager::offer_delegation), and grants it. So does
//! GET_DIR_DELEGATION, from
//! [`offer_directory_delegation`](crate::StateManager::offer_directory_delegation). A
//! conflicting request causes an [`Effect::Recall`](crate::Effect::Recall), and gets
//! [`Delay`](crate::Error::Delay) until the delegation is returned. After a lease the delegation is
//! revoked.
//!
//! The tick also recalls a delegation of a file that its holder does not have open, once its stateid
//! has been unused for 30 seconds, or 60 if it is for reading. A client or a directory whose
//! delegations keep meeting conflicts gets none for up to 30 seconds.
// This part has no lock: a file's mutex guards its delegations, in `file/delegations.rs`.

mod budget;
mod idle;
mod offer;
mod revoke;

use std::time::Duration;

use crate::client::{Client, ClientTable};
use crate::effect::EffectQueue;
use crate::file::{Delegation, File, FileTable, Recalls};
use crate::recovery::Recovery;
use crate::session::Slot;
use crate::stateid::State;
use crate::sync::{Arc, AtomicU64, FixedState};
use crate::types::{ClientId, Config, FileKey, Host, LockKind, Result, StateId, Time};
use budget::DelegationBudget;

pub use offer::{Offer, Withheld};

pub use crate::effect::Recall;

/// All delegations of a server, from [`StateManager::delegations`](crate::StateManager::delegations).
pub struct Delegations<H: Host> {
    pub(crate) recalls: Recalls<H>,
    budget: DelegationBudget,
    lease: Duration,
    /// In milliseconds. Only the tick uses it.
    next_idle_review: AtomicU64,
    clients: Arc<ClientTable<H>>,
    files: Arc<FileTable<H>>,
    recovery: Arc<Recovery<H>>,
    effects: Arc<EffectQueue<H>>,
}

impl<H: Host> Delegations<H> {
    pub(crate) fn new(
        config: &Config,
        clients: Arc<ClientTable<H>>,
        files: Arc<FileTable<H>>,
        recovery: Arc<Recovery<H>>,
        effects: Arc<EffectQueue<H>>,
        hasher: FixedState,
    ) -> Self {
        Self {
            recalls: Recalls::new(effects.clone(), hasher),
            budget: DelegationBudget::new(config.max_delegations),
            lease: config.lease,
            next_idle_review: AtomicU64::new(0),
            clients,
            files,
            recovery,
            effects,
        }
    }

    /// The delegation of `file` that `stateid` names, in the slot's client.
    ///
    /// # Errors
    /// [`BadStateId`](crate::Error::BadStateId), [`OldStateId`](crate::Error::OldStateId) or
    /// [`DelegRevoked`](crate::Error::DelegRevoked).
    pub fn get(&self, slot: &Slot<H>, stateid: StateId, file: FileKey) -> Result<DelegationRef<H>> {
        (slot.client().stateids.delegation(stateid, file)).map(DelegationRef)
    }

    /// The file's write delegation. Another client's GETATTR must ask its holder for the size and
    /// the change attribute (RFC 8881 section 10.4.3).
    pub fn write_delegation(&self, file: FileKey) -> Option<DelegationRef<H>> {
        (self.delegated_file(file)?.write_delegation()).map(DelegationRef)
    }

    /// Whether an operation on the file might cause a recall. If so, a server can check the user's
    /// rights first.
    pub fn is_delegated(&self, file: FileKey) -> bool {
        (self.delegated_file(file)).is_some_and(|it| it.is_delegated())
    }

    /// Whether a change by `client` would cause a recall. `None` stands for an unknown client.
    pub fn is_delegated_to_others(&self, file: FileKey, client: Option<ClientId>) -> bool {
        (self.delegated_file(file)).is_some_and(|it| it.is_delegated_to_other_than(client))
    }

    /// Whether a delegation has been neither returned nor revoked.
    pub fn is_outstanding(&self, stateid: StateId) -> bool {
        self.outstanding(stateid).is_some()
    }

    /// The [users](crate::OpenedBy::user) for whom an outstanding delegation was granted.
    pub fn users(&self, stateid: StateId) -> Vec<u32> {
        let outstanding = self.outstanding(stateid);
        outstanding.map_or_else(Vec::new, |it| it.delegation.users.ids())
    }

    /// The file's delegations that have been recalled, and neither returned nor revoked.
    pub fn recalled(&self, file: FileKey) -> Vec<DelegationRef<H>> {
        let recalled = |file: Arc<File<H>>| file.recalled(|it, _| DelegationRef(it.clone()));
        self.files.get(file).map(recalled).unwrap_or_default()
    }

    /// Whether the client has kept a recalled delegation for over a second, as of the last tick.
    /// It may have data to write first, so a server should not hold up its WRITEs.
    pub fn is_late_to_return(&self, client: ClientId) -> bool {
        self.clients
            .get(client)
            .is_some_and(|it| it.is_late_to_return())
    }

    /// Waits until the file's recalled delegations have ended, which can take a lease. Says
    /// whether there were any. A server can hold a request for a moment this way before it answers
    /// [`Delay`](crate::Error::Delay).
    pub async fn recalls_answered(&self, file: FileKey) -> bool {
        let pending = (self.files.get(file)).map(|it| it.recalled(|_, on_end| on_end.signal()));
        let pending = pending.unwrap_or_default();
        for ended in &pending {
            ended.wait().await;
        }
        !pending.is_empty()
    }

    /// All delegations, in no particular order. It visits every file.
    pub fn list(&self) -> Vec<DelegationRef<H>> {
        let files = self.files.values().into_iter();
        (files.flat_map(|it| it.delegations()).map(DelegationRef)).collect()
    }

    fn delegated_file(&self, file: FileKey) -> Option<Arc<File<H>>> {
        self.budget.is_in_use().then(|| self.files.get(file))?
    }

    fn outstanding(&self, stateid: StateId) -> Option<Outstanding<H>> {
        let holder = self.clients.get(stateid.parse().ok()?.0)?;
        match holder.stateids.get(stateid).ok()? {
            State::Delegation(delegation) => Some(Outstanding { holder, delegation }),
            _ => None,
        }
    }

    /// Takes a granted delegation out of its client and its file. Says whether it was still there.
    pub(crate) fn end(
        &self,
        holder: &Client<H>,
        delegation: &Arc<Delegation<H>>,
        revoked_at: Option<Time>,
    ) -> bool {
        let was_there = holder.stateids.remove_delegation(delegation, revoked_at);
        if was_there {
            self.remove_from_file(delegation);
        }
        was_there
    }

    fn remove_from_file(&self, delegation: &Delegation<H>) {
        self.files.remove_delegation(delegation);
        self.budget.remove();
    }
}

struct Outstanding<H: Host> {
    holder: Arc<Client<H>>,
    delegation: Arc<Delegation<H>>,
}

/// A delegation, which dereferences to the server's attachment. Keeping this keeps the attachment
/// alive, so do not hold it across a callback.
pub struct DelegationRef<H: Host>(Arc<Delegation<H>>);

impl<H: Host> DelegationRef<H> {
    /// Its holder.
    pub fn client_id(&self) -> ClientId {
        self.0.client
    }

    /// Its stateid.
    pub fn stateid(&self) -> StateId {
        self.0.stateid()
    }

    /// Whether it is for reading or for writing.
    pub fn kind(&self) -> LockKind {
        self.0.kind
    }

    /// Whether it is of a directory.
    pub fn is_directory(&self) -> bool {
        self.0.is_directory
    }

    /// Its file.
    pub fn file(&self) -> FileKey {
        self.0.file.key
    }

    /// The handle by which its holder knows the file.
    pub fn handle(&self) -> &H::Handle {
        &self.0.handle
    }
}

impl<H: Host> std::ops::Deref for DelegationRef<H> {
    type Target = H::Delegation;

    fn deref(&self) -> &H::Delegation {
        (self.0.attachment.get()).expect("only granted delegations are handed out")
    }
}
