//! What the manager asks of the server.

use std::future::poll_fn;
use std::task::Poll;

use atomic_waker::AtomicWaker;

use crate::sync::SegQueue;
use crate::{
    ClientId, FileKey, Host, LockOwner, Recall, Receipt, RecordChange, Shortage, StateManager,
};

/// Something for the server to do, from [`StateManager::next_effect`].
#[non_exhaustive]
pub enum Effect<H: Host> {
    /// Make a change durable, after all earlier ones, and then confirm the receipt.
    Store(RecordChange, Receipt),
    /// Send CB_RECALL, and again for as long as it fails and the delegation
    /// [is outstanding](StateManager::is_outstanding).
    Recall(Recall<H>),
    /// Send CB_RECALL_ANY, for both kinds of delegation.
    #[non_exhaustive]
    RecallAny {
        /// The client to call.
        client: ClientId,
        /// `craa_objects_to_keep`.
        keep: u32,
    },
    /// Send CB_NOTIFY_LOCK.
    #[non_exhaustive]
    NotifyLock {
        /// Who waits for the lock.
        owner: LockOwner,
        /// The file.
        handle: H::Handle,
    },
    /// A client's lease has run out, and it keeps its state by courtesy. A server whose local
    /// programs could be blocked by its locks must watch for that, or
    /// [`expire`](StateManager::expire) it.
    #[non_exhaustive]
    Lapsed {
        /// The client.
        client: ClientId,
        /// The files in which it holds byte-range locks.
        locked_files: Vec<FileKey>,
    },
    /// A client whose lease had run out, or that was evicted, is gone.
    Expired(ClientId),
    /// Call [`tear_down`](StateManager::tear_down), on a thread that may work for long.
    TearDown(ClientId),
    /// Call [`update_mirror`](StateManager::update_mirror), on a thread that may wait for the file.
    UpdateMirror(FileKey),
    /// A limit has been reached since the last tick, with how many its largest holder has.
    Short(Shortage, usize),
    /// An unconfirmed client was forgotten, because of [`Limits`](crate::Limits).
    CrowdedOut(ClientId),
    /// The grace period is over.
    GraceEnded,
}

/// Takes effects from any thread without a lock.
pub(crate) struct EffectQueue<H: Host> {
    queue: SegQueue<Effect<H>>,
    reader: AtomicWaker,
}

impl<H: Host> EffectQueue<H> {
    pub(crate) fn new() -> Self {
        Self {
            queue: SegQueue::new(),
            reader: AtomicWaker::new(),
        }
    }

    pub(crate) fn push(&self, effect: Effect<H>) {
        self.queue.push(effect);
        self.reader.wake();
    }
}

impl<H: Host> StateManager<H> {
    /// The oldest effect that has not been taken, if there is one.
    pub fn take_effect(&self) -> Option<Effect<H>> {
        self.effects.queue.pop()
    }

    /// Waits for an effect. One task of the server calls this in a loop.
    pub async fn next_effect(&self) -> Effect<H> {
        poll_fn(|context| {
            self.effects.reader.register(context.waker());
            self.take_effect().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
