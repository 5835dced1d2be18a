//! Slots, which run each request once and keep its reply for a retry (RFC 8881 section 2.10.6).

use super::{Binding, Client, Session};
use crate::client::PinShard;
use crate::stateid::SHARDS;
use crate::sync::{Arc, AtomicBool, AtomicU32, Mutex, Ordering, Rank};
use crate::types::{ChannelAttrs, ClientId, Error, Host, Result, Sequence, SequenceResult, Time};

/// The slots of one session that have been used.
pub(super) struct SlotTable<H: Host> {
    /// In the order of their numbers. They refer to the session, until [`close`](Self::close).
    used: Mutex<Vec<Arc<SlotEntry<H>>>>,
    /// Set under the mutex.
    is_closed: AtomicBool,
    /// The highest slot that the client was last seen to keep to.
    accepted_target: AtomicU32,
}

/// Aligned, so that two slots share no cache line.
#[repr(align(64))]
pub(crate) struct SlotEntry<H: Host> {
    pub(crate) session: Arc<Session<H>>,
    pub(super) number: u32,
    pins: Arc<PinShard<H>>,
    state: Mutex<SlotState<H>>,
}

#[derive_where::derive_where(Default)]
struct SlotState<H: Host> {
    sequence: u32,
    digest: u64,
    binding: Option<Binding>,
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
        Self {
            used: Mutex::new(Rank::SlotTable, Vec::new()),
            is_closed: AtomicBool::new(false),
            accepted_target: AtomicU32::new(slots - 1),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    /// Gives the slots that have been used. No more are added.
    pub(super) fn close(&self) -> Vec<Arc<SlotEntry<H>>> {
        let mut used = self.used.lock();
        self.is_closed.store(true, Ordering::Release);
        std::mem::take(&mut used)
    }

    /// Once the client keeps to a new target, drops the replies that are cached beyond it.
    #[inline]
    fn follow_target(&self, target: u32, highest_in_use: u32) {
        if highest_in_use > target || self.accepted_target.load(Ordering::Relaxed) == target {
            return;
        }
        self.accepted_target.store(target, Ordering::Relaxed);
        let used = self.used.lock().clone();
        for slot in used.iter().filter(|it| it.number > target) {
            if let SlotPhase::Answered(reply) = &mut slot.state.lock().phase {
                *reply = None;
            }
        }
    }
}

impl<H: Host> Session<H> {
    /// Finds or adds a slot. `on_add` runs before the session can be closed.
    pub(super) fn find_or_add_slot(
        self: &Arc<Self>,
        number: u32,
        on_add: impl FnOnce(&Arc<SlotEntry<H>>),
    ) -> Result<Arc<SlotEntry<H>>> {
        let mut used = self.slots.used.lock();
        if self.slots.is_closed() {
            return Err(Error::BadSession);
        }
        let found = used.binary_search_by_key(&number, |it| it.number);
        let at = found.unwrap_or_else(|at| {
            let slot = Arc::new(SlotEntry {
                session: self.clone(),
                number,
                pins: PinShard::of(&self.client, number as usize % SHARDS),
                state: Mutex::new(Rank::Slot, SlotState::default()),
            });
            on_add(&slot);
            used.insert(at, slot);
            at
        });
        Ok(used[at].clone())
    }
}

impl<H: Host> SlotEntry<H> {
    /// Starts a new request in the slot, or recognises a retry. Either renews the lease.
    #[inline]
    pub(crate) fn take(
        self: Arc<Self>,
        request: &Sequence,
        result: SequenceResult,
        now: Time,
    ) -> Result<Sequenced<H>> {
        let lease = &self.session.client.lease;
        let mut slot = self.state.lock();
        (self.session).use_connection(request.connection, &mut slot.binding)?;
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
        if !self.pins.pin() {
            return Err(Error::BadSession);
        }
        lease.renew(now);
        slot.sequence = request.sequence;
        slot.digest = request.digest;
        slot.phase = SlotPhase::Running;
        drop(slot);
        let highest_in_use = request.highest_slot.max(request.slot);
        (self.session.slots).follow_target(result.target_highest_slot, highest_in_use);
        Ok(Sequenced::New(Slot {
            entry: self,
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
    entry: Arc<SlotEntry<H>>,
    result: SequenceResult,
    reply: Option<H::Reply>,
    pub(crate) now: Time,
}

impl<H: Host> Slot<H> {
    pub(crate) fn client(&self) -> &Arc<Client<H>> {
        &self.entry.session.client
    }

    pub(crate) fn session(&self) -> &Session<H> {
        &self.entry.session
    }

    pub(crate) fn pin_shard(&self) -> &Arc<PinShard<H>> {
        &self.entry.pins
    }

    /// The session's client.
    pub fn client_id(&self) -> ClientId {
        self.client().id
    }

    /// The fore channel's limits. The server has to enforce those on the reply.
    pub fn limits(&self) -> &ChannelAttrs {
        &self.entry.session.limits
    }

    /// The session's back channel.
    pub fn channel(&self) -> &H::Channel {
        &self.entry.session.channel
    }

    /// Offers the session as many slots as [`Config::channel_limits`](crate::Config::channel_limits)
    /// allows. The offer ends once it is ten seconds old and no added slot is in use.
    pub fn add_slots(&self) {
        self.entry.session.slot_count.raise(self.now);
    }

    /// Ends an offer that is ten seconds old, though added slots are in use.
    pub fn withdraw_added_slots(&self) {
        self.entry.session.slot_count.lower_if_due(self.now);
    }

    /// Sets the request's time, after it has waited for long. A recall that it causes is due a lease
    /// after this time.
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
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
        self.entry.state.lock().phase = SlotPhase::Answered(self.reply.take());
        self.entry.pins.unpin();
    }
}
