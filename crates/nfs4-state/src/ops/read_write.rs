//! Stateids that are checked without being changed: I/O, TEST_STATEID and FREE_STATEID.

use crate::client::Client;
use crate::manager::Requester;
use crate::open_state::{Open, Phase};
use crate::opened_by::Users;
use crate::recovery::Access;
use crate::sync::Arc;
use crate::tables::State;
use crate::{
    Changing, ClientId, Error, FileKey, FileRef, Host, LockKind, Modes, Result, Share, Slot,
    StateId, StateManager, Time,
};

/// The kind of I/O. Setting a file's size is a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    /// Reading.
    Read,
    /// Writing.
    Write,
}

/// Leave to do I/O. While it is held, its client does not expire.
pub struct IoPermit<'a, H: Host>(Grounds<'a, H>);

enum Grounds<'a, H: Host> {
    State(FileRef<H>, Requester<'a, H>, UsersOf<H>),
    Special { _in_use: Changing<'a, H> },
}

/// A permit does not keep a delegation itself, whose attachment must go when it ends.
enum UsersOf<H: Host> {
    Open(Arc<Open<H>>),
    Delegation(Users),
}

impl<H: Host> IoPermit<'_, H> {
    /// What `user` was [permitted](crate::Reservation::permitted_to) when it opened the file under
    /// this stateid. Like a local descriptor, that outlasts a change of the file's mode.
    pub fn access_of(&self, user: u32) -> Modes {
        match &self.0 {
            Grounds::State(.., UsersOf::Open(open)) => open.users.lock().access_of(user),
            Grounds::State(.., UsersOf::Delegation(users)) => users.access_of(user),
            Grounds::Special { .. } => Modes::NONE,
        }
    }

    /// The file's attachment, unless the stateid is a special one.
    pub fn file(&self) -> Option<&FileRef<H>> {
        match &self.0 {
            Grounds::State(file, ..) => Some(file),
            Grounds::Special { .. } => None,
        }
    }

    /// The stateid's client, unless the stateid is a special one.
    pub fn client_id(&self) -> Option<ClientId> {
        match &self.0 {
            Grounds::State(_, client, _) => Some(client.id),
            Grounds::Special { .. } => None,
        }
    }
}

