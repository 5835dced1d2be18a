//! The check of the stateid in a READ, WRITE, COPY or change of size (RFC 8881 section 9.1.2).

use super::file_change::ChangeGuard;
use super::*;
use crate::file::{File, FileAccess, FileRef};
use crate::requester::ClientRef;
use crate::stateid::Open;

/// Proof that a request may read, write or change a file. Hold it until the system call has returned:
/// it keeps the stateid's client from expiring, or with no stateid the file from being delegated.
#[must_use]
pub struct IoPermit<'a, H: Host>(Permit<'a, H>);

enum Permit<'a, H: Host> {
    State(FileRef<H>, ClientRef<'a, H>, UsersOf<H>),
    Special { _guard: ChangeGuard<'a, H> },
}

/// A permit does not keep a delegation itself, whose attachment must be dropped when it ends.
enum UsersOf<H: Host> {
    Open(Arc<Open<H>>),
    Delegation(Users),
}

impl<'a, H: Host> IoPermit<'a, H> {
    pub(super) fn without_open(_guard: ChangeGuard<'a, H>) -> Self {
        Self(Permit::Special { _guard })
    }

    /// The access that `user` was [permitted](crate::Reservation::permitted_to) when it opened the
    /// file under this stateid. Like a local descriptor, that outlasts a change of the file's mode.
    pub fn access_of(&self, user: u32) -> Modes {
        match &self.0 {
            Permit::State(.., UsersOf::Open(open)) => open.with_users(|it| it.access_of(user)),
            Permit::State(.., UsersOf::Delegation(users)) => users.access_of(user),
            Permit::Special { .. } => Modes::NONE,
        }
    }

    /// The file, unless the stateid is a special one.
    pub fn file(&self) -> Option<&FileRef<H>> {
        match &self.0 {
            Permit::State(file, ..) => Some(file),
            Permit::Special { .. } => None,
        }
    }

    /// The stateid's client, unless the stateid is a special one.
    pub fn client_id(&self) -> Option<ClientId> {
        match &self.0 {
            Permit::State(_, client, _) => Some(client.id),
            Permit::Special { .. } => None,
        }
    }
}

impl<H: Host> StateManager<H> {
    /// Checks the stateid of a READ or a WRITE. A change of size is a write. It never waits.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], [`Error::DelegRevoked`], [`Error::OpenMode`]
    /// or [`Error::Locked`]; in 4.0 also [`Error::StaleStateId`] or [`Error::Expired`]. For a
    /// special stateid [`Error::Grace`], or [`Error::Delay`] while delegations are recalled.
    /// [`Error::Grace`] also for reading through an open that is only for writing.
    pub fn check_io<'a>(
        &'a self,
        requester: impl Into<Requester<'a, H>>,
        stateid: StateId,
        file: FileKey,
        io: Modes,
    ) -> Result<IoPermit<'a, H>> {
        let requester = requester.into();
        let now = requester.now();
        if stateid.is_special() {
            let client = requester.client().map(Arc::as_ref);
            return self.check_special(client, stateid, file, io, now);
        }
        let client = requester.client_or(|now| self.clients.pin_holder(stateid, now))?;
        let uses_sessions = client.uses_sessions();
        let state = client.stateids.get_in(stateid, file).inspect_err(|_| {
            if !uses_sessions && let Ok((_, serial)) = stateid.parse() {
                (client.stateids).if_admin_revoked(|all| all.report(serial, now));
            }
        })?;
        self.check_mode(state.file(), state.check(stateid, uses_sessions)?, io, now)?;
        let file = FileRef(state.file().clone());
        let users = match state {
            State::Open(open) => UsersOf::Open(open),
            State::Lock(lock) => UsersOf::Open(lock.open.clone()),
            State::Delegation(delegation) => {
                delegation.last_use.note(now);
                UsersOf::Delegation(delegation.users.clone())
            }
        };
        Ok(IoPermit(Permit::State(file, client, users)))
    }

    /// Checks a stateid again for I/O that outlasts its request, such as an asynchronous COPY. The
    /// seqid is ignored, an open must have the access, even for reading, and the lease is not
    /// renewed. For a special stateid it gives a permit, to hold during the I/O.
    ///
    /// # Errors
    /// As [`check_io`](Self::check_io), and [`Error::Expired`] once the lease has run out.
    pub fn check_background_io(
        &self,
        client: ClientId,
        mut stateid: StateId,
        file: FileKey,
        io: Modes,
        now: Time,
    ) -> Result<Option<IoPermit<'_, H>>> {
        // The client is not pinned, because that would keep a silent client's lease alive.
        let client = self.clients.get(client).filter(|it| it.lease.is_alive(now));
        let client = client.ok_or(Error::Expired)?;
        if stateid.is_special() {
            return (self.check_special(Some(&client), stateid, file, io, now)).map(Some);
        }
        stateid.seqid = 0;
        let state = client.stateids.get_in(stateid, file)?;
        let share = state.check(stateid, client.uses_sessions())?;
        let is_allowed = share.access.contains(io);
        is_allowed.then_some(None).ok_or(Error::OpenMode)
    }

    fn check_special(
        &self,
        client: Option<&Client<H>>,
        stateid: StateId,
        file: FileKey,
        io: Modes,
        now: Time,
    ) -> Result<IoPermit<'_, H>> {
        let mut share = Share::new(io, Modes::NONE);
        self.check_grace(client, file, Access::Share(share), now)?;
        if io == Modes::READ && stateid == StateId::BYPASS {
            share = Share::default();
        }
        let access = FileAccess::new(client.map(|it| it.id), share.usage(), share, now);
        self.begin_access(file, access)
    }

    fn check_mode(&self, file: &File<H>, own: Share, io: Modes, now: Time) -> Result<()> {
        if own.access.contains(io) {
            return Ok(());
        }
        if io.contains(Modes::WRITE) {
            return Err(Error::OpenMode);
        }
        // A client reads to fill the pages that it writes. That is allowed unless another open
        // denies reading (RFC 7530 section 9.1.6), or such an open may yet be reclaimed.
        self.check_grace(None, file.key, Access::READ, now)?;
        match file.share_conflict(Share::new(io, Modes::NONE), own) {
            Some(holders) if !self.expire_if_lapsed(&holders, now)? => Err(Error::Locked),
            _ => Ok(()),
        }
    }
}
