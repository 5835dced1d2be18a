//! A session: its slots and its connections.

use crossbeam_utils::CachePadded;

use crate::client::Client;
use crate::sync::{Arc, ArcSwap, Mutex, OnceLock, Rank};
use crate::{ChannelAttrs, ConnectionId, Host, SessionId};

/// Slots are allocated this many at a time, on first use.
const CHUNK: usize = 16;
/// Beyond this many connections the oldest is unbound. Its next SEQUENCE binds it again.
const MAX_CONNECTIONS: usize = 64;
const SEQ4_STATUS_CB_PATH_DOWN_SESSION: u32 = 0x200;

type Chunk<H> = [CachePadded<Mutex<SlotState<H>>>; CHUNK];

pub(crate) struct Session<H: Host> {
    pub(crate) id: SessionId,
    pub(crate) client: Arc<Client<H>>,
    pub(crate) limits: ChannelAttrs,
    slots: Box<[OnceLock<Box<Chunk<H>>>]>,
    /// A snapshot, so that SEQUENCE reads it without a lock.
    bindings: ArcSwap<Bindings<H::Channel>>,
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

#[derive(Clone)]
struct Bindings<C> {
    /// Oldest first, each with its back channel.
    connections: Vec<(ConnectionId, Option<C>)>,
    had_back_channel: bool,
}

impl<C> Bindings<C> {
    fn contains(&self, connection: ConnectionId) -> bool {
        self.connections.iter().any(|(id, _)| *id == connection)
    }

    fn back_channel(&self) -> Option<&C> {
        self.connections
            .iter()
            .rev()
            .find_map(|(_, channel)| channel.as_ref())
    }

    fn add(&mut self, connection: ConnectionId, back_channel: Option<C>) {
        self.connections.retain(|(id, _)| *id != connection);
        if self.connections.len() == MAX_CONNECTIONS {
            let fore_only = self
                .connections
                .iter()
                .position(|(_, channel)| channel.is_none());
            self.connections.remove(fore_only.unwrap_or(0));
        }
        self.had_back_channel |= back_channel.is_some();
        self.connections.push((connection, back_channel));
    }
}

impl<H: Host> Session<H> {
    pub(crate) fn new(id: SessionId, client: Arc<Client<H>>, limits: ChannelAttrs) -> Self {
        let chunks = (limits.max_requests as usize).div_ceil(CHUNK);
        let bindings = Bindings {
            connections: Vec::new(),
            had_back_channel: false,
        };
        Self {
            id,
            client,
            limits,
            slots: (0..chunks).map(|_| OnceLock::new()).collect(),
            bindings: ArcSwap::from_pointee(bindings),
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

    fn change_bindings(&self, change: impl Fn(&mut Bindings<H::Channel>)) {
        self.bindings.rcu(|old| {
            let mut new = Bindings::clone(old);
            change(&mut new);
            new
        });
    }

    pub(crate) fn bind(&self, connection: ConnectionId, back_channel: Option<H::Channel>) {
        self.change_bindings(|bindings| bindings.add(connection, back_channel.clone()));
    }

    /// Binds a connection that has carried a SEQUENCE, and gives that SEQUENCE's status flags.
    pub(crate) fn note_sequence(&self, connection: ConnectionId) -> u32 {
        let bindings = self.bindings.load();
        if !bindings.contains(connection) {
            self.change_bindings(|bindings| {
                if !bindings.contains(connection) {
                    bindings.add(connection, None);
                }
            });
        }
        let lost = bindings.had_back_channel && bindings.back_channel().is_none();
        if lost {
            SEQ4_STATUS_CB_PATH_DOWN_SESSION
        } else {
            0
        }
    }

    pub(crate) fn unbind(&self, closed: impl Fn(&ConnectionId) -> bool) {
        if self
            .bindings
            .load()
            .connections
            .iter()
            .any(|(id, _)| closed(id))
        {
            self.change_bindings(|bindings| bindings.connections.retain(|(id, _)| !closed(id)));
        }
    }

    pub(crate) fn is_bound(&self, connection: ConnectionId) -> bool {
        self.bindings.load().contains(connection)
    }

    pub(crate) fn back_channel(&self) -> Option<H::Channel> {
        self.bindings.load().back_channel().cloned()
    }
}
