//! Exactly-once execution: the session's slot or the 4.0 owner's seqid, and the replies they cache.

use nfs4_export::Handle;
use nfs4_state::seqid::{SeqidGuard, SeqidOutcome};
use nfs4_state::{ClientId, Requester, Slot, Time};
use nfs4_wire::{Status, Writer};

use super::{CompoundReply, Outcome};
use crate::state::{CachedReply, ServerHost};

/// The kinds of retry.
pub(crate) enum Retry {
    /// A whole request, whose reply a slot has kept.
    Request(CachedReply),
    /// A whole request, whose reply was not kept.
    Uncached,
    /// The running operation, whose result a 4.0 owner has kept.
    Operation(CachedReply),
}

#[derive(Default)]
pub(crate) struct Sequencing {
    slot: Option<Slot<ServerHost>>,
    /// Whether the reply is kept for a retry, by the slot or the duplicate request cache.
    cache_this: bool,
    /// A 4.0 owner's seqid, which is held until the end of the running operation.
    guard: Option<SeqidGuard<ServerHost>>,
    retry: Option<Retry>,
}

impl Sequencing {
    /// `cache_this` is set if the duplicate request cache keeps the reply.
    pub(crate) fn new(cache_this: bool) -> Self {
        Self {
            cache_this,
            ..Self::default()
        }
    }

    pub(crate) fn hold_slot(
        &mut self,
        slot: Slot<ServerHost>,
        cache_this: bool,
    ) -> &Slot<ServerHost> {
        self.cache_this = cache_this;
        self.slot.insert(slot)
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

    /// The client of an operation that has a slot or a seqid.
    pub(crate) fn state_client(&self) -> Outcome<ClientId> {
        let of_guard = self.guard().and_then(|it| Requester::from(it).client_id());
        of_guard.map_or_else(|| Ok(self.slot()?.client_id()), Ok)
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
            SeqidOutcome::Replay(cached) => self.retry = Some(Retry::Operation(cached)),
        }
        self.guard.is_some()
    }

    pub(crate) fn is_replayed(&self) -> bool {
        matches!(self.retry, Some(Retry::Request(_)))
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
        let is_transient = matches!(status, Status::DELAY | Status::GRACE);
        if let Some(guard) = self.guard.take_if(|_| is_transient) {
            guard.finish_without_reply();
        } else if let Some(guard) = self.guard.take() {
            let end = reply.position();
            let handle = opened.map_or(&[][..], Handle::as_bytes);
            let handle_len = handle.len();
            reply.put_fixed(handle);
            let bytes = reply.copy_from(start).slice(..end - start + handle_len);
            reply.truncate(end);
            guard.finish(
                status.0,
                CachedReply {
                    status,
                    bytes,
                    handle_len: handle_len as u8,
                },
            );
        }
        match self
            .retry
            .take_if(|retry| matches!(retry, Retry::Operation(_)))
        {
            Some(Retry::Operation(cached)) => Some(cached),
            _ => None,
        }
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
        match self.retry.take() {
            Some(Retry::Request(cached)) => {
                reply.replace_results(&cached.bytes);
                cached.status
            }
            _ => status,
        }
    }
}
