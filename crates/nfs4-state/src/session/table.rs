//! All sessions and their slots by ID, and the number of slots that they are asked to keep to.

use smallvec::SmallVec;

use super::slot::{SlotEntry, SlotTable};
use super::{Client, Session, SlotCount};
use crate::limits::MemoryPressure;
use crate::sync::{Arc, ArcMap, ArcSwap, AtomicU32, AtomicU64, FixedState, Mutex, Ordering, Rank};
use crate::types::*;

/// Sessions are never asked to use fewer slots than this.
const FEWEST_SLOTS: u32 = 4;

/// Numbers are quicker to hash than bytes.
#[inline]
fn slot_key(session: SessionId, slot: u32) -> (u128, u32) {
    (u128::from_ne_bytes(session.0), slot)
}

pub(crate) struct SessionTable<H: Host> {
    by_id: ArcMap<SessionId, Session<H>>,
    /// The slots that have been used, so that the requests of one session meet in no shard.
    slots: ArcMap<(u128, u32), SlotEntry<H>>,
    /// Connections that the next tick unbinds from their sessions.
    closed_connections: Mutex<Vec<ConnectionId>>,
    most_slots: u32,
    slot_target: AtomicU32,
}

impl<H: Host> SessionTable<H> {
    pub(crate) fn new(config: &Config, hasher: FixedState) -> Self {
        let most_slots = config.channel_limits.max_requests;
        Self {
            by_id: ArcMap::new(hasher.clone()),
            slots: ArcMap::new(hasher),
            closed_connections: Mutex::new(Rank::Leaf, Vec::new()),
            most_slots,
            slot_target: AtomicU32::new(most_slots.max(FEWEST_SLOTS)),
        }
    }

    pub(crate) fn get(&self, id: SessionId) -> Result<Arc<Session<H>>> {
        self.by_id.get(&id).ok_or(Error::BadSession)
    }

    /// The slot that a SEQUENCE names, if the request is within its session's limits.
    #[inline]
    pub(crate) fn slot(&self, request: &Sequence) -> Result<Arc<SlotEntry<H>>> {
        match self.slots.get(&slot_key(request.session, request.slot)) {
            Some(slot) if slot.session.slots.is_closed() => Err(Error::BadSession),
            Some(slot) => slot.session.check_limits(request).map(|()| slot),
            None => self.add_slot(request),
        }
    }

    #[cold]
    fn add_slot(&self, request: &Sequence) -> Result<Arc<SlotEntry<H>>> {
        let session = self.get(request.session)?;
        session.check_limits(request)?;
        session.find_or_add_slot(request.slot, |slot| {
            let _ = (self.slots).try_insert(slot_key(session.id, slot.number), slot);
        })
    }

    fn remove_slots(&self, session: &Session<H>) {
        for slot in session.slots.close() {
            self.slots.remove(&slot_key(session.id, slot.number), &slot);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Gives `None` if the ID is taken.
    pub(crate) fn try_add(
        &self,
        id: SessionId,
        client: &Arc<Client<H>>,
        limits: ChannelAttrs,
        channel: &H::Channel,
    ) -> Option<Arc<Session<H>>> {
        let session = Arc::new(Session {
            id,
            client: client.clone(),
            limits,
            channel: channel.clone(),
            slot_count: SlotCount::new(limits.max_requests, self.most_slots),
            slots: SlotTable::new(limits.max_requests),
            connections: ArcSwap::default(),
            connection_changes: AtomicU64::new(0),
        });
        (self.by_id.try_insert(id, &session).is_ok()).then_some(session)
    }

    pub(crate) fn remove(&self, session: &Arc<Session<H>>) -> Result<()> {
        self.remove_slots(session);
        let unlink = || self.by_id.remove(&session.id, session);
        let was_there = session.client.channels.remove_session(session.id, unlink);
        was_there.then_some(()).ok_or(Error::BadSession)
    }

    pub(crate) fn remove_all_of(&self, client: &Client<H>) {
        let sessions = client.channels.take_sessions();
        for session in sessions.iter().filter_map(|id| self.by_id.get(id)) {
            self.remove_slots(&session);
            self.by_id.remove(&session.id, &session);
        }
    }

    /// A client's 4.0 callback, or the channel of each of its sessions.
    pub(crate) fn channels_of(&self, client: &Client<H>) -> SmallVec<[H::Channel; 2]> {
        (client.channels).all(|id| Some(self.by_id.get(&id)?.channel.clone()))
    }

    pub(crate) fn can_call_back(&self, client: &Client<H>) -> bool {
        (self.channels_of(client).iter()).any(|it| H::health(it) == ChannelHealth::Up)
    }

    /// SEQUENCE's highest slot, and its target.
    #[inline]
    pub(crate) fn highest_slots(&self, session: &Session<H>) -> (u32, u32) {
        let accepted = session.slot_count.accepted();
        let target = session.slot_count.target().min(self.slot_target());
        (accepted - 1, target.min(accepted) - 1)
    }

    fn slot_target(&self) -> u32 {
        self.slot_target.load(Ordering::Relaxed)
    }

    /// Halves the target while memory is short, and doubles it otherwise.
    pub(crate) fn adjust_slot_target(&self, pressure: &MemoryPressure) {
        let target = match pressure.is_on() {
            true => self.slot_target() / 2,
            false => self.slot_target().saturating_mul(2),
        };
        let target = target.min(self.most_slots).max(FEWEST_SLOTS);
        self.slot_target.store(target, Ordering::Relaxed);
    }

    pub(crate) fn connection_closed(&self, connection: ConnectionId) {
        self.closed_connections.lock().push(connection);
    }

    pub(crate) fn unbind_closed_connections(&self) {
        let closed = std::mem::take(&mut *self.closed_connections.lock());
        if !closed.is_empty() {
            let closed = std::collections::HashSet::from_iter(closed);
            self.by_id.values().iter().for_each(|it| it.unbind(&closed));
        }
    }
}
