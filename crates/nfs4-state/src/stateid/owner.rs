//! A 4.0 open owner or lock owner, whose seqid orders its requests, and whose last reply answers a
//! retry (RFC 7530 sections 9.1.7 and 16.18.5).

use super::OpenEnd;
use crate::sync::{AsyncMutex, Mutex, Rank};
use crate::types::{ClientName, Error, Host, OwnerName, Result, Seqid, Serial, Time, next_seqid};

/// The start of a libnfs client's name.
const LIBNFS: &[u8] = b"Libnfs";

/// The two kinds have a name space each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OwnerKind {
    Open,
    Lock,
}

#[derive(derive_more::AsRef)]
pub(crate) struct Owner<H: Host> {
    pub(crate) kind: OwnerKind,
    pub(crate) name: OwnerName,
    /// Its place among the owners of its shard.
    pub(super) serial: Serial,
    /// Held for the whole of each operation that carries this owner's seqid.
    #[as_ref]
    seqid_mutex: AsyncMutex,
    state: Mutex<OwnerState<H>>,
}

#[derive_where::derive_where(Default)]
struct OwnerState<H: Host> {
    is_confirmed: bool,
    opens: usize,
    /// A lock owner's stateids.
    locks: std::collections::BTreeSet<Serial>,
    /// The one open that an unconfirmed owner can have.
    unconfirmed_open: Option<Serial>,
    /// The stateid that is kept for a retry of the last CLOSE.
    closed: Option<Serial>,
    last: Option<LastRequest<H>>,
    used: Time,
    /// The owner has left its table. A request that waited for it must look it up again.
    is_removed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct OwnerRequest {
    pub(crate) seqid: Seqid,
    /// The stateid that led to the owner; none for OPEN.
    pub(crate) stateid: Option<Serial>,
}

pub(crate) struct LastRequest<H: Host> {
    pub(crate) request: OwnerRequest,
    /// `None` if a retry runs again.
    pub(crate) reply: Option<H::Reply>,
    pub(crate) has_failed: bool,
    /// Whether the next request may have the same seqid.
    pub(crate) is_seqid_reusable: bool,
}

/// How a request stands to its owner's last request.
pub(crate) enum SeqidCheck<H: Host> {
    Next,
    /// An OPEN by an unconfirmed owner, which may have any seqid.
    Restart,
    Replay(H::Reply),
    OwnerRemoved,
}

impl<H: Host> OwnerState<H> {
    fn replay(&self, request: OwnerRequest, client: &ClientName) -> Option<H::Reply> {
        let last = self.last.as_ref()?;
        let asked = |it: OwnerRequest| (it.seqid.number, it.seqid.digest, it.stateid);
        // RFC 7530 section 9.1.7 ignores the xid, so only libnfs is judged by it.
        let is_new_attempt = last.has_failed
            && last.request.seqid.xid != request.seqid.xid
            && client.bytes.starts_with(LIBNFS);
        let is_retry = asked(last.request) == asked(request) && !is_new_attempt;
        is_retry.then(|| last.reply.clone())?
    }

    fn check_order(&self, seqid: u32) -> Result<()> {
        let Some(last) = &self.last else {
            return Ok(());
        };
        let previous = last.request.seqid.number;
        // The RFC wraps to one, and the Linux client to zero.
        let is_next = seqid == next_seqid(previous) || seqid == previous.wrapping_add(1);
        let is_in_order = is_next || (seqid == previous && last.is_seqid_reusable);
        is_in_order.then_some(()).ok_or(Error::BadSeqId)
    }

    fn is_unused(&self) -> bool {
        self.opens == 0 && self.locks.is_empty()
    }
}

impl<H: Host> Owner<H> {
    pub(super) fn new(kind: OwnerKind, name: OwnerName, serial: Serial, now: Time) -> Self {
        let state = OwnerState {
            used: now,
            ..OwnerState::default()
        };
        Self {
            kind,
            name,
            serial,
            seqid_mutex: AsyncMutex::new(),
            state: Mutex::new(Rank::Owner, state),
        }
    }

