//! SEQUENCE: slots and the reply cache (RFC 8881 sections 2.10.6 and 18.46).

use crate::channel::SMALLEST_RESPONSE;
use crate::session::{Session, SlotPhase};
use crate::sync::{Arc, Ordering};
use crate::{
    ChannelAttrs, ChannelHealth, ClientId, ConnectionId, Error, Host, Result, SessionId,
    StateManager, Time,
};

const CB_PATH_DOWN: u32 = 0x1;
const ADMIN_STATE_REVOKED: u32 = 0x20;
const RECALLABLE_STATE_REVOKED: u32 = 0x40;
const CB_PATH_DOWN_SESSION: u32 = 0x200;

/// The arguments of SEQUENCE, and what matters of the request around it.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// `sa_sessionid`.
    pub session: SessionId,
    /// `sa_sequenceid`.
    pub sequence: u32,
    /// `sa_slotid`.
    pub slot: u32,
    /// `sa_highest_slotid`.
    pub highest_slot: u32,
    /// `sa_cachethis`.
    pub cache_this: bool,
    /// The connection that carried the request. It becomes bound to the session.
    pub connection: ConnectionId,
    /// The request's size in bytes, with its RPC header.
    pub request_size: usize,
    /// The number of operations, with SEQUENCE.
    pub operations: usize,
    /// Equal for a request and its retry. It should cover the caller and the operations after
    /// SEQUENCE, but not the xid, the tag or SEQUENCE's own arguments, which a retry may change.
    pub digest: u64,
}

/// `SEQUENCE4resok`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SequenceResult {
    /// `sr_sessionid`.
    pub session: SessionId,
    /// `sr_sequenceid`.
    pub sequence: u32,
    /// `sr_slotid`.
    pub slot: u32,
    /// `sr_highest_slotid`.
    pub highest_slot: u32,
    /// `sr_target_highest_slotid`.
    pub target_highest_slot: u32,
    /// `sr_status_flags`.
    pub status_flags: u32,
}

/// What to do with a request whose SEQUENCE is in order.
#[must_use]
pub enum Sequenced<H: Host> {
    /// A new request: run it.
    New(Slot<H>),
    /// A retry: send this reply again.
    Replay(H::Reply),
    /// A retry whose reply was not kept: SEQUENCE succeeds, and the operation after it answers
    /// `NFS4ERR_RETRY_UNCACHED_REP`.
    Uncached(SequenceResult),
}

/// A running request's hold on its slot and its client. Let it go before sending the reply.
///
/// Dropping it without [`finish`](Self::finish) ends the request with no reply cached.
#[must_use]
pub struct Slot<H: Host> {
    pub(crate) session: Arc<Session<H>>,
    result: SequenceResult,
    reply: Option<H::Reply>,
    pub(crate) now: Time,
}

impl<H: Host> Slot<H> {
    /// The session's client.
    pub fn client_id(&self) -> ClientId {
        self.session.client.id
    }

    /// The fore channel's limits. Those on the reply are the server's to enforce.
    pub fn limits(&self) -> &ChannelAttrs {
        &self.session.limits
    }

    /// The session's way to call back.
    pub fn channel(&self) -> &H::Channel {
        &self.session.channel
    }

    /// What SEQUENCE answers.
    pub fn result(&self) -> SequenceResult {
        self.result
    }

    /// Ends the request, and keeps `reply` for a retry.
    pub fn finish(mut self, reply: Option<H::Reply>) {
        self.reply = reply;
    }
}

impl<H: Host> Drop for Slot<H> {
    fn drop(&mut self) {
        self.session.slot(self.result.slot).lock().phase = SlotPhase::Answered(self.reply.take());
        self.session.client.unpin();
    }
}

impl<H: Host> StateManager<H> {
    /// SEQUENCE. On success it renews the lease; on failure it leaves the slot as it was.
    ///
    /// # Errors
    /// [`Error::BadSession`], [`Error::TooManyOps`], [`Error::ReqTooBig`], [`Error::BadSlot`],
    /// [`Error::RepTooBigToCache`], [`Error::SeqMisordered`], [`Error::SeqFalseRetry`], or
    /// [`Error::Delay`] for the retry of a request that is still running. For a
    /// [protected](Self::protect) client also [`Error::ConnNotBoundToSession`].
    pub fn sequence(&self, request: Sequence, now: Time) -> Result<Sequenced<H>> {
        let session = self
            .sessions
            .get(&request.session)
            .ok_or(Error::BadSession)?;
        request.check_limits(&session.limits)?;
        let highest_slot = session.limits.max_requests - 1;
        let target_highest_slot = highest_slot.min(self.pressure.slot_target() - 1);
        if !session.is_bound(request.connection) {
            if session.client.is_protected() {
                return Err(Error::ConnNotBoundToSession);
            }
            session.bind(request.connection);
        }
        let result = SequenceResult {
            session: request.session,
            sequence: request.sequence,
            slot: request.slot,
            highest_slot,
            target_highest_slot,
            status_flags: self.status_flags(&session),
        };

        let mut slot = session.slot(request.slot).lock();
        match (request.sequence.wrapping_sub(slot.sequence), &slot.phase) {
            (1, SlotPhase::Unused | SlotPhase::Answered(_)) => {}
            (0, SlotPhase::Running) => return Err(Error::Delay),
            (0, SlotPhase::Answered(_)) if slot.digest != request.digest => {
                return Err(Error::SeqFalseRetry);
            }
            (0, SlotPhase::Answered(reply)) => {
                if !session.client.try_renew(now) {
                    return Err(Error::BadSession);
                }
                return Ok(reply
                    .clone()
                    .map_or(Sequenced::Uncached(result), Sequenced::Replay));
            }
            _ => return Err(Error::SeqMisordered),
        }
        if !session.client.pin() {
            return Err(Error::BadSession);
        }
        session.client.renew(now);
        slot.sequence = request.sequence;
        slot.digest = request.digest;
        slot.phase = SlotPhase::Running;
        drop(slot);
        if result.status_flags & ADMIN_STATE_REVOKED != 0 {
            session.client.review_admin_revoked(|all| all.tell_all(now));
        }
        session.follow_target(target_highest_slot, request.highest_slot.max(request.slot));
        Ok(Sequenced::New(Slot {
            session,
            result,
            reply: None,
            now,
        }))
    }

    fn status_flags(&self, session: &Session<H>) -> u32 {
        let mut flags = 0;
        if H::health(&session.channel) == ChannelHealth::Down {
            flags |= CB_PATH_DOWN_SESSION;
            if self.working_channel(&session.client).is_none() {
                flags |= CB_PATH_DOWN;
            }
        }
        if session.client.has_admin_revoked.load(Ordering::Acquire) {
            flags |= ADMIN_STATE_REVOKED;
        }
        if session.client.has_revoked.load(Ordering::Acquire) {
            flags |= RECALLABLE_STATE_REVOKED;
        }
        flags
    }
}

impl Sequence {
    fn check_limits(&self, limits: &ChannelAttrs) -> Result<()> {
        if self.operations > limits.max_operations as usize {
            Err(Error::TooManyOps)
        } else if self.request_size > limits.max_request_size as usize {
            Err(Error::ReqTooBig)
        } else if self.slot >= limits.max_requests {
            Err(Error::BadSlot)
        } else if self.cache_this && limits.max_response_size_cached < SMALLEST_RESPONSE {
            Err(Error::RepTooBigToCache)
        } else {
            Ok(())
        }
    }
}
