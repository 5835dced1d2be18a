//! Exactly-once execution: the session's slot or the 4.0 owner's seqid, and the replies they cache.

use nfs4_export::Handle;
use nfs4_state::seqid::{SeqidGuard, SeqidOutcome};
use nfs4_state::{ClientId, Requester, Slot, Time};
use nfs4_wire::{Status, Writer};

use super::{CompoundReply, Outcome};
use crate::state::{CachedReply, ServerHost};

/// A retry of a request in a session.
pub(crate) enum Retry {
    /// The slot has kept the reply.
    Cached(CachedReply),
    Uncached,
}

#[derive(Default)]
pub(crate) struct Sequencing {
    slot: Option<Slot<ServerHost>>,
    /// Whether the reply is kept for a retry, by the slot or the duplicate request cache.
    cache_this: bool,
    /// A 4.0 owner's seqid, which is held until the end of the running operation.
    guard: Option<SeqidGuard<ServerHost>>,
    retry: Option<Retry>,
    /// The result that a 4.0 owner has kept, if the running operation is a retry.
    replayed_operation: Option<CachedReply>,
}

impl Sequencing {
    /// `cache_this` is set if the duplicate request cache keeps the reply.
    pub(crate) fn new(cache_this: bool) -> Self {
        Self {
            cache_this,
            ..Self::default()
        }
    }

    pub(crate) fn hold_slot(&mut self, slot: Slot<ServerHost>, cache_this: bool) {
        self.cache_this = cache_this;
        self.slot = Some(slot);
    }

    pub(crate) fn note_retry(&mut self, retry: Retry) {
        self.retry = Some(retry);
    }

    pub(crate) fn caches_reply(&self) -> bool {
        self.cache_this
    }

    pub(crate) fn is_uncached_retry(&self) -> bool {
        matches!(self.retry, Some(Retry::Uncached))
    }

    pub(crate) fn guard(&self) -> Option<&SeqidGuard<ServerHost>> {
        self.guard.as_ref()
    }

    pub(crate) fn guard_mut(&mut self) -> Option<&mut SeqidGuard<ServerHost>> {
        self.guard.as_mut()
    }

    pub(crate) fn set_time(&mut self, now: Time) {
        self.slot.iter_mut().for_each(|it| it.set_time(now));
    }

    pub(crate) fn try_slot(&self) -> Option<&Slot<ServerHost>> {
        self.slot.as_ref()
    }

    pub(crate) fn slot(&self) -> Outcome<&Slot<ServerHost>> {
        Ok(self.slot.as_ref().ok_or(Status::OP_NOT_IN_SESSION)?)
    }

    /// The session's client. A 4.0 request has none.
    pub(crate) fn client_id(&self) -> Option<ClientId> {
        self.slot.as_ref().map(Slot::client_id)
    }

    /// Who is asking, for the state manager. The request arrived at `now`.
    pub(crate) fn requester(&self, now: Time) -> Requester<'_, ServerHost> {
        match (&self.guard, &self.slot) {
            (Some(guard), _) => guard.into(),
            (None, Some(slot)) => slot.into(),
            (None, None) => Requester::unsequenced(now),
        }
    }

    /// Returns false for a retry, for which the operation has nothing left to do.
    #[must_use]
    pub(crate) fn hold_seqid(&mut self, outcome: SeqidOutcome<ServerHost>) -> bool {
        match outcome {
            SeqidOutcome::New(guard) => self.guard = Some(guard),
            SeqidOutcome::Replay(cached) => self.replayed_operation = Some(cached),
        }
        self.guard.is_some()
    }

    pub(crate) fn is_replayed(&self) -> bool {
        matches!(self.retry, Some(Retry::Cached(_)))
    }

    /// Ends the operation whose result begins at `start`. `opened` is the file of a successful
    /// OPEN. Returns the cached result that must take its place, if the operation was a retry.
    pub(crate) fn finish_operation(
        &mut self,
        reply: &mut Writer,
        start: usize,
        status: Status,
        opened: Option<&Handle>,
    ) -> Option<CachedReply> {
        match self.guard.take() {
            None => {}
            Some(guard) if matches!(status, Status::DELAY | Status::GRACE) => {
                guard.finish_without_reply()
            }
            Some(guard) => {
                let end = reply.position();
                let handle = opened.map_or(&[][..], Handle::as_bytes);
                reply.put_fixed(handle);
                let cached = CachedReply {
                    status,
                    bytes: reply.copy_from(start).slice(..end - start + handle.len()),
                    handle_len: handle.len() as u8,
                };
                reply.truncate(end);
                guard.finish(status.0, cached);
            }
        }
        self.replayed_operation.take()
    }

    /// Ends the request, and returns its final status.
    pub(crate) fn finish_request(&mut self, reply: &mut CompoundReply, status: Status) -> Status {
        if let Some(slot) = self.slot.take() {
            slot.finish(self.cache_this.then(|| CachedReply {
                status,
                bytes: reply.copy_results(),
                handle_len: 0,
            }));
        }
        let Some(Retry::Cached(cached)) = self.retry.take() else {
            return status;
        };
        reply.replace_results(&cached.bytes);
        cached.status
    }
}
