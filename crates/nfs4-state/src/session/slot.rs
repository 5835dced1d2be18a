//! Slots, which run each request once and keep its reply for a retry (RFC 8881 section 2.10.6).

use super::{Client, Session};
use crate::sync::{Arc, AtomicU32, CachePadded, Mutex, OnceLock, Ordering, Rank};
use crate::types::{ChannelAttrs, ClientId, Error, Host, Result, Sequence, SequenceResult, Time};

/// Slots are allocated this many at a time, on first use.
const CHUNK: usize = 16;

type Chunk<H> = [CachePadded<Mutex<SlotState<H>>>; CHUNK];

pub(super) struct SlotTable<H: Host> {
    chunks: Box<[OnceLock<Box<Chunk<H>>>]>,
    /// The highest slot that the client was last seen to keep to.
    accepted_target: AtomicU32,
}

#[derive_where::derive_where(Default)]
struct SlotState<H: Host> {
    sequence: u32,
    digest: u64,
    phase: SlotPhase<H>,
}

#[derive_where::derive_where(Default)]
enum SlotPhase<H: Host> {
    #[derive_where(default)]
    Unused,
    Running,
    Answered(Option<H::Reply>),
}

impl<H: Host> SlotTable<H> {
    pub(super) fn new(slots: u32) -> Self {
        let chunks = (slots as usize).div_ceil(CHUNK);
        Self {
            chunks: (0..chunks).map(|_| OnceLock::new()).collect(),
            accepted_target: AtomicU32::new(slots - 1),
        }
    }

    /// `index` must be below the number of slots.
    fn get(&self, index: u32) -> &Mutex<SlotState<H>> {
        let unused = |_| CachePadded::new(Mutex::new(Rank::Slot, SlotState::default()));
        let chunk = &self.chunks[index as usize / CHUNK];
        &chunk.get_or_init(|| Box::new(std::array::from_fn(unused)))[index as usize % CHUNK]
    }

    /// Once the client keeps to a new target, drops the replies that are cached beyond it.
    fn follow_target(&self, result: &SequenceResult, highest_in_use: u32) {
        let target = result.target_highest_slot;
        if highest_in_use > target || self.accepted_target.load(Ordering::Relaxed) == target {
            return;
        }
        self.accepted_target.store(target, Ordering::Relaxed);
        for index in target as usize + 1..=result.highest_slot as usize {
            if let Some(chunk) = self.chunks[index / CHUNK].get()
                && let SlotPhase::Answered(reply) = &mut chunk[index % CHUNK].lock().phase
            {
                *reply = None;
            }
        }
    }
}

impl<H: Host> Session<H> {
    /// Starts a new request in its slot, or recognises a retry. Either renews the lease.
    #[inline]
    pub(crate) fn take_slot(
        self: Arc<Self>,
        request: &Sequence,
        result: SequenceResult,
        now: Time,
    ) -> Result<Sequenced<H>> {
        let lease = &self.client.lease;
        let mut slot = self.slots.get(request.slot).lock();
        match (request.sequence.wrapping_sub(slot.sequence), &slot.phase) {
            (1, SlotPhase::Unused | SlotPhase::Answered(_)) => {}
            (0, SlotPhase::Running) => return Err(Error::Delay),
            (0, SlotPhase::Answered(_)) if slot.digest != request.digest => {
                return Err(Error::SeqFalseRetry);
            }
            (0, SlotPhase::Answered(_)) if !lease.try_renew(now) => return Err(Error::BadSession),
            (0, SlotPhase::Answered(None)) => return Ok(Sequenced::Uncached(result)),
            (0, SlotPhase::Answered(Some(reply))) => return Ok(Sequenced::Replay(reply.clone())),
            _ => return Err(Error::SeqMisordered),
        }
        if !lease.pin() {
            return Err(Error::BadSession);
        }
        lease.renew(now);
        slot.sequence = request.sequence;
        slot.digest = request.digest;
        slot.phase = SlotPhase::Running;
        drop(slot);
        (self.slots).follow_target(&result, request.highest_slot.max(request.slot));
        Ok(Sequenced::New(Slot {
            session: self,
            result,
            reply: None,
            now,
        }))
    }
}

/// The outcome of a SEQUENCE that is in order.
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

/// A running 4.1 or 4.2 request. It occupies its slot, and keeps its client from expiring. Finish
/// or drop it before sending the reply; dropping it caches no reply.
#[must_use]
pub struct Slot<H: Host> {
    session: Arc<Session<H>>,
    result: SequenceResult,
    reply: Option<H::Reply>,
    pub(crate) now: Time,
}

impl<H: Host> Slot<H> {
    pub(crate) fn client(&self) -> &Arc<Client<H>> {
        &self.session.client
    }

    /// The session's client.
    pub fn client_id(&self) -> ClientId {
        self.session.client.id
    }

    /// The fore channel's limits. The server has to enforce those on the reply.
    pub fn limits(&self) -> &ChannelAttrs {
        &self.session.limits
    }

    /// The session's back channel.
    pub fn channel(&self) -> &H::Channel {
        &self.session.channel
    }

    /// The result of SEQUENCE.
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
        let slot = self.session.slots.get(self.result.slot);
        slot.lock().phase = SlotPhase::Answered(self.reply.take());
        self.session.client.lease.unpin();
    }
}
