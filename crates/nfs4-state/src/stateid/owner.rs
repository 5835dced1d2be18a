//! 4.0 owners, whose seqids order their requests (RFC 7530 sections 9.1.7 and 16.18.5).

use std::collections::BTreeSet;
use std::time::Duration;

use crate::client::{Client, Pinned};
use crate::open_state::Open;
use crate::stateid::{Serial, next_seqid};
use crate::sync::{Arc, AsyncGuard, AsyncMutex, HasAsyncMutex, Mutex, Rank};
use crate::{ClientId, Error, Host, LockOwner, Result, StateId, StateManager, Time};

/// Whether a 4.0 request that ends with this `nfsstat4` uses up its owner's seqid.
pub fn advances_seqid(status: u32) -> bool {
    const MOVED: u32 = 10019;
    const NOFILEHANDLE: u32 = 10020;
    const BADXDR: u32 = 10036;
    const KEEP: [u32; 8] = [
        Error::StaleClientId.code(),
        Error::StaleStateId.code(),
        Error::BadStateId.code(),
        Error::BadSeqId.code(),
        BADXDR,
        Error::Resource.code(),
        NOFILEHANDLE,
        MOVED,
    ];
    !KEEP.contains(&status)
}

/// How libnfs begins its client's name.
const LIBNFS: &[u8] = b"Libnfs";

/// A 4.0 request's place in its owner's order. A bare `u32` converts into one with no digest or xid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seqid {
    /// The seqid on the wire.
    pub number: u32,
    /// A hash of all that the request asks. Only a request with the same digest is a retry.
    pub digest: u64,
    /// The RPC xid. It alone tells libnfs's retry of a request that failed from its caller's next try.
    pub xid: u32,
}

impl From<u32> for Seqid {
    fn from(number: u32) -> Self {
        Self {
            number,
            digest: 0,
            xid: 0,
        }
    }
}

/// The two kinds have a name space each.
#[derive(Clone, Copy)]
pub(crate) enum OwnerKind {
    Open,
    Lock,
}

pub(crate) struct Owner<H: Host> {
    pub(crate) kind: OwnerKind,
    pub(crate) name: Arc<[u8]>,
    /// Its place among the client's owners.
    pub(crate) serial: Serial,
    gate: AsyncMutex,
    pub(crate) state: Mutex<OwnerState<H>>,
}

pub(crate) struct OwnerState<H: Host> {
    pub(crate) confirmed: bool,
    pub(crate) opens: usize,
    /// A lock owner's stateids.
    pub(crate) locks: BTreeSet<Serial>,
    /// The one open that an unconfirmed owner can have.
    pub(crate) unconfirmed_open: Option<Serial>,
    /// The stateid that is kept for a retry of the last CLOSE.
    pub(crate) closed: Option<Serial>,
    last: Option<Answered<H>>,
    used: Time,
    reaped: bool,
}

#[derive(Clone, Copy)]
struct Request {
    seqid: Seqid,
    /// The stateid that led to the owner; none for OPEN.
    stateid: Option<Serial>,
}

/// An owner's last request.
struct Answered<H: Host> {
    request: Request,
    /// `None` if a retry runs again.
    reply: Option<H::Reply>,
    has_failed: bool,
    /// Whether the next request may have the same seqid.
    is_seqid_reusable: bool,
}

impl<H: Host> OwnerState<H> {
    fn replay(&self, client: &Client<H>, request: Request) -> Option<H::Reply> {
        let last = self.last.as_ref()?;
        let asked = |it: Request| (it.seqid.number, it.seqid.digest, it.stateid);
        // RFC 7530 section 9.1.7 does not look at the xid, so no other client is held to it.
        let is_next_try = last.has_failed
            && last.request.seqid.xid != request.seqid.xid
            && client.name.bytes.starts_with(LIBNFS);
        let is_retry = asked(last.request) == asked(request) && !is_next_try;
        is_retry.then(|| last.reply.clone())?
    }

    fn check_order(&self, seqid: u32) -> Result<()> {
        let Some(last) = &self.last else {
            return Ok(());
        };
        let previous = last.request.seqid.number;
        // The RFC wraps to one, and the Linux client to zero.
        let is_next = seqid == next_seqid(previous) || seqid == previous.wrapping_add(1);
        (is_next || (seqid == previous && last.is_seqid_reusable))
            .then_some(())
            .ok_or(Error::BadSeqId)
    }
}

impl<H: Host> Owner<H> {
    pub(crate) fn new(kind: OwnerKind, name: Arc<[u8]>, serial: Serial, now: Time) -> Self {
        let state = OwnerState {
            confirmed: false,
            opens: 0,
            locks: BTreeSet::new(),
            unconfirmed_open: None,
            closed: None,
            last: None,
            used: now,
            reaped: false,
        };
        Self {
            kind,
            name,
            serial,
            gate: AsyncMutex::new(),
            state: Mutex::new(Rank::Owner, state),
        }
    }