    /// The caller holds the owner's async mutex, as for the next two.
    pub(crate) fn check_seqid(
        &self,
        request: OwnerRequest,
        client: &ClientName,
        now: Time,
    ) -> Result<SeqidCheck<H>> {
        let mut state = self.state.lock();
        if state.is_removed {
            return Ok(SeqidCheck::OwnerRemoved);
        }
        state.used = now;
        let is_restart = request.stateid.is_none() && !state.is_confirmed;
        if (!is_restart || state.opens > 0)
            && let Some(reply) = state.replay(request, client)
        {
            return Ok(SeqidCheck::Replay(reply));
        }
        if is_restart {
            state.last = None;
            return Ok(SeqidCheck::Restart);
        }
        state.check_order(request.seqid.number)?;
        Ok(SeqidCheck::Next)
    }

    /// Checks the seqid of a lock owner that a LOCK introduces: one with no stateid starts with any.
    /// Gives `false` if the owner has been removed.
    pub(crate) fn check_first_lock(&self, seqid: u32, now: Time) -> Result<bool> {
        let mut state = self.state.lock();
        state.used = now;
        if !state.locks.is_empty() {
            state.check_order(seqid)?;
        }
        Ok(!state.is_removed)
    }

    /// Uses up a seqid. Gives the stateid of an earlier CLOSE, which can no longer be retried.
    pub(crate) fn set_last(&self, last: LastRequest<H>) -> Option<Serial> {
        let (mut state, stateid) = (self.state.lock(), last.request.stateid);
        let _superseded = state.last.replace(last);
        let closed = state.closed.take_if(|serial| Some(*serial) != stateid);
        drop(state);
        closed
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.state.lock().is_confirmed
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.state.lock().is_unused()
    }

    pub(super) fn last_used(&self) -> Time {
        self.state.lock().used
    }

    pub(super) fn unconfirmed_open(&self) -> Option<Serial> {
        self.state.lock().unconfirmed_open
    }

    /// Notes a granted OPEN, and says whether it needs OPEN_CONFIRM. A reclaim never does (RFC 7530
    /// section 9.1.11).
    pub(crate) fn commit_open(&self, open: Serial, is_reclaim: bool) -> bool {
        let mut state = self.state.lock();
        state.is_confirmed |= is_reclaim;
        if !state.is_confirmed {
            state.unconfirmed_open = Some(open);
        }
        !state.is_confirmed
    }

    /// Confirms the owner, and runs `confirm_open` under the same hold of its mutex.
    pub(super) fn confirm<T>(&self, confirm_open: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        (state.is_confirmed, state.unconfirmed_open) = (true, None);
        confirm_open()
    }

    pub(super) fn add_open(&self) {
        self.state.lock().opens += 1;
    }

    /// Gives the stateid of an earlier CLOSE, if this one is kept for a retry in its place.
    pub(super) fn remove_open(&self, open: Serial, end: OpenEnd) -> Option<Serial> {
        let mut state = self.state.lock();
        state.opens -= 1;
        state.unconfirmed_open.take_if(|serial| *serial == open);
        (end == OpenEnd::Close).then(|| state.closed.replace(open))?
    }

    pub(super) fn add_lock(&self, lock: Serial) {
        self.state.lock().locks.insert(lock);
    }

    pub(super) fn remove_lock(&self, lock: Serial) {
        self.state.lock().locks.remove(&lock);
    }

    /// A lock owner's stateids, unless there are more than `most`.
    pub(crate) fn locks(&self, most: usize) -> Option<Vec<Serial>> {
        let locks = &self.state.lock().locks;
        (locks.len() <= most).then(|| locks.iter().copied().collect())
    }

    /// Marks an owner that has no stateid as removed, and calls `remove` with its last CLOSE.
    pub(super) fn remove_if_unused(&self, remove: impl FnOnce(Option<Serial>)) {
        let mut state = self.state.lock();
        if state.is_unused() && !std::mem::replace(&mut state.is_removed, true) {
            remove(state.closed.take());
        }
    }
}
