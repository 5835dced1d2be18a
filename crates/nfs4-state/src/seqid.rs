//! Ordering NFSv4.0 requests, which have no session. An open owner or lock owner numbers its requests
//! with a seqid instead (RFC 7530 section 9.1.7).
//!
//! Get a [`SeqidGuard`] from [`StateManager::begin_open`](crate::StateManager::begin_open) or
//! [`StateManager::begin_stateid`](crate::StateManager::begin_stateid), pass it to the operation, and
//! [`finish`](SeqidGuard::finish) it with the reply.

use crate::client::Pinned;
use crate::stateid::{LastRequest, Owner, OwnerRequest};
use crate::sync::AsyncGuard;
use crate::types::{Error, Host, Time};

pub use crate::types::Seqid;

/// The outcome of a seqid that is in order.
#[must_use]
pub enum SeqidOutcome<H: Host> {
    /// A new request: run it.
    New(SeqidGuard<H>),
    /// A retry: send this reply again.
    Replay(H::Reply),
}

/// A running 4.0 operation. Its owner's other requests wait until this is finished or dropped, and
/// its client does not expire. Dropping it leaves the seqid unused.
#[must_use]
pub struct SeqidGuard<H: Host> {
    pub(crate) owner: AsyncGuard<Owner<H>>,
    pub(crate) request: OwnerRequest,
    /// Whether this is an OPEN by an owner that was not confirmed.
    pub(crate) is_restart: bool,
    /// The lock owner that a LOCK introduces, and its seqid.
    pub(crate) lock_owner: Option<(AsyncGuard<Owner<H>>, u32)>,
    pub(crate) now: Time,
    pub(crate) client: Pinned<H>,
}

impl<H: Host> SeqidGuard<H> {
    /// Ends the operation with the `nfsstat4` that it answers. If that status uses up the seqid,
    /// this keeps `reply` for a retry and gives `true`.
    ///
    /// libnfs counts neither a failure nor the LOCK that introduces a lock owner. After those,
    /// another request may have the same seqid.
    pub fn finish(self, status: u32, reply: H::Reply) -> bool {
        const MOVED: u32 = 10019;
        const NOFILEHANDLE: u32 = 10020;
        const BADXDR: u32 = 10036;
        const KEEP_SEQID: [u32; 8] = [
            Error::StaleClientId.code(),
            Error::StaleStateId.code(),
            Error::BadStateId.code(),
            Error::BadSeqId.code(),
            BADXDR,
            Error::Resource.code(),
            NOFILEHANDLE,
            MOVED,
        ];
        let advances = !KEEP_SEQID.contains(&status);
        if advances {
            self.advance(status != 0, Some(reply));
        }
        advances
    }

    /// Ends an operation whose status tells the client to try again, such as `NFS4ERR_DELAY`. Linux
    /// does that with the next seqid and macOS with the same one; both are run.
    pub fn finish_without_reply(self) {
        self.advance(true, None);
    }

    fn advance(self, has_failed: bool, reply: Option<H::Reply>) {
        if let Some((owner, seqid)) = &self.lock_owner {
            let (seqid, stateid) = (Seqid::from(*seqid), None);
            // A retry of this LOCK is answered by the open owner.
            owner.set_last(LastRequest {
                request: OwnerRequest { seqid, stateid },
                reply: None,
                has_failed,
                is_seqid_reusable: has_failed,
            });
        }
        let closed = self.owner.set_last(LastRequest {
            request: self.request,
            reply,
            has_failed,
            is_seqid_reusable: has_failed || self.lock_owner.is_some(),
        });
        closed.inspect(|&serial| self.client.stateids.forget_closed(serial));
    }
}

/// An owner whose first request is refused is not kept, since it would count against the limit.
impl<H: Host> Drop for SeqidGuard<H> {
    fn drop(&mut self) {
        let lock_owner = self.lock_owner.as_ref().map(|(owner, _)| owner);
        let open_owner = self.is_restart.then_some(&self.owner);
        for owner in open_owner.into_iter().chain(lock_owner) {
            if owner.is_unused() {
                self.client.stateids.remove_owner_if_unused(owner);
            }
        }
    }
}
