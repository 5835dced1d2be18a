//! What a delegation stateid stands for, how it is looked up, and DELEGRETURN.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::ReferringCall;
use crate::client::Client;
use crate::file::File;
use crate::opened_by::Users;
use crate::stateid::Serial;
use crate::sync::{Arc, OnceLock, Ordering, Trigger};
use crate::tables::State;
use crate::{ClientId, Error, FileKey, Host, LockKind, Result, Slot, StateId, StateManager, Time};

/// A delegation never changes, so neither does its seqid.
const SEQID: u32 = 1;

pub(crate) struct Delegation<H: Host> {
    pub(crate) client: ClientId,
    pub(crate) serial: Serial,
    pub(crate) kind: LockKind,
    /// The delegation is one of its users for as long as it is listed there.
    pub(crate) file: Arc<File<H>>,
    pub(super) handle: H::Handle,
    pub(crate) users: Users,
    pub(super) granted_by: Option<ReferringCall>,
    /// Set when it is granted.
    pub(super) attachment: OnceLock<H::Delegation>,
}

impl<H: Host> Delegation<H> {
    pub(crate) fn stateid(&self) -> StateId {
        StateId::new(self.client, self.serial, SEQID)
    }

    pub(crate) fn check(&self, stateid: StateId, sessions: bool) -> Result<()> {
        stateid.check_seqid(SEQID, sessions)
    }
}

/// A delegation and its holder.
type Outstanding<H> = (Arc<Client<H>>, Arc<Delegation<H>>);

pub(super) enum Phase {
    /// The client does not know of it yet, so a conflict simply withdraws it.
    Offered,
    Withdrawn,
    Granted,
    /// The trigger fires when the delegation ends.
    Recalled(Trigger),
}

/// A file's delegations: one for writing, or one for reading per client.
pub(crate) struct FileDelegations<H: Host>(
    pub(super) BTreeMap<ClientId, (Arc<Delegation<H>>, Phase)>,
);

impl<H: Host> FileDelegations<H> {
    pub(crate) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that clients hold, each with whether it has been recalled.
    pub(crate) fn granted(&self) -> impl Iterator<Item = (&Arc<Delegation<H>>, bool)> {
        self.0
            .values()
            .filter_map(|(delegation, phase)| match phase {
                Phase::Offered | Phase::Withdrawn => None,
                Phase::Granted => Some((delegation, false)),
                Phase::Recalled(_) => Some((delegation, true)),
            })
    }

    pub(crate) fn has_writer(&self) -> bool {
        self.0
            .values()
            .next()
            .is_some_and(|(delegation, _)| delegation.kind == LockKind::Write)
    }
}

/// A delegation, which dereferences to the server's attachment. Keeping this keeps the attachment
/// alive, so do not hold it across a callback.
pub struct DelegationRef<H: Host>(pub(super) Arc<Delegation<H>>);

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

    /// The handle by which its holder knows the file.
    pub fn handle(&self) -> &H::Handle {
        &self.0.handle
    }
}

impl<H: Host> Deref for DelegationRef<H> {
    type Target = H::Delegation;

    fn deref(&self) -> &H::Delegation {
        self.0
            .attachment
            .get()
            .expect("only granted delegations are handed out")
    }
}

impl<H: Host> Client<H> {
    pub(crate) fn acknowledge_revocation(&self, stateid: StateId) -> Result<()> {
        let mut tables = self.tables.lock();
        tables.forget_revoked(stateid.parse()?.1);
        self.has_revoked
            .store(tables.has_revoked(), Ordering::Release);
        Ok(())
    }

    /// This client's delegation of `file` that `stateid` names.
    pub(crate) fn delegation(&self, stateid: StateId, file: FileKey) -> Result<Arc<Delegation<H>>> {
        match self.state(stateid)? {
            State::Delegation(delegation) if delegation.file.key == file => {
                delegation.check(stateid, self.uses_sessions())?;
                Ok(delegation)
            }
            _ => Err(Error::BadStateId),
        }
    }
}

impl<H: Host> StateManager<H> {
    /// DELEGRETURN. `slot` is `None` in 4.0.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`] or [`Error::DelegRevoked`]; in 4.0 also
    /// [`Error::StaleStateId`] or [`Error::Expired`].
    pub fn return_delegation(
        &self,
        slot: Option<&Slot<H>>,
        stateid: StateId,
        file: FileKey,
        now: Time,
    ) -> Result<()> {
        let client = self.requester(slot, stateid, now)?;
        let found = client.delegation(stateid, file);
        if found
            .as_ref()
            .is_ok_and(|it| self.end_delegation(&client, it, None))
        {
            return Ok(());
        }
        // If it was there a moment ago, it may have been revoked since.
        let error = found.and_then(|_| client.delegation(stateid, file)).err();
        if slot.is_none() {
            // 4.0 has no FREE_STATEID: this is how a client acknowledges a revocation.
            client.acknowledge_revocation(stateid)?;
        }
        Err(error.unwrap_or(Error::BadStateId))
    }

    /// The slot's client's delegation of `file` that `stateid` names.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`] or [`Error::DelegRevoked`].
    pub fn delegation(
        &self,
        slot: &Slot<H>,
        stateid: StateId,
        file: FileKey,
    ) -> Result<DelegationRef<H>> {
        slot.session
            .client
            .delegation(stateid, file)
            .map(DelegationRef)
    }

    /// The file's write delegation. Another client's GETATTR must ask its holder for the size and
    /// the change attribute (RFC 8881 section 10.4.3).
    pub fn write_delegation(&self, file: FileKey) -> Option<DelegationRef<H>> {
        let file = self.delegated_file(file)?;
        let state = file.state.lock();
        let (delegation, _) = state.delegations.granted().next()?;
        (delegation.kind == LockKind::Write).then(|| DelegationRef(delegation.clone()))
    }

    /// Whether an operation on the file might cause a recall. A server can check the caller's
    /// rights first if so.
    pub fn is_delegated(&self, file: FileKey) -> bool {
        self.delegated_file(file)
            .is_some_and(|file| !file.state.lock().delegations.is_empty())
    }

    /// Whether a delegation has been neither returned nor revoked.
    pub fn is_outstanding(&self, stateid: StateId) -> bool {
        self.outstanding(stateid).is_some()
    }

    fn delegated_file(&self, file: FileKey) -> Option<Arc<File<H>>> {
        (self.delegation_count.load(Ordering::Acquire) > 0).then(|| self.files.get(file))?
    }

    pub(super) fn outstanding(&self, stateid: StateId) -> Option<Outstanding<H>> {
        let client = self.clients.get(&stateid.parse().ok()?.0)?;
        match client.state(stateid).ok()? {
            State::Delegation(delegation) => Some((client, delegation)),
            _ => None,
        }
    }

    /// Takes a granted delegation out of its client and its file. Says whether it was still there.
    pub(crate) fn end_delegation(
        &self,
        client: &Client<H>,
        delegation: &Arc<Delegation<H>>,
        revoked_at: Option<Time>,
    ) -> bool {
        let mut tables = client.tables.lock();
        let ended = tables.remove_delegation(delegation, revoked_at);
        client
            .has_revoked
            .store(tables.has_revoked(), Ordering::Release);
        drop(tables);
        if ended {
            self.unlist(delegation);
        }
        ended
    }

    pub(super) fn unlist(&self, delegation: &Delegation<H>) {
        self.files.leave(&delegation.file, |file| {
            drop(file.delegations.0.remove(&delegation.client))
        });
        self.delegation_count.fetch_sub(1, Ordering::AcqRel);
    }
}
