//! What an open stateid stands for: one owner's share of one file.

use smallvec::SmallVec;

use crate::client::Client;
use crate::file::File;
use crate::open_key::{OpenHash, OpenKey};
use crate::opened_by::Users;
use crate::owner::Owner;
use crate::share::ShareHistory;
use crate::stateid::{Serial, next_seqid};
use crate::sync::{Arc, AsyncMutex, AtomicBool, HasAsyncMutex, Mutex, Rank};
use crate::{Error, Host, Result, Share, StateId};

pub(crate) struct Open<H: Host> {
    pub(crate) serial: Serial,
    pub(crate) hash: OpenHash,
    pub(crate) owner_name: SmallVec<[u8; 32]>,
    /// Only 4.0 keeps a record of the owner.
    pub(crate) owner: Option<Arc<Owner<H>>>,
    /// The open is one of its users until [`Open::destroy`].
    pub(crate) file: Arc<File<H>>,
    /// Orders the operations that change the open. I/O never takes it.
    gate: AsyncMutex,
    pub(crate) state: Mutex<OpenState>,
    pub(crate) users: Mutex<Users>,
    /// Whether a lock was ever asked for through it. Set under the gate.
    pub(crate) has_locked: AtomicBool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct OpenState {
    pub(crate) phase: Phase,
    seqid: u32,
    /// Counted in the file's shares.
    pub(crate) share: Share,
    pub(crate) history: ShareHistory,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Its first OPEN is under way.
    #[default]
    Reserved,
    /// It awaits OPEN_CONFIRM.
    Unconfirmed,
    Usable,
    Closed,
}

impl OpenState {
    /// Checks that `stateid` is current, and that the open is in the `expected` phase.
    pub(crate) fn check(&self, stateid: StateId, sessions: bool, expected: Phase) -> Result<()> {
        if matches!(self.phase, Phase::Reserved | Phase::Closed) {
            return Err(Error::BadStateId);
        }
        stateid.check_seqid(self.seqid, sessions)?;
        if self.phase == expected {
            Ok(())
        } else {
            Err(Error::BadStateId)
        }
    }

    /// Counts a change, and gives the new seqid.
    pub(crate) fn advance(&mut self) -> u32 {
        self.seqid = next_seqid(self.seqid);
        self.seqid
    }
}

impl<H: Host> Open<H> {
    pub(crate) fn new(
        serial: Serial,
        key: OpenKey<'_>,
        owner: Option<&Arc<Owner<H>>>,
        file: Arc<File<H>>,
    ) -> Self {
        if let Some(owner) = owner {
            owner.state.lock().opens += 1;
        }
        Self {
            serial,
            hash: key.hash,
            owner_name: SmallVec::from_slice(key.owner),
            owner: owner.cloned(),
            file,
            gate: AsyncMutex::new(),
            state: Mutex::new(Rank::Open, OpenState::default()),
            users: Mutex::new(Rank::Leaf, Users::default()),
            has_locked: AtomicBool::new(false),
        }
    }

    pub(crate) fn has_key(&self, key: OpenKey<'_>) -> bool {
        self.file.key == key.file && *self.owner_name == *key.owner
    }

    /// Takes the open out of its client, its owner and its file. A second call does nothing.
    pub(crate) fn destroy(self: &Arc<Self>, client: &Client<H>, keep_for_replay: bool) {
        let mut tables = client.tables.lock();
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.phase, Phase::Closed) == Phase::Closed {
            return;
        }
        let share = state.share;
        drop(state);
        client.count_deny_modes(share, Share::default());
        tables.remove_open(self, keep_for_replay);
        if let Some(owner) = &self.owner {
            let mut owner = owner.state.lock();
            owner.opens -= 1;
            owner
                .unconfirmed_open
                .take_if(|serial| *serial == self.serial);
            if keep_for_replay && let Some(earlier) = owner.closed.replace(self.serial) {
                tables.forget_closed(earlier);
            }
        }
        drop(tables);
        client
            .files
            .leave(&self.file, |file| file.shares.remove(client.id, share));
    }
}

impl<H: Host> HasAsyncMutex for Open<H> {
    fn gate(&self) -> &AsyncMutex {
        &self.gate
    }
}

impl<H: Host> Client<H> {
    /// The open of this client that `stateid` names, whatever its seqid.
    pub(crate) fn open(&self, stateid: StateId) -> Result<Arc<Open<H>>> {
        match stateid.parse()? {
            (client, serial) if client == self.id => self.tables.lock().open(serial),
            _ => Err(Error::BadStateId),
        }
    }
}
