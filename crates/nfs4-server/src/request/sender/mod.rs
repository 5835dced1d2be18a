//! Who a request is from, and whether an export admits them.

mod principal;
mod saved;

use std::sync::Arc;

use nfs4_export::policy::{Flavor, Peer, Refusal, Squash, Transport};
use nfs4_export::{ExportCaller, Exports, Handle, NotAdmitted, WireCredentials};
use nfs4_wire::Status;
use nfs4_wire::rpc::Credential;

use super::{Cause, Failure, Outcome, require};
use crate::name_service::{LookupQueue, NameService};
use crate::rpc::{Authenticated, Protection};
use crate::runtime::Escaped;

pub(crate) use saved::SavedSender;

/// The sender's address, names and credentials.
pub(crate) struct Sender<'a> {
    exports: &'a Exports,
    peer: Peer,
    credential: &'a Credential,
    gss: Option<&'a Authenticated>,
    manage_gids: bool,
    /// The generation of the exports table for which the names were looked up.
    generation: u64,
    /// Whether the sender must wait for the name service, whichever handle it uses.
    is_namespace_undecided: bool,
    /// The name service's answer under `--manage-gids`, if there is one.
    groups: Option<Arc<Option<Vec<u32>>>>,
}

impl<'a> Sender<'a> {
    #[inline]
    pub(crate) fn new(
        exports: &'a Exports,
        peer: Peer,
        credential: &'a Credential,
        gss: Option<&'a Authenticated>,
        manage_gids: bool,
    ) -> Self {
        Self {
            exports,
            peer,
            credential,
            gss,
            manage_gids,
            generation: 0,
            is_namespace_undecided: false,
            groups: None,
        }
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.peer
    }

    pub(crate) fn gss(&self) -> Option<&'a Authenticated> {
        self.gss
    }

    /// The uid that an AUTH_SYS credential claims.
    pub(crate) fn claimed_uid(&self) -> Option<u32> {
        match &self.credential {
            Credential::Sys(sys) => Some(sys.uid),
            _ => None,
        }
    }

    pub(crate) fn principal_name(&self) -> Option<&'a str> {
        self.gss.map(|it| &*it.context.principal)
    }

    /// The address, the user and the file, for a warning.
    pub(crate) fn describe(&self, file: Option<String>) -> String {
        let user = match (self.principal_name(), self.claimed_uid()) {
            (Some(principal), _) => Escaped(principal.as_bytes()).to_string(),
            (None, Some(uid)) => format!("uid {uid}"),
            (None, None) => "no user".into(),
        };
        match file {
            Some(file) => format!("{} ({user}, {file})", self.peer.address),
            None => format!("{} ({user})", self.peer.address),
        }
    }

    /// The user whom the credential stands for, before any squashing.
    pub(crate) fn uid(&self) -> Option<u32> {
        (self.claimed_uid()).or_else(|| Some(self.gss?.context.user.as_ref()?.uid))
    }

    pub(crate) fn protection(&self) -> Protection<'a> {
        Protection::new(&self.peer, self.gss)
    }

    /// Whether a reply goes out as it is, and so can be spliced.
    pub(crate) fn is_plain(&self) -> bool {
        self.gss.is_none() && self.peer.transport == Transport::Plain
    }

    /// Looks up the host names and groups that the exports need. Called before the first operation.
    pub(crate) async fn look_up_names(&mut self, names: &NameService, queue: &LookupQueue) {
        let exports = self.exports;
        let (generation, needs_names) = exports.name_queries(|it| (it.generation, it.is_needed()));
        self.generation = generation;
        if needs_names {
            let peer = &mut self.peer;
            peer.names = Box::pin(names.names(peer.address, exports)).await;
            self.is_namespace_undecided =
                exports.name_queries(|it| it.is_namespace_undecided(peer));
        }
        if self.manage_gids
            && let Credential::Sys(sys) = &self.credential
            && self.exports.admit_to_any(&self.peer).is_ok()
        {
            self.groups = Box::pin(names.groups(sys.uid, queue)).await;
        }
    }

    fn claimed_credentials(&self) -> Option<WireCredentials<'_>> {
        let managed = self.groups.as_deref().and_then(Option::as_deref);
        match &self.credential {
            Credential::Sys(sys) => Some(WireCredentials {
                uid: sys.uid,
                gid: sys.gid,
                groups: managed.unwrap_or(&sys.groups),
            }),
            _ => self.gss?.context.user.as_ref().map(|user| WireCredentials {
                uid: user.uid,
                gid: user.gid,
                groups: &user.groups,
            }),
        }
    }

    #[inline]
    pub(crate) fn admit(&self, handle: &Handle) -> Result<ExportCaller, NotAdmitted> {
        if self.is_namespace_undecided {
            return Err(NotAdmitted::Refused(Refusal::Undecided));
        }
        let claimed = self.claimed_credentials();
        let lacks_groups =
            self.manage_gids && self.groups.is_none() && self.peer.flavor == Flavor::Sys;
        let caller = self.exports.admit(handle, &self.peer, claimed)?;
        if lacks_groups && caller.options().squash != Squash::All && !handle.is_pseudo() {
            return Err(NotAdmitted::Refused(Refusal::Undecided));
        }
        Ok(caller)
    }

    /// Called after `admit`. If the exports were reloaded during the request, the sender's root or
    /// referrals may depend on a name that was not looked up.
    pub(crate) fn require_current_names(&self) -> Result<(), Status> {
        let are_current = are_names_current(self.exports, self.generation);
        require(are_current, Status::DELAY)
    }

    pub(crate) fn has_missed_reload(&self) -> bool {
        self.exports.name_queries(|it| it.generation) != self.generation
    }

    /// For an OPEN that has reserved its share. A reload between `admit` and the reservation could
    /// not revoke the open, so the sender is checked again.
    pub(crate) fn require_still_admitted(&self, handle: &Handle, to_write: bool) -> Outcome {
        if self.has_missed_reload() {
            let caller = self.admit(handle).map_err(|cause| self.refuse(cause))?;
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
        // The new exports may depend on names that were not looked up.
        if self.has_missed_reload() {
            return Status::DELAY.into();
        }
        let status = match refusal {
            Refusal::UnprivilegedPort(_) => Status::PERM,
            Refusal::Address(_) => Status::ACCESS,
            Refusal::Flavor(_) | Refusal::Transport(_) => Status::WRONGSEC,
            Refusal::Undecided => Status::DELAY,
        };
        Failure::from(status).because(Cause::NotAdmitted(refusal))
    }
}

/// Whether names that were looked up for `generation` of the exports table still suffice.
fn are_names_current(exports: &Exports, generation: u64) -> bool {
    exports.name_queries(|it| !it.is_needed() || it.generation == generation)
}
