//! A request's sender, kept for work that goes on after the reply.

use nfs4_export::policy::Peer;
use nfs4_export::{ExportCaller, Exports, Handle, NotAdmitted, WireCredentials};
use nfs4_wire::Status;

use super::Sender;
use crate::request::Outcome;

pub(crate) struct SavedSender {
    peer: Peer,
    claimed: Option<ClaimedIds>,
    /// The generation of the exports table for which the peer's names were looked up.
    generation: u64,
}

struct ClaimedIds {
    uid: u32,
    gid: u32,
    groups: Box<[u32]>,
}

impl Sender<'_> {
    pub(crate) fn save(&self) -> SavedSender {
        SavedSender {
            peer: self.peer.clone(),
            claimed: self.claimed_credentials().map(|ids| ClaimedIds {
                uid: ids.uid,
                gid: ids.gid,
                groups: ids.groups.into(),
            }),
            generation: self.generation,
        }
    }
}

impl SavedSender {
    pub(crate) fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Decides as for a new request from the same sender.
    pub(crate) fn admit(&self, exports: &Exports, handle: &Handle) -> Outcome<ExportCaller> {
        let claimed = self.claimed.as_ref().map(|ids| WireCredentials {
            uid: ids.uid,
            gid: ids.gid,
            groups: &ids.groups,
        });
        let status = match exports.admit(handle, &self.peer, claimed) {
            _ if !self.has_current_names(exports) => Status::DELAY,
            Ok(caller) if caller.presence.absent().is_some() => Status::MOVED,
            Ok(caller) => return Ok(caller),
            Err(NotAdmitted::Refused(_)) => Status::ACCESS,
            Err(_) => Status::STALE,
        };
        Err(status.into())
    }

    /// Like [`Sender::describe`].
    pub(crate) fn describe(&self, file: &str) -> String {
        let uid = self.claimed.as_ref().map(|it| format!("uid {}", it.uid));
        let user = uid.as_deref().unwrap_or("no user");
        format!("{} ({user}, {file})", self.peer.address)
    }

    /// False once reloaded exports depend on host names, which only a new request can look up.
    pub(crate) fn has_current_names(&self, exports: &Exports) -> bool {
        super::are_names_current(exports, self.generation)
    }
}
