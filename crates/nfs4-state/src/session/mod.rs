//! A session: its slots and its connections.

use crossbeam_utils::CachePadded;

use crate::client::Client;
use crate::sync::{Arc, ArcSwap, AtomicU32, Mutex, OnceLock, Ordering, Rank};
use crate::{ChannelAttrs, ChannelHealth, ConnectionId, Host, SessionId};

/// Slots are allocated this many at a time, on first use.
const CHUNK: usize = 16;
/// Beyond this many connections the oldest is unbound. Its next SEQUENCE binds it again.
const MAX_CONNECTIONS: usize = 64;

type Chunk<H> = [CachePadded<Mutex<SlotState<H>>>; CHUNK];

/// Aligned, so that the reference count, which every request writes, has a cache line to itself.
#[repr(align(128))]
pub(crate) struct Session<H: Host> {
    pub(crate) id: SessionId,
    pub(crate) client: Arc<Client<H>>,
    pub(crate) limits: ChannelAttrs,
    slots: Box<[OnceLock<Box<Chunk<H>>>]>,
    pub(crate) channel: H::Channel,
    /// Oldest first. A snapshot, so that SEQUENCE reads it without a lock.
    connections: ArcSwap<Vec<ConnectionId>>,
    /// The slot target that the client was last seen to keep to.
    accepted_target: AtomicU32,
}

pub(crate) struct SlotState<H: Host> {
    pub(crate) sequence: u32,
    pub(crate) digest: u64,
    pub(crate) phase: SlotPhase<H>,
}

pub(crate) enum SlotPhase<H: Host> {
    Unused,
    Running,
    Answered(Option<H::Reply>),
}

impl<H: Host> Session<H> {
    pub(crate) fn new(
        id: SessionId,
        client: Arc<Client<H>>,
        limits: ChannelAttrs,
        channel: H::Channel,
    ) -> Self {
        let chunks = (limits.max_requests as usize).div_ceil(CHUNK);

        Self {
            id,
            client,
            limits,
            slots: (0..chunks).map(|_| OnceLock::new()).collect(),
            channel,
            connections: ArcSwap::default(),
            accepted_target: AtomicU32::new(limits.max_requests - 1),
        }
    }

    /// `index` must be below `limits.max_requests`.
    pub(crate) fn slot(&self, index: u32) -> &Mutex<SlotState<H>> {
        let unused = |_| {
            let state = SlotState {
                sequence: 0,
                digest: 0,
                phase: SlotPhase::Unused,
            };
            CachePadded::new(Mutex::new(Rank::Slot, state))
        };
        let index = index as usize;
        &self.slots[index / CHUNK].get_or_init(|| Box::new(std::array::from_fn(unused)))
            [index % CHUNK]
    }

    /// Once the client keeps to a new target, drops the replies that are cached beyond it.
    pub(crate) fn follow_target(&self, target: u32, highest_in_use: u32) {
        if highest_in_use > target || self.accepted_target.load(Ordering::Relaxed) == target {
            return;
        }
        self.accepted_target.store(target, Ordering::Relaxed);
        for index in target as usize + 1..self.limits.max_requests as usize {
            if let Some(chunk) = self.slots[index / CHUNK].get()
                && let SlotPhase::Answered(reply) = &mut chunk[index % CHUNK].lock().phase
            {
                *reply = None;
            }
        }
    }

    pub(crate) fn bind(&self, connection: ConnectionId) {
        if self.is_bound(connection) {
            return;
        }
        self.connections.rcu(|old| {
            let newest = &old[old.len().saturating_sub(MAX_CONNECTIONS - 1)..];
            let others = newest.iter().copied().filter(|&other| other != connection);
            others.chain([connection]).collect::<Vec<_>>()
        });
    }

    pub(crate) fn unbind(&self, closed: impl Fn(&ConnectionId) -> bool) {
        if self.connections.load().iter().any(&closed) {
            self.connections.rcu(|old| {
                old.iter()
                    .copied()
                    .filter(|it| !closed(it))
                    .collect::<Vec<_>>()
            });
        }
    }

    pub(crate) fn is_bound(&self, connection: ConnectionId) -> bool {
        self.connections.load().contains(&connection)
    }

    pub(crate) fn can_call_back(&self) -> bool {
        H::health(&self.channel) == ChannelHealth::Up
    }
}
