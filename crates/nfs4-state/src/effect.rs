//! The work that the manager asks of the server, and the lock-free queue that carries it.

use std::net::IpAddr;
use std::task::{Context, Poll};

use crate::sync::SegQueue;
use crate::types::*;

/// Work for the server, from [`StateManager::next_effect`](crate::StateManager::next_effect).
///
/// Match every variant by name, with no `_` arm. The enum is exhaustive so that a version with a
/// new duty fails to compile, and does not lose state. Only a [`Notice`] may be ignored.
#[must_use = "an effect that is not carried out leaves a client waiting, or loses its state"]
pub enum Effect<H: Host> {
    /// Make the change durable, after all earlier ones, and then confirm the receipt.
    Store(RecordChange, Receipt),
    /// Send CB_RECALL, and again for as long as it fails and the delegation
    /// [is outstanding](crate::delegation::Delegations::is_outstanding).
    Recall(Recall<H>),
    /// Send CB_RECALL_ANY, for both kinds of delegation.
    RecallAny {
        /// The client to call.
        client: ClientId,
        /// `craa_objects_to_keep`.
        keep: u32,
    },
    /// Send CB_NOTIFY_LOCK.
    NotifyLock {
        /// The owner that waits for the lock.
        owner: LockOwner,
        /// The file.
        handle: H::Handle,
    },
    /// A client's lease has run out, and it keeps its state by courtesy. If its locks could block
    /// local programs, watch for those or [expire](crate::admin::Clients::expire) the client.
    Lapsed {
        /// The client.
        client: ClientId,
        /// The files in which it holds byte-range locks.
        locked_files: Vec<FileKey>,
    },
    /// Call [`tear_down`](crate::admin::Clients::tear_down), on a thread that may work for long.
    /// Only with [`Config::defer_long_work`](crate::Config::defer_long_work).
    TearDown(ClientId),
    /// Call [`update_mirror`](crate::StateManager::update_mirror), on a thread that may wait for
    /// the file. Only a server that [mirrors](crate::mirror) locks gets this.
    UpdateMirror(FileKey),
    /// The grace period is over. From now on, [`PreviousRun::lease`](crate::PreviousRun::lease) need
    /// only cover this run's lease.
    GraceEnded,
    /// An event for the log.
    Notice(Notice),
}

/// An event that needs no action. A limit is reported once a tick, with its largest holder and
/// that holder's count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// A client whose lease had run out, or that was evicted, is gone.
    Expired(ClientId),
    /// A client was refused, because of [`StateLimits::clients`](crate::StateLimits::clients).
    TooManyClients(Option<IpAddr>, usize),
    /// A client was forgotten, because of
    /// [`StateLimits::unconfirmed_clients`](crate::StateLimits::unconfirmed_clients).
    TooManyUnconfirmedClients(Option<IpAddr>, usize),
    /// A delegation was withheld, because of
    /// [`Config::max_delegations`](crate::Config::max_delegations).
    TooManyDelegations(ClientId, usize),
}

/// The arguments of CB_RECALL.
#[non_exhaustive]
pub struct Recall<H: Host> {
    /// The client to call.
    pub client: ClientId,
    /// The delegation.
    pub stateid: StateId,
    /// Its file.
    pub handle: H::Handle,
    /// The SEQUENCE of the request that granted it, whose reply the recall may overtake (RFC 8881
    /// section 2.10.6.3). `None` in 4.0.
    pub referring: Option<SequenceResult>,
}

#[derive_where::derive_where(Default)]
pub(crate) struct EffectQueue<H: Host> {
    queue: SegQueue<Effect<H>>,
    reader: atomic_waker::AtomicWaker,
}

impl<H: Host> EffectQueue<H> {
    pub(crate) fn push(&self, effect: Effect<H>) {
        self.queue.push(effect);
        self.reader.wake();
    }

    pub(crate) fn pop(&self) -> Option<Effect<H>> {
        self.queue.pop()
    }

    pub(crate) fn poll_next(&self, context: &Context<'_>) -> Poll<Effect<H>> {
        self.reader.register(context.waker());
        self.pop().map_or(Poll::Pending, Poll::Ready)
    }
}
