//! The one way in which an operation is told who is asking.

use crate::client::{Client, PinShard, Pinned};
use crate::seqid::SeqidGuard;
use crate::session::Slot;
use crate::stateid::{LockStateid, Open, OpenPhase, Owner, State};
use crate::sync::{Arc, AsyncGuard};
use crate::types::{ClientId, Error, FileKey, Host, Result, StateId, Time};

/// The request on whose behalf an operation runs: its client, and the time of its arrival.
///
/// | Request | Pass |
/// |---|---|
/// | Any in 4.1 or 4.2 | `&`[`Slot`] |
/// | A 4.0 operation that has a seqid | `&`[`SeqidGuard`] |
/// | Any other in 4.0 | [`Requester::unsequenced`] |
///
/// Operations that have a seqid in 4.0 refuse the last with [`Error::BadSeqId`].
#[derive_where::derive_where(Clone, Copy)]
pub struct Requester<'a, H: Host> {
    order: Order<'a, H>,
    may_block: bool,
}

#[derive_where::derive_where(Clone, Copy)]
enum Order<'a, H: Host> {
    Slot(&'a Slot<H>),
    Seqid(&'a SeqidGuard<H>),
    Unsequenced(Time),
}

impl<'a, H: Host> Requester<'a, H> {
    fn new(order: Order<'a, H>) -> Self {
        let may_block = true;
        Self { order, may_block }
    }

    /// A 4.0 operation with no seqid, such as READ. Its stateid or lock owner names the client, and
    /// renews that client's lease.
    pub fn unsequenced(now: Time) -> Self {
        Self::new(Order::Unsequenced(now))
    }

    /// The same request, on a thread that must not block. LOCK, LOCKU, CLOSE and RELEASE_LOCKOWNER
    /// then answer [`Error::WouldBlock`] in place of long work: on more than 64 ranges or stateids,
    /// or on a slow [mirror](crate::mirror). Use it with
    /// [`Config::defer_long_work`](crate::Config::defer_long_work).
    #[must_use]
    pub fn nonblocking(mut self) -> Self {
        self.may_block = false;
        self
    }

    /// The client, unless the request is [unsequenced](Self::unsequenced).
    pub fn client_id(self) -> Option<ClientId> {
        self.client().map(|it| it.id)
    }

    pub(crate) fn may_block(self) -> bool {
        self.may_block
    }

    pub(crate) fn now(self) -> Time {
        match self.order {
            Order::Slot(slot) => slot.now,
            Order::Seqid(guard) => guard.now,
            Order::Unsequenced(now) => now,
        }
    }

    pub(crate) fn slot(self) -> Option<&'a Slot<H>> {
        let Order::Slot(it) = self.order else {
            return None;
        };
        Some(it)
    }

    pub(crate) fn seqid_guard(self) -> Option<&'a SeqidGuard<H>> {
        let Order::Seqid(it) = self.order else {
            return None;
        };
        Some(it)
    }

    /// The client, which the slot or guard keeps pinned.
    pub(crate) fn client(self) -> Option<&'a Arc<Client<H>>> {
        (self.slot().map(Slot::client)).or(self.seqid_guard().map(|it| &*it.client))
    }

    /// The client, for an operation that needs a slot or a seqid.
    pub(crate) fn sequenced_client(self) -> Result<&'a Arc<Client<H>>> {
        self.client().ok_or(Error::BadSeqId)
    }

    /// The shard that counts the slot or guard among its client's pins.
    pub(crate) fn pin_shard(self) -> Result<&'a Arc<PinShard<H>>> {
        let shard =
            (self.slot().map(Slot::pin_shard)).or(self.seqid_guard().map(|it| it.client.shard()));
        shard.ok_or(Error::BadSeqId)
    }

    /// The client, or for an unsequenced request the one that `pin` finds.
    pub(crate) fn client_or(
        self,
        pin: impl FnOnce(Time) -> Result<Pinned<H>>,
    ) -> Result<ClientRef<'a, H>> {
        match self.client() {
            Some(client) => Ok(ClientRef::Borrowed(client)),
            None => pin(self.now()).map(ClientRef::Pinned),
        }
    }

    /// A 4.0 request may change only the state of the owner whose seqid it carries.
    fn may_change(self, owner: Option<&Arc<Owner<H>>>) -> bool {
        (self.seqid_guard())
            .is_none_or(|guard| owner.is_some_and(|it| Arc::ptr_eq(it, &guard.owner)))
    }

    /// Waits for the requester's open of `file`, and checks the stateid once nothing else can change
    /// it.
    pub(crate) async fn acquire_open(
        self,
        stateid: StateId,
        file: FileKey,
        phase: OpenPhase,
    ) -> Result<AsyncGuard<Open<H>>> {
        let client = self.sequenced_client()?;
        let open = client.stateids.open(stateid)?;
        if !self.may_change(open.owner.as_ref()) || open.file.key != file {
            return Err(Error::BadStateId);
        }
        let open = AsyncGuard::acquire(open).await;
        open.check(stateid, client.uses_sessions(), phase)?;
        Ok(open)
    }

    /// The requester's lock stateid for `file`, whatever its seqid.
    pub(crate) fn lock_stateid(
        self,
        stateid: StateId,
        file: FileKey,
    ) -> Result<Arc<LockStateid<H>>> {
        match self.sequenced_client()?.stateids.get_in(stateid, file)? {
            State::Lock(it) if self.may_change(it.owner_state.as_ref()) => Ok(it),
            _ => Err(Error::BadStateId),
        }
    }
}

impl<'a, H: Host> From<&'a Slot<H>> for Requester<'a, H> {
    fn from(slot: &'a Slot<H>) -> Self {
        Self::new(Order::Slot(slot))
    }
}

impl<'a, H: Host> From<&'a SeqidGuard<H>> for Requester<'a, H> {
    fn from(guard: &'a SeqidGuard<H>) -> Self {
        Self::new(Order::Seqid(guard))
    }
}

/// A client that stays pinned while this lives.
pub(crate) enum ClientRef<'a, H: Host> {
    Borrowed(&'a Client<H>),
    Pinned(Pinned<H>),
}

impl<H: Host> std::ops::Deref for ClientRef<'_, H> {
    type Target = Client<H>;

    fn deref(&self) -> &Client<H> {
        match self {
            Self::Borrowed(client) => client,
            Self::Pinned(client) => client,
        }
    }
}
