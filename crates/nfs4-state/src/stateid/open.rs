//! An open: one owner's share of one file, which an open stateid stands for.

use std::mem;

use smallvec::SmallVec;

use super::{Owner, StateidTable};
use crate::file::File;
use crate::sync::{Arc, AsyncMutex, AtomicBool, Mutex, Ordering, Rank};
use crate::types::*;

/// The key by which an OPEN finds its owner's earlier open. It is hashed before the file is locked.
#[derive(Clone, Copy)]
pub(crate) struct OpenKey<'a> {
    pub(super) owner: &'a [u8],
    pub(super) file: FileKey,
    /// Of the owner's name. Only 32 bits, since the open and its file both keep it.
    pub(super) hash: u32,
}

#[derive(derive_more::AsRef)]
pub(crate) struct Open<H: Host> {
    pub(crate) serial: Serial,
    pub(super) hash: u32,
    pub(crate) owner_name: SmallVec<[u8; 32]>,
    /// Only 4.0 keeps state for an owner.
    pub(crate) owner: Option<Arc<Owner<H>>>,
    /// The open is a user of the file until [`StateidTable::remove_open`].
    pub(crate) file: Arc<File<H>>,
    /// Orders the operations that change the open. I/O never takes it.
    #[as_ref]
    change_mutex: AsyncMutex,
    state: Mutex<OpenState>,
    users: Mutex<Users>,
    /// Whether a lock was ever asked for through the open. Set under `change_mutex`.
    has_locked: AtomicBool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct OpenState {
    pub(crate) phase: OpenPhase,
    seqid: u32,
    /// Counted in the file's shares.
    pub(crate) share: Share,
    history: ShareHistory,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum OpenPhase {
    /// Its first OPEN is in progress.
    #[default]
    Reserved,
    /// It awaits OPEN_CONFIRM.
    Unconfirmed,
    Usable,
    Closed,
}

impl OpenState {
    /// Whether the client has the stateid, and has not closed it.
    #[inline]
    pub(crate) fn is_granted(self) -> bool {
        matches!(self.phase, OpenPhase::Unconfirmed | OpenPhase::Usable)
    }

    fn advance(&mut self) -> u32 {
        self.seqid = next_seqid(self.seqid);
        self.seqid
    }
}

impl<H: Host> Open<H> {
    pub(super) fn new(
        serial: Serial,
        key: OpenKey<'_>,
        owner: Option<&Arc<Owner<H>>>,
        file: Arc<File<H>>,
    ) -> Self {
        owner.inspect(|it| it.add_open());
        Self {
            serial,
            hash: key.hash,
            owner_name: SmallVec::from_slice(key.owner),
            owner: owner.cloned(),
            file,
            change_mutex: AsyncMutex::new(),
            state: Mutex::new(Rank::Open, OpenState::default()),
            users: Mutex::new(Rank::Leaf, Users::default()),
            has_locked: AtomicBool::new(false),
        }
    }

    pub(super) fn has_key(&self, key: OpenKey<'_>) -> bool {
        self.file.key == key.file && *self.owner_name == *key.owner
    }

    pub(crate) fn state(&self) -> OpenState {
        *self.state.lock()
    }

    /// Runs `work` while the share cannot change.
    pub(crate) fn with_share<T>(&self, work: impl FnOnce(Share) -> T) -> T {
        let state = self.state.lock();
        work(state.share)
    }

    /// Checks that `stateid` is current and the open is in `phase`. Gives the share.
    pub(crate) fn check(
        &self,
        stateid: StateId,
        uses_sessions: bool,
        phase: OpenPhase,
    ) -> Result<Share> {
        let state = self.state();
        if state.is_granted() {
            stateid.check_seqid(state.seqid, uses_sessions)?;
        }
        let is_in_phase = state.phase == phase;
        is_in_phase.then_some(state.share).ok_or(Error::BadStateId)
    }

    /// Turns a reserved share into part of the open's own, and moves the open to `phase`.
    pub(crate) fn commit(
        &self,
        table: &StateidTable<H>,
        reserved: Share,
        phase: OpenPhase,
    ) -> StateId {
        let mut state = self.state.lock();
        let before = state.share;
        state.share = before | reserved;
        state.history.add(reserved);
        table.count_deny_modes(self.serial, before, state.share);
        // For a first OPEN, the file's shares are right already.
        if mem::replace(&mut state.phase, phase) != OpenPhase::Reserved {
            (self.file).replace_shares(table.client, &[before, reserved], Some(state.share));
        }
        StateId::new(table.client, self.serial, state.advance())
    }

    /// Confirms the open and its owner. Like the next two, it gives the new seqid.
    pub(crate) fn confirm(&self, owner: &Owner<H>) -> u32 {
        owner.confirm(|| {
            let mut state = self.state.lock();
            state.phase = OpenPhase::Usable;
            state.advance()
        })
    }

    pub(crate) fn downgrade(&self, table: &StateidTable<H>, share: Share) -> Result<u32> {
        let mut state = self.state.lock();
        state.history.narrow(share)?;
        self.users.lock().narrow(share.access);
        table.count_deny_modes(self.serial, state.share, share);
        let before = mem::replace(&mut state.share, share);
        (self.file).replace_shares(table.client, &[before], Some(share));
        Ok(state.advance())
    }

    pub(crate) fn advance(&self) -> u32 {
        self.state.lock().advance()
    }

    /// Gives the share, unless the open was closed already.
    pub(super) fn mark_closed(&self) -> Option<Share> {
        let mut state = self.state.lock();
        let was = mem::replace(&mut state.phase, OpenPhase::Closed);
        (was != OpenPhase::Closed).then_some(state.share)
    }

    pub(crate) fn with_users<T>(&self, work: impl FnOnce(&mut Users) -> T) -> T {
        work(&mut self.users.lock())
    }

    pub(crate) fn note_lock(&self) {
        self.has_locked.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_locked(&self) -> bool {
        self.has_locked.load(Ordering::Relaxed)
    }
}
