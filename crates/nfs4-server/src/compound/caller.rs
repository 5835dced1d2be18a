//! Who a request is from, and whether an export admits them.

use std::sync::Arc;

use nfs4_export::table::{Peer, Refusal};
use nfs4_export::{Caller, Handle, NotAdmitted, WireCredentials};
use nfs4_wire::Status;
use nfs4_wire::rpc::Credential;

use super::{Compound, Failure};
use crate::log_limit::limited;

/// What the name service says of a request's sender.
pub(crate) struct Sender {
    pub(crate) peer: Peer,
    /// Of the exports table that the names were looked up for.
    generation: u64,
    /// In place of those that the client sent.
    groups: Option<Arc<Option<Vec<u32>>>>,
}

impl From<Peer> for Sender {
    fn from(peer: Peer) -> Self {
        Self {
            peer,
            generation: 0,
            groups: None,
        }
    }
}

impl Compound<'_> {
    /// Comes before the first operation.
    pub(super) async fn identify_sender(&mut self) {
        let (names, turn) = (&self.service.names, &self.task.owner.name_lookups);
        let (generation, needs_names) = self
            .exports
            .naming(|it| (it.generation, it.netgroups.is_some()));
        self.sender.generation = generation;
        if needs_names {
            let address = self.sender.peer.address.ip();
            self.sender.peer.names = Some(Box::pin(names.names(address, self.exports, turn)).await);
        }
        if self.service.manage_gids
            && let Credential::Sys(sys) = &self.call.credential
            && self.exports.admit_to_any(&self.sender.peer).is_ok()
        {
            self.sender.groups = Some(Box::pin(names.groups(sys.uid, turn)).await);
        }
    }

    pub(crate) fn admit(&self, handle: &Handle) -> Result<Caller, NotAdmitted> {
        let managed = self.sender.groups.as_deref().and_then(Option::as_deref);
        let claimed = match &self.call.credential {
            Credential::Sys(sys) => Some(WireCredentials {
                uid: sys.uid,
                gid: sys.gid,
                groups: managed.unwrap_or(&sys.groups),
            }),
            _ => None,
        };
        self.exports.admit(handle, &self.sender.peer, claimed)
    }

    /// Follows an admission. Under a table that came in during the request, the sender may have
    /// slipped past a stricter rule for a name that was not looked up.
    pub(super) fn require_current_names(&self) -> Result<(), Failure> {
        let known = self.sender.generation;
        if self
            .exports
            .naming(|it| it.netgroups.is_some() && it.generation != known)
        {
            return Err(Status::DELAY.into());
        }
        Ok(())
    }

    pub(crate) fn refuse(&self, cause: NotAdmitted) -> Failure {
        let NotAdmitted::Refused(refusal) = cause else {
            return Status::STALE.into();
        };
        // A table that came in during the request may go by names that were not looked up.
        if self.exports.naming(|naming| naming.generation) != self.sender.generation {
            return Status::DELAY.into();
        }
        limited!(warn, "refused {}: {refusal}", self.sender.peer.address);
        match refusal {
            Refusal::UnprivilegedPort(_) => Status::PERM.into(),
            Refusal::Address(_) => Status::ACCESS.into(),
        }
    }
}