    fn unconfirmed_open(&self, client: &Client<H>) -> Option<Arc<Open<H>>> {
        let serial = self.state.lock().unconfirmed_open?;
        client.tables.lock().open(serial).ok()
    }

    /// Forgets an owner that has had no confirmed open and no request for a lease.
    pub(crate) fn reap_if_idle(self: Arc<Self>, client: &Client<H>, lease: Duration, now: Time) {
        let Some(owner) = AsyncGuard::try_acquire(self) else {
            return;
        };
        if now <= owner.state.lock().used + lease {
            return;
        }
        if let Some(open) = owner
            .unconfirmed_open(client)
            .and_then(AsyncGuard::try_acquire)
        {
            open.destroy(client, false);
        }
        owner.forget_if_unused(client);
    }

    /// The caller has the owner's turn.
    pub(crate) fn forget_if_unused(&self, client: &Client<H>) {
        let mut tables = client.tables.lock();
        let mut state = self.state.lock();
        if state.opens == 0 && state.locks.is_empty() && !state.reaped {
            state.reaped = true;
            tables.remove_owner(self);
            if let Some(serial) = state.closed.take() {
                tables.forget_closed(serial);
            }
        }
    }
}

impl<H: Host> HasAsyncMutex for Owner<H> {
    fn gate(&self) -> &AsyncMutex {
        &self.gate
    }
}

/// What to do with a 4.0 request whose seqid is in order.
#[must_use]
pub enum Begun<H: Host> {
    /// A new request: run it.
    Turn(Turn<H>),
    /// A retry: send this reply again.
    Replay(H::Reply),
}

/// A 4.0 owner's turn: its other requests wait until this is finished or dropped.
///
/// Dropping it without [`finish`](Self::finish) leaves the seqid unused.
#[must_use]
pub struct Turn<H: Host> {
    pub(crate) owner: AsyncGuard<Owner<H>>,
    request: Request,
    /// Whether it is for an OPEN by an owner that was not confirmed.
    is_unconfirmed_open: bool,
    /// The lock owner that a LOCK introduces, and its seqid.
    pub(crate) lock_owner: Option<(AsyncGuard<Owner<H>>, u32)>,
    pub(crate) now: Time,
    pub(crate) client: Pinned<H>,
}

/// An owner whose first request is refused is not kept, since it would count against the limit.
impl<H: Host> Drop for Turn<H> {
    fn drop(&mut self) {
        let lock_owner = self.lock_owner.as_ref().map(|(owner, _)| owner);
        let open_owner = self.is_unconfirmed_open.then_some(&self.owner);
        for owner in open_owner.into_iter().chain(lock_owner) {
            let state = owner.state.lock();
            let is_unused = state.opens == 0 && state.locks.is_empty();
            drop(state);
            if is_unused {
                owner.forget_if_unused(&self.client);
            }
        }
    }
}

impl<H: Host> Turn<H> {
    /// The owner's client.
    pub fn client_id(&self) -> ClientId {
        self.client.id
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.owner.state.lock().confirmed
    }

    /// Ends the operation with the `nfsstat4` that it answers. If that status
    /// [advances the seqid](advances_seqid), `reply` is kept for a retry.
    ///
    /// libnfs counts neither a failure nor the LOCK that introduces a lock owner. After those,
    /// another request may have the same seqid.
    pub fn finish(self, status: u32, reply: H::Reply) {
        if advances_seqid(status) {
            self.record(status != 0, Some(reply));
        }
    }

    /// Ends an operation whose status tells the client to try again, such as `NFS4ERR_DELAY`. Linux
    /// does that with the next seqid and macOS with the same one, and either runs.
    pub fn finish_without_reply(self) {
        self.record(true, None);
    }

    fn record(self, has_failed: bool, reply: Option<H::Reply>) {
        if let Some((owner, seqid)) = &self.lock_owner {
            // A retry of this LOCK is answered by the open owner.
            let answered = Answered {
                request: Request {
                    seqid: Seqid::from(*seqid),
                    stateid: None,
                },
                reply: None,
                has_failed,
                is_seqid_reusable: has_failed,
            };
            let _superseded = owner.state.lock().last.replace(answered);
        }
        let mut state = self.owner.state.lock();
        let _superseded = state.last.replace(Answered {
            request: self.request,
            reply,
            has_failed,
            is_seqid_reusable: has_failed || self.lock_owner.is_some(),
        });
        let forgotten = state
            .closed
            .take_if(|serial| Some(*serial) != self.request.stateid);
        drop(state);
        if let Some(serial) = forgotten {
            self.client.tables.lock().forget_closed(serial);
        }
    }
}

