//! What a lock stateid stands for: one lock owner's use of one open.

use super::LockOwner;
use crate::client::Client;
use crate::open_state::Open;
use crate::owner::Owner;
use crate::stateid::{Serial, next_seqid};
use crate::sync::{Arc, AtomicU32, Ordering};
use crate::tables::State;
use crate::{Caller, Error, FileKey, Host, Result, StateId};

/// The seqid before the first lock is granted, and after the stateid is freed.
const INVALID: u32 = 0;

pub(crate) struct Lock<H: Host> {
    pub(crate) serial: Serial,
    pub(crate) open: Arc<Open<H>>,
    pub(crate) owner: LockOwner,
    /// Only 4.0 keeps a record of the owner.
    pub(crate) record: Option<Arc<Owner<H>>>,
    /// Changed under the file's mutex.
    seqid: AtomicU32,
}

impl<H: Host> Lock<H> {
    pub(super) fn new(
        serial: Serial,
        open: Arc<Open<H>>,
        owner: LockOwner,
        record: Option<Arc<Owner<H>>>,
    ) -> Self {
        Self {
            serial,
            open,
            owner,
            record,
            seqid: AtomicU32::new(INVALID),
        }
    }

    pub(crate) fn check(&self, stateid: StateId, sessions: bool) -> Result<()> {
        match self.seqid.load(Ordering::Acquire) {
            INVALID => Err(Error::BadStateId),
            current => stateid.check_seqid(current, sessions),
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        self.seqid.load(Ordering::Acquire) != INVALID
    }

    /// Counts a change, and gives the new stateid.
    pub(super) fn advance(&self) -> StateId {
        let seqid = next_seqid(self.seqid.load(Ordering::Acquire));
        self.seqid.store(seqid, Ordering::Release);
        StateId::new(self.owner.client, self.serial, seqid)
    }

    /// Says whether it was still valid.
    pub(super) fn invalidate(&self) -> bool {
        self.seqid.swap(INVALID, Ordering::AcqRel) != INVALID
    }

    pub(crate) fn range_count(&self) -> usize {
        let file = self.open.file.state.lock();
        file.locks
            .as_ref()
            .map_or(0, |locks| locks.count_of(&self.owner))
    }

    pub(crate) fn is_writing(&self) -> bool {
        let file = self.open.file.state.lock();
        (file.locks.as_ref()).is_some_and(|locks| locks.held.is_writing(&self.owner))
    }

    /// The caller's lock stateid for `file`, whatever its seqid.
    pub(super) fn of(caller: Caller<'_, H>, stateid: StateId, file: FileKey) -> Result<Arc<Self>> {
        match Client::state(caller.client(), stateid)? {
            State::Lock(lock)
                if lock.open.file.key == file && caller.is_owner(lock.record.as_ref()) =>
            {
                Ok(lock)
            }
            _ => Err(Error::BadStateId),
        }
    }
}