impl<H: Host> StateManager<H> {
    /// Checks the stateid of a READ, a WRITE or a change of size, and never waits. `slot` is
    /// `None` in 4.0, where the stateid names the client and renews its lease.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], [`Error::DelegRevoked`], [`Error::OpenMode`]
    /// or [`Error::Locked`]; in 4.0 also [`Error::StaleStateId`] or [`Error::Expired`]. For a
    /// special stateid [`Error::Grace`], or [`Error::Delay`] while delegations are recalled.
    /// [`Error::Grace`] also for reading through an open that is only for writing.
    pub fn check_io<'a>(
        &'a self,
        slot: Option<&'a Slot<H>>,
        stateid: StateId,
        file: FileKey,
        io: Io,
        now: Time,
    ) -> Result<IoPermit<'a, H>> {
        if stateid == StateId::ANONYMOUS || stateid == StateId::BYPASS {
            let client = slot.map(|slot| &*slot.session.client);
            return self.check_special(client, stateid, file, io, now);
        }
        let client = self.requester(slot, stateid, now)?;
        let state = client.state(stateid).inspect_err(|_| {
            if let (None, Ok((_, serial))) = (slot, stateid.parse()) {
                client.review_admin_revoked(|all| all.tell(serial, now));
            }
        })?;
        if state.file().key != file {
            return Err(Error::BadStateId);
        }
        let sessions = client.uses_sessions();
        match &state {
            State::Open(open) => {
                let current = *open.state.lock();
                current.check(stateid, sessions, Phase::Usable)?;
                self.check_mode(open, current.share, io, now)?;
            }
            State::Lock(lock) => {
                lock.check(stateid, sessions)?;
                let own = lock.open.state.lock().share;
                self.check_mode(&lock.open, own, io, now)?;
            }
            State::Delegation(delegation) => {
                delegation.check(stateid, sessions)?;
                if delegation.kind == LockKind::Read && io == Io::Write {
                    return Err(Error::OpenMode);
                }
            }
        }
        let file = FileRef(state.file().clone());
        let users = match state {
            State::Open(open) => UsersOf::Open(open),
            State::Lock(lock) => UsersOf::Open(lock.open.clone()),
            State::Delegation(delegation) => UsersOf::Delegation(delegation.users.clone()),
        };
        Ok(IoPermit(Grounds::State(file, client, users)))
    }

    /// Checks a stateid again for I/O that outlasts its request, such as an asynchronous COPY. The
    /// seqid is ignored, an open must have the very access, and the lease is not renewed. For a
    /// special stateid it gives a permit, to hold during the I/O.
    ///
    /// # Errors
    /// As [`check_io`](Self::check_io), and [`Error::Expired`] once the lease has run out.
    pub fn check_background_io(
        &self,
        client: ClientId,
        stateid: StateId,
        file: FileKey,
        io: Io,
        now: Time,
    ) -> Result<Option<IoPermit<'_, H>>> {
        // It is not pinned, because that would keep a silent client's lease alive.
        let client = self.clients.get(&client);
        let client = client.filter(|it| it.is_alive(self.config.lease, now));
        let client = client.ok_or(Error::Expired)?;
        if stateid == StateId::ANONYMOUS || stateid == StateId::BYPASS {
            return self
                .check_special(Some(&client), stateid, file, io, now)
                .map(Some);
        }
        let stateid = StateId {
            seqid: 0,
            ..stateid
        };
        let state = client.state(stateid)?;
        if state.file().key != file {
            return Err(Error::BadStateId);
        }
        check_current(&client, &state, stateid)?;
        let allows = |open: &Open<H>| open.state.lock().share.access.contains(io.share().access);
        let is_allowed = match &state {
            State::Open(open) => allows(open),
            State::Lock(lock) => allows(&lock.open),
            State::Delegation(delegation) => delegation.kind == LockKind::Write || io == Io::Read,
        };
        is_allowed.then_some(None).ok_or(Error::OpenMode)
    }

    fn check_special(
        &self,
        client: Option<&Client<H>>,
        stateid: StateId,
        file: FileKey,
        io: Io,
        now: Time,
    ) -> Result<IoPermit<'_, H>> {
        self.check_grace(client, file, Access::from(io.share()), now)?;
        let (usage, share) = match io {
            Io::Read if stateid == StateId::BYPASS => (LockKind::Read, Share::default()),
            Io::Read => (LockKind::Read, io.share()),
            Io::Write => (LockKind::Write, io.share()),
        };
        let _in_use = self.begin_use(client.map(|it| it.id), file, usage, share, now)?;
        Ok(IoPermit(Grounds::Special { _in_use }))
    }

    fn check_mode(&self, open: &Open<H>, own: Share, io: Io, now: Time) -> Result<()> {
        if own.access.contains(io.share().access) {
            return Ok(());
        }
        if io == Io::Write {
            return Err(Error::OpenMode);
        }
        // A client reads to fill the pages that it writes. That is allowed unless someone else
        // denies reading (RFC 7530 section 9.1.6), or may yet reclaim an open that does.
        self.check_grace(None, open.file.key, Access::Read, now)?;
        let file = open.file.state.lock();
        if !file.shares.conflicts(io.share(), own) {
            return Ok(());
        }
        let conflicting_clients = file.shares.conflicting_clients(io.share());
        drop(file);
        self.displace(&conflicting_clients, now)?
            .then_some(())
            .ok_or(Error::Locked)
    }

    /// The 4.0 client that holds `stateid` for `file`, if one does. This is how a SETATTR that
    /// sets no size can tell who sent it.
    pub fn holder_of(&self, stateid: StateId, file: FileKey, now: Time) -> Option<ClientId> {
        let client = self.pin_holder(stateid, now).ok()?;
        (client.state(stateid).ok()?.file().key == file).then_some(client.id)
    }

    /// TEST_STATEID, for one stateid.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`] or [`Error::DelegRevoked`].
    pub fn test_stateid(&self, slot: &Slot<H>, stateid: StateId) -> Result<()> {
        let client = &slot.session.client;
        check_current(client, &client.state(stateid)?, stateid)
    }

    /// FREE_STATEID, which ends a revoked stateid, or a lock stateid that holds no locks.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], or [`Error::LocksHeld`] for any other.
    pub fn free_stateid(&self, slot: &Slot<H>, stateid: StateId) -> Result<()> {
        let client = &slot.session.client;
        let state = match client.state(stateid) {
            Err(Error::DelegRevoked) => return client.acknowledge_revocation(stateid),
            Err(Error::AdminRevoked) => {
                let (_, serial) = stateid.parse()?;
                client.review_admin_revoked(|all| all.forget(serial));
                self.return_to_record(client);
                return Ok(());
            }
            found => found?,
        };
        check_current(client, &state, stateid)?;
        match state {
            State::Lock(lock) => self.free_lock(client, &lock),
            State::Open(_) | State::Delegation(_) => Err(Error::LocksHeld),
        }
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

fn check_current<H: Host>(client: &Client<H>, state: &State<H>, stateid: StateId) -> Result<()> {
    let sessions = client.uses_sessions();
    match state {
        State::Open(open) => open.state.lock().check(stateid, sessions, Phase::Usable),
        State::Lock(lock) => lock.check(stateid, sessions),
        State::Delegation(delegation) => delegation.check(stateid, sessions),
    }
}