impl<H: Host> StateManager<H> {
    /// Waits for the turn of the owner that a 4.0 OPEN names, and renews the lease.
    ///
    /// An owner that is not confirmed starts afresh with any seqid, and loses its open, unless
    /// this retries the OPEN that made it.
    ///
    /// # Errors
    /// [`Error::StaleClientId`], [`Error::Expired`], [`Error::BadSeqId`] or [`Error::Resource`].
    pub async fn begin_open(
        &self,
        client: ClientId,
        owner: &[u8],
        seqid: impl Into<Seqid>,
        now: Time,
    ) -> Result<Begun<H>> {
        let seqid = seqid.into();
        let client = self.pin_client(client, now)?;
        let request = Request {
            seqid,
            stateid: None,
        };
        let (owner, confirmed) = loop {
            let room = |owners| self.check_limit(owners, self.config.limits.owners);
            let found = client
                .tables
                .lock()
                .owner(OwnerKind::Open, owner, now, room)?;
            let owner = AsyncGuard::acquire(found).await;
            let mut state = owner.state.lock();
            if state.reaped {
                continue;
            }
            state.used = now;
            let confirmed = state.confirmed;
            if (confirmed || state.opens > 0)
                && let Some(reply) = state.replay(&client, request)
            {
                return Ok(Begun::Replay(reply));
            }
            if confirmed {
                state.check_order(seqid.number)?;
            } else {
                state.last = None;
            }
            drop(state);
            break (owner, confirmed);
        };
        if !confirmed && let Some(open) = owner.unconfirmed_open(&client) {
            AsyncGuard::acquire(open).await.destroy(&client, false);
        }
        Ok(Begun::Turn(Turn {
            owner,
            request,
            is_unconfirmed_open: !confirmed,
            lock_owner: None,
            now,
            client,
        }))
    }

    /// For a 4.0 LOCK with a new lock owner: adds that owner's turn to the open owner's. An owner
    /// with no stateid starts with any seqid.
    ///
    /// # Errors
    /// [`Error::BadSeqId`], [`Error::BadStateId`], [`Error::StaleClientId`] or [`Error::Resource`].
    pub async fn join_lock_owner(
        &self,
        turn: &mut Turn<H>,
        owner: &LockOwner,
        seqid: u32,
    ) -> Result<()> {
        if owner.client != turn.client.id {
            self.client(owner.client, false)?;
            return Err(Error::BadStateId);
        }
        // Waiting for a second lock owner could deadlock.
        if matches!(turn.owner.kind, OwnerKind::Lock) || turn.lock_owner.is_some() {
            return Err(Error::BadStateId);
        }
        loop {
            let room = |owners| self.check_limit(owners, self.config.limits.owners);
            let found =
                turn.client
                    .tables
                    .lock()
                    .owner(OwnerKind::Lock, &owner.name, turn.now, room)?;
            let record = AsyncGuard::acquire(found).await;
            let mut state = record.state.lock();
            if state.reaped {
                continue;
            }
            state.used = turn.now;
            if !state.locks.is_empty() {
                state.check_order(seqid)?;
            }
            drop(state);
            turn.lock_owner = Some((record, seqid));
            return Ok(());
        }
    }

    /// Waits for the turn of the owner of `stateid`, for a 4.0 OPEN_CONFIRM, OPEN_DOWNGRADE,
    /// CLOSE, LOCK or LOCKU, and renews the lease. The operation checks the rest of the stateid.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::StaleStateId`], [`Error::Expired`] or [`Error::BadSeqId`].
    pub async fn begin_stateid(
        &self,
        stateid: StateId,
        seqid: impl Into<Seqid>,
        now: Time,
    ) -> Result<Begun<H>> {
        let seqid = seqid.into();
        let client = self.pin_holder(stateid, now)?;
        let (_, serial) = stateid.parse()?;
        let request = Request {
            seqid,
            stateid: Some(serial),
        };
        let found = client.tables.lock().owner_of(serial);
        let Some(found) = found else {
            // Not ADMIN_REVOKED, which would use up a seqid of an owner that is no longer known.
            client.review_admin_revoked(|all| all.tell(serial, now));
            return Err(Error::BadStateId);
        };
        let owner = AsyncGuard::acquire(found).await;
        let mut state = owner.state.lock();
        if state.reaped {
            return Err(Error::BadStateId);
        }
        state.used = now;
        if let Some(reply) = state.replay(&client, request) {
            return Ok(Begun::Replay(reply));
        }
        state.check_order(seqid.number)?;
        drop(state);
        Ok(Begun::Turn(Turn {
            owner,
            request,
            is_unconfirmed_open: false,
            lock_owner: None,
            now,
            client,
        }))
    }
}
