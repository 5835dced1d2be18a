//! The state that a server held when it was stopped on purpose.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::stored::{decode, encode};
use super::{LockKind, Modes, Permitted, Range, Share, StoredFile};

const VERSION: u8 = 1;

/// Each client's opens, locks and delegations at a planned stop, from
/// [`StateManager::planned_stop`](crate::StateManager::planned_stop). With
/// [`early_grace`](crate::Config::early_grace), the next run holds up only what conflicts with them.
///
/// It is true only until that run grants something. So the server must **durably forget it before
/// it serves**, and must check that the bytes which it reads back are whole. Without it, the
/// [client records](crate::ClientRecord) are enough, as after a crash.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlannedStop(pub(crate) Vec<StoppedClient>);

impl PlannedStop {
    /// Whether it describes no client, and so need not be stored.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes to store: 50 to 60 for each open, lock and delegation.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(VERSION, &self.0)
    }

    /// Reads the bytes of this or an earlier version.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        decode(VERSION, bytes).map(Self)
    }
}

/// All that one client may reclaim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoppedClient {
    pub(crate) sessions: bool,
    pub(crate) name: Vec<u8>,
    pub(crate) principal: Vec<u8>,
    pub(crate) held: Vec<Held>,
}

/// One open, delegation or locked range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) file: StoredFile,
    /// The [`stable_hash`](super::stable_hash) of the owner's name, or 0 for a delegation.
    pub(crate) owner: u64,
    /// The hash of the `other` field of a 4.0 client's stateid, and otherwise 0.
    pub(crate) stateid: u64,
    state: StoredState,
    pub(crate) users: SmallVec<[Permitted; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum StoredState {
    Open { access: u8, deny: u8 },
    Lock { first: u64, last: u64, write: bool },
    Delegation { write: bool },
    StaleDelegation { write: bool },
}

/// A piece of state in some file.
#[derive(Clone, Copy)]
pub(crate) enum HeldState {
    Open(Share),
    Lock(Range, LockKind),
    Delegation(LockKind),
}

impl Held {
    pub(crate) fn new(file: StoredFile, owner: u64, state: HeldState) -> Self {
        let state = match state {
            HeldState::Open(share) => StoredState::Open {
                access: share.access.0,
                deny: share.deny.0,
            },
            HeldState::Lock(range, kind) => StoredState::Lock {
                first: range.first,
                last: range.last,
                write: kind == LockKind::Write,
            },
            HeldState::Delegation(kind) => StoredState::Delegation {
                write: kind == LockKind::Write,
            },
        };
        Self {
            file,
            owner,
            stateid: 0,
            state,
            users: SmallVec::new(),
        }
    }

    pub(crate) fn with_users(self, users: impl Iterator<Item = Permitted>) -> Self {
        let users = users.collect();
        Self { users, ..self }
    }

    /// Whether it is a delegation whose 4.0 client was back in an earlier run, and did not reclaim it.
    pub(crate) fn is_stale_delegation(&self) -> bool {
        matches!(self.state, StoredState::StaleDelegation { .. })
    }

    pub(crate) fn mark_stale_if_delegation(&mut self) {
        if let StoredState::Delegation { write } = self.state {
            self.state = StoredState::StaleDelegation { write };
        }
    }

    pub(crate) fn state(&self) -> HeldState {
        let kind = |write| match write {
            true => LockKind::Write,
            false => LockKind::Read,
        };
        match self.state {
            StoredState::Open { access, deny } => {
                HeldState::Open(Share::new(Modes(access), Modes(deny)))
            }
            StoredState::Lock { first, last, write } => {
                HeldState::Lock(Range::between(first, last), kind(write))
            }
            StoredState::Delegation { write } | StoredState::StaleDelegation { write } => {
                HeldState::Delegation(kind(write))
            }
        }
    }
}
