//! Who a request is from, and whether an export admits them.

use std::sync::Arc;

use nfs4_export::policy::{Flavor, Peer, Refusal, Squash, Transport};
use nfs4_export::{ExportCaller, Handle, NotAdmitted, WireCredentials};
use nfs4_wire::Status;
use nfs4_wire::rpc::{CallHeader, Credential};

use super::Failure;
use crate::nfs4::compound::Compound;
use crate::rpc::{Authenticated, Connection};
use crate::runtime::log_limit::limited;

/// What is known of a request's sender.
pub(crate) struct Sender {
    pub(crate) peer: Peer,
    pub(crate) gss: Option<Authenticated>,
    /// Of the exports table that the names were looked up for.
    pub(crate) generation: u64,
    /// Whether it has to wait for the name service, whichever handle it uses.
    is_namespace_undecided: bool,
    /// The name service's answer under `--manage-gids`, if there is one.
    groups: Option<Arc<Option<Vec<u32>>>>,
}

impl Sender {
    pub(crate) fn new(
        connection: &Connection,
        call: &CallHeader,
        gss: Option<Authenticated>,
    ) -> Self {
        let flavor = match (&gss, &call.credential) {
            (Some(gss), _) => gss.flavor(),
            (None, Credential::Sys(_)) => Flavor::Sys,
            (None, _) => Flavor::None,
        };
        let peer = Peer {
            flavor,
            transport: connection.transport(),
            ..connection.peer.into()
        };
        Self {
            peer,
            gss,
            generation: 0,
            is_namespace_undecided: false,
            groups: None,
        }
    }

    /// All that tells senders apart beyond what they merely claim.
    pub(crate) fn protection(&self) -> (Flavor, Transport, Option<&str>) {
        let principal = self.gss.as_ref().map(|gss| gss.context.principal.as_str());
        (self.peer.flavor, self.peer.transport, principal)
    }

    /// Whether a reply goes out as it is, and so can be spliced.
    pub(crate) fn is_plain(&self) -> bool {
        self.gss.is_none() && self.peer.transport == Transport::Plain
    }
}

impl Compound<'_> {
    /// Comes before the first operation.
    pub(crate) async fn identify_sender(&mut self) {
        let (names, lookup_lock) = (&self.service.names, &self.task.owner.name_lookup_lock);
        let (generation, needs_names) = self
            .exports
            .name_queries(|it| (it.generation, it.is_needed()));
        self.sender.generation = generation;
        if needs_names {
            let peer = &mut self.sender.peer;
            peer.names = Box::pin(names.names(peer.address, self.exports)).await;
            self.sender.is_namespace_undecided = self
                .exports
                .name_queries(|it| it.is_namespace_undecided(peer));
        }
        if self.service.manage_gids
            && let Credential::Sys(sys) = &self.call.credential
            && self.exports.admit_to_any(&self.sender.peer).is_ok()
        {
            self.sender.groups = Box::pin(names.groups(sys.uid, lookup_lock)).await;
        }
    }

    pub(crate) fn claimed_credentials(&self) -> Option<WireCredentials<'_>> {
        let managed = self.sender.groups.as_deref().and_then(Option::as_deref);
        match &self.call.credential {
            Credential::Sys(sys) => Some(WireCredentials {
                uid: sys.uid,
                gid: sys.gid,
                groups: managed.unwrap_or(&sys.groups),
            }),
            _ => self
                .sender
                .gss
                .as_ref()
                .and_then(|gss| gss.context.user.as_ref())
                .map(|user| WireCredentials {
                    uid: user.uid,
                    gid: user.gid,
                    groups: &user.groups,
                }),
        }
    }

    pub(crate) fn admit(&self, handle: &Handle) -> Result<ExportCaller, NotAdmitted> {
        if self.sender.is_namespace_undecided {
            return Err(NotAdmitted::Refused(Refusal::Undecided));
        }
        let claimed = self.claimed_credentials();
        let lacks_groups = self.service.manage_gids
            && self.sender.groups.is_none()
            && self.sender.peer.flavor == Flavor::Sys;
        let admitted = self.exports.admit(handle, &self.sender.peer, claimed);
        match &admitted {
            Ok(caller)
                if lacks_groups
                    && caller.options().squash != Squash::All
                    && !handle.is_pseudo() =>
            {
                Err(NotAdmitted::Refused(Refusal::Undecided))
            }
            _ => admitted,
        }
    }

    /// Follows an admission. Under a table that came in during the request, the sender's
    /// root or referrals may depend on a name that was not looked up.
    pub(crate) fn require_current_names(&self) -> Result<(), Failure> {
        let known = self.sender.generation;
        if self
            .exports
            .name_queries(|it| it.is_needed() && it.generation != known)
        {
            return Err(Status::DELAY.into());
        }
        Ok(())
    }

    /// For an OPEN whose share is reserved. A reload that came before that has not revoked it.
    pub(crate) fn require_still_admitted(&self, to_write: bool) -> Result<(), Failure> {
        if self.exports.name_queries(|it| it.generation) != self.sender.generation {
            let admitted = self.admit(&self.current()?.handle);
            let caller = admitted.map_err(|cause| self.refuse(cause))?;
            if to_write {
                caller.require_writable()?;
            }
        }
        Ok(())
    }

    pub(crate) fn refuse(&self, cause: NotAdmitted) -> Failure {
        let NotAdmitted::Refused(refusal) = cause else {
            return Status::STALE.into();
        };
        // A table that came in during the request may go by names that were not looked up.
        if self.exports.name_queries(|naming| naming.generation) != self.sender.generation {
            return Status::DELAY.into();
        }
        // Clients try flavours until one works.
        match refusal {
            Refusal::Flavor(_) => limited!(info, "refused {}: {refusal}", self.sender.peer.address),
            Refusal::Undecided => limited!(info, "delayed {}: {refusal}", self.sender.peer.address),
            _ => limited!(warn, "refused {}: {refusal}", self.sender.peer.address),
        }
        match refusal {
            Refusal::UnprivilegedPort(_) => Status::PERM.into(),
            Refusal::Address(_) => Status::ACCESS.into(),
            Refusal::Flavor(_) | Refusal::Transport(_) => Status::WRONGSEC.into(),
            Refusal::Undecided => Status::DELAY.into(),
        }
    }
}
