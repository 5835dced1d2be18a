//! A lock stateid: one lock owner's use of one open. The locked ranges are kept by the file.

use super::{Open, Owner};
use crate::sync::{Arc, AtomicU32, Ordering};
use crate::types::{Error, Host, LockOwner, Result, Serial, StateId, next_seqid};

/// The seqid before the first lock is granted, and after the stateid is freed.
const INVALID: u32 = 0;

pub(crate) struct LockStateid<H: Host> {
    pub(crate) serial: Serial,
    pub(crate) open: Arc<Open<H>>,
    pub(crate) owner: LockOwner,
    /// Only 4.0 keeps state for an owner.
    pub(crate) owner_state: Option<Arc<Owner<H>>>,
    /// Changed under the file's mutex.
    seqid: AtomicU32,
}

impl<H: Host> LockStateid<H> {
    pub(crate) fn new(
        serial: Serial,
        open: Arc<Open<H>>,
        owner: LockOwner,
        owner_state: Option<Arc<Owner<H>>>,
    ) -> Self {
        Self {
            serial,
            open,
            owner,
            owner_state,
            seqid: AtomicU32::new(INVALID),
        }
    }

    pub(crate) fn check(&self, stateid: StateId, uses_sessions: bool) -> Result<()> {
        match self.seqid.load(Ordering::Acquire) {
            INVALID => Err(Error::BadStateId),
            current => stateid.check_seqid(current, uses_sessions),
        }
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.seqid.load(Ordering::Acquire) != INVALID
    }

    /// Counts a change, and gives the new stateid.
    pub(crate) fn advance(&self) -> StateId {
        let seqid = next_seqid(self.seqid.load(Ordering::Acquire));
        self.seqid.store(seqid, Ordering::Release);
        StateId::new(self.owner.client, self.serial, seqid)
    }

    /// Says whether the stateid was still valid.
    pub(super) fn invalidate(&self) -> bool {
        self.seqid.swap(INVALID, Ordering::AcqRel) != INVALID
    }

    pub(crate) fn holds_ranges(&self) -> bool {
        let file = &self.open.file;
        file.read_locks(|it| it.held().count_of(&self.owner)) > Some(0)
    }

    pub(crate) fn holds_write_lock(&self) -> bool {
        let file = &self.open.file;
        file.read_locks(|it| it.held().is_writing(&self.owner)) == Some(true)
    }
}
