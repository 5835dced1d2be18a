//! Stateids that are checked without being changed: I/O, TEST_STATEID and FREE_STATEID.

use crate::client::{Client, Pinned};
use crate::open_state::Phase;
use crate::{
    Error, FileKey, FileRef, Host, Modes, Result, Share, Slot, StateId, StateManager, Time,
};

/// The kind of I/O. Setting a file's size is a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    /// Reading.
    Read,
    /// Writing.
    Write,
}

/// Leave to do I/O. While it is held, a 4.0 client does not expire; a slot does that for 4.1.
pub struct IoPermit<H: Host> {
    file: Option<FileRef<H>>,
    _client: Option<Pinned<H>>,
}

impl<H: Host> IoPermit<H> {
    /// The file's attachment, if the I/O is through an open rather than a special stateid.
    pub fn file(&self) -> Option<&FileRef<H>> {
        self.file.as_ref()
    }
}

impl<H: Host> StateManager<H> {
    /// Checks the stateid of a READ, a WRITE or a change of size, and never waits. `slot` is
    /// `None` in 4.0, where the stateid names the client and renews its lease.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], [`Error::OpenMode`] or [`Error::Locked`];
    /// in 4.0 also [`Error::StaleStateId`] or [`Error::Expired`].
    pub fn check_io(
        &self,
        slot: Option<&Slot<H>>,
        stateid: StateId,
        file: FileKey,
        io: Io,
        now: Time,
    ) -> Result<IoPermit<H>> {
        if stateid == StateId::ANONYMOUS || stateid == StateId::BYPASS {
            let bypasses = stateid == StateId::BYPASS && io == Io::Read;
            if !bypasses
                && let Some(file) = self.files.get(file)
                && file
                    .state
                    .lock()
                    .shares
                    .conflicts(io.share(), Share::default())
            {
                return Err(Error::Locked);
            }
            return Ok(IoPermit {
                file: None,
                _client: None,
            });
        }
        let (file, pinned) = match slot {
            Some(slot) => (check_open(&slot.session.client, stateid, file, io)?, None),
            None => {
                let client = self.pin_holder(stateid, now)?;
                (check_open(&client, stateid, file, io)?, Some(client))
            }
        };
        Ok(IoPermit {
            file: Some(file),
            _client: pinned,
        })
    }

    /// TEST_STATEID, for one stateid.
    ///
    /// # Errors
    /// [`Error::BadStateId`] or [`Error::OldStateId`].
    pub fn test_stateid(&self, slot: &Slot<H>, stateid: StateId) -> Result<()> {
        let open = slot.session.client.open(stateid)?;
        open.state.lock().check(stateid, true, Phase::Usable)
    }

    /// FREE_STATEID.
    ///
    /// # Errors
    /// Those of [`test_stateid`](Self::test_stateid), or [`Error::LocksHeld`] for an open, which
    /// only CLOSE ends.
    pub fn free_stateid(&self, slot: &Slot<H>, stateid: StateId) -> Result<()> {
        self.test_stateid(slot, stateid)?;
        Err(Error::LocksHeld)
    }
}

impl Io {
    fn share(self) -> Share {
        let access = match self {
            Self::Read => Modes::READ,
            Self::Write => Modes::WRITE,
        };
        Share::new(access, Modes::NONE)
    }
}

fn check_open<H: Host>(
    client: &Client<H>,
    stateid: StateId,
    file: FileKey,
    io: Io,
) -> Result<FileRef<H>> {
    let open = client.open(stateid)?;
    if open.file.key != file {
        return Err(Error::BadStateId);
    }
    let state = open.state.lock();
    state.check(stateid, client.uses_sessions(), Phase::Usable)?;
    if !state.share.access.contains(io.share().access) {
        if io == Io::Write {
            return Err(Error::OpenMode);
        }
        // A client reads to fill the pages that it writes. That is allowed unless someone else
        // denies reading (RFC 7530 section 9.1.6).
        if open
            .file
            .state
            .lock()
            .shares
            .conflicts(io.share(), state.share)
        {
            return Err(Error::Locked);
        }
    }
    Ok(FileRef(open.file.clone()))
}
