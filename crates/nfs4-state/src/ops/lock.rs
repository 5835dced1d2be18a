//! LOCK (RFC 8881 section 18.10).

use super::*;
use crate::lock::{BlockingLock, LockEditor, LockSpec};
use crate::stateid::LockStateid;

/// `locker4`, less the seqids.
#[derive(Clone, Copy, Debug)]
pub enum Locker<'a> {
    /// An owner's first lock through an open. In 4.0 the guard is the open owner's, and
    /// [`StateManager::join_lock_owner`] comes first.
    New {
        /// The open's stateid.
        open: StateId,
        /// The lock owner's name.
        owner: &'a [u8],
    },
    /// A further lock, by its lock stateid.
    Existing(StateId),
}

/// The other arguments of LOCK.
pub struct LockRequest<'a, H: Host> {
    /// The current file.
    pub file: FileKey,
    /// The bytes to lock.
    pub range: Range,
    /// How to lock them.
    pub kind: LockKind,
    /// Whether the lock was held before the server restarted.
    pub reclaim: bool,
    /// The file's handle, if the client will wait for the lock.
    pub blocking: Option<&'a H::Handle>,
}

/// The outcome of LOCK.
#[must_use]
pub enum Locked {
    /// The lock is held, and this is its stateid.
    Granted(StateId),
    /// Answer [`Error::Denied`].
    Denied(Conflict),
}

impl<H: Host> StateManager<H> {
    /// LOCK. An owner's own locks are split, merged, upgraded and downgraded as in POSIX.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], [`Error::OpenMode`], [`Error::Delay`],
    /// [`Error::WouldBlock`], [`Error::ReclaimConflict`], [`Error::Resource`], or those of
    /// [`admit_open`](Self::admit_open).
    pub async fn lock<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        locker: Locker<'_>,
        request: &LockRequest<'_, H>,
    ) -> Result<Locked> {
        let requester = requester.into();
        let client = requester.sequenced_client()?;
        let op = LockOp {
            state: self,
            requester,
            client,
            request,
        };
        match locker {
            Locker::Existing(stateid) => {
                let lock = requester.lock_stateid(stateid, request.file)?;
                op.admit(&lock.owner.name).await?;
                let check = || lock.check(stateid, client.uses_sessions());
                op.acquire(&lock, &check).await
            }
            Locker::New { open, owner } => {
                client.stateids.open(open)?;
                op.admit(owner).await?;
                op.lock_through_open(open, owner).await
            }
        }
    }

    fn check_lock_limit(&self, held: usize) -> Result<()> {
        self.pressure.check_limit(held, self.config.limits.locks)
    }

    pub(super) fn check_range_limit(&self, client: &Client<H>) -> Result<()> {
        (client.stateids).check_ranges(|held| self.check_lock_limit(held))
    }
}

/// The answer of [`Host::mirror_lock`].
type Mirrored = Result<(), Option<(Range, LockKind)>>;

/// Checks the lock stateid. It runs under the file's mutex, where the stateid cannot change.
type StateidCheck<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// How far a LOCK has come with the mirror.
#[derive(Clone, Copy)]
enum Mirroring {
    /// The mirror is called under the file's mutex, if that is quick.
    Inline,
    /// The request has the mirror's guard, and finds out whether to call the mirror.
    Guarded,
    Done(Mirrored),
}

/// One LOCK in progress.
struct LockOp<'a, H: Host> {
    state: &'a StateManager<H>,
    requester: Requester<'a, H>,
    client: &'a Client<H>,
    request: &'a LockRequest<'a, H>,
}

impl<H: Host> LockOp<'_, H> {
    async fn admit(&self, owner: &[u8]) -> Result<()> {
        let Self { state, client, .. } = *self;
        let LockRequest {
            file, range, kind, ..
        } = *self.request;
        let now = self.requester.now();
        if self.request.reclaim {
            state.admit(client, Claim::Reclaim, now).await?;
            self.check_reclaim()?;
            client.start_recording_kind(Holdings::LOCKS, Scope::Only(file), now);
            return Ok(());
        }
        state.admit(client, Claim::New, now).await?;
        state.check_grace(Some(client), file, Access::Lock(range, kind, owner), now)?;
        (client.record_kind(Holdings::LOCKS, Scope::From(file), now)).await
    }

    fn held(&self) -> HeldState {
        HeldState::Lock(self.request.range, self.request.kind)
    }

    fn check_reclaim(&self) -> Result<()> {
        let (status, file) = (&self.client.reclaim, self.request.file);
        self.state.recovery.check_reclaim(status, file, self.held())
    }

    /// Finds or makes the stateid of the owner called `name`, and locks with that.
    async fn lock_through_open(&self, open: StateId, name: &[u8]) -> Result<Locked> {
        let (stateids, file) = (&self.client.stateids, self.request.file);
        let owner_state = match self.requester.seqid_guard().map(|it| &it.lock_owner) {
            None => None,
            Some(Some((owner, _))) if *owner.name == *name => Some(Arc::clone(owner)),
            Some(_) => return Err(Error::BadSeqId),
        };
        // This keeps out CLOSE, and a second LOCK that would make the same stateid.
        let open = (self.requester.acquire_open(open, file, OpenPhase::Usable)).await?;
        open.note_lock();
        let (client, name) = (self.client.id, name.into());
        let owner = LockOwner { client, name };
        if let Some(lock) = stateids.find_lock(open.serial, &owner.name) {
            let is_valid = || lock.is_valid().then_some(()).ok_or(Error::BadStateId);
            match self.acquire(&lock, &is_valid).await {
                // The stateid was freed meanwhile.
                Err(Error::BadStateId) => {}
                outcome => return outcome,
            }
        }
        let serial = stateids.new_lock_serial(open.serial, |held| match self.request.reclaim {
            true => Ok(()),
            false => self.state.check_lock_limit(held),
        })?;
        let lock = LockStateid::new(serial, Arc::clone(&open), owner, owner_state);
        let lock = Arc::new(lock);
        let outcome = self.acquire(&lock, &|| Ok(())).await?;
        if matches!(outcome, Locked::Granted(_)) {
            stateids.insert_lock(&lock);
        }
        Ok(outcome)
    }

    async fn acquire(&self, lock: &LockStateid<H>, check: StateidCheck<'_>) -> Result<Locked> {
        match self.try_acquire(lock, check, Mirroring::Inline)? {
            Some(locked) => Ok(locked),
            None if self.requester.may_block() => Box::pin(self.acquire_slowly(lock, check)).await,
            None => Err(Error::WouldBlock),
        }
    }

    /// The mirror's guard keeps other locks from being granted while the file's mutex is released.
    async fn acquire_slowly(
        &self,
        lock: &LockStateid<H>,
        check: StateidCheck<'_>,
    ) -> Result<Locked> {
        let guard = self.state.update_mirror(self.request.file).await;
        if let Some(denied) = self.try_acquire(lock, check, Mirroring::Guarded)? {
            return Ok(denied);
        }
        let mirrored = self.mirror(lock);
        loop {
            match self.try_acquire(lock, check, Mirroring::Done(mirrored)) {
                Ok(None) => {}
                Ok(Some(locked)) => return Ok(locked),
                Err(error) => {
                    // The stateid or the grace period has ended, or the open has been downgraded.
                    if self.state.config.mirror_locks && mirrored.is_ok() {
                        guard.inspect(|it| it.undo(self.request.range));
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Grants or denies the lock, after expiring lapsed holders. Gives `None` if work is left.
    fn try_acquire(
        &self,
        lock: &LockStateid<H>,
        check: StateidCheck<'_>,
        mirroring: Mirroring,
    ) -> Result<Option<Locked>> {
        let (state, client, request) = (self.state, self.client, self.request);
        let mut alive = None;
        loop {
            let mut maybe_lapsed = None;
            let mut attempt = |share: Share, editor: &mut LockEditor<'_, H>| {
                match (check(), mirroring) {
                    // The stateid was current when the mirror was changed, which cannot always be undone.
                    (Err(Error::OldStateId), Mirroring::Done(_)) => {}
                    (checked, _) => checked?,
                }
                if request.kind == LockKind::Write && !share.access.contains(Modes::WRITE) {
                    return Err(Error::OpenMode);
                }
                if request.reclaim {
                    self.check_reclaim()?;
                }
                let conflict = (editor.held()).conflict(&lock.owner, request.range, request.kind);
                let Some(conflict) = conflict else {
                    return self.grant(lock, editor, mirroring);
                };
                maybe_lapsed =
                    (conflict.holder()).filter(|&it| it != client.id && Some(it) != alive);
                match maybe_lapsed {
                    Some(_) => Err(Error::Denied),
                    None => self.deny(lock, editor, conflict),
                }
            };
            // The share is held, so that no OPEN_DOWNGRADE lets a read delegation in ahead of a
            // write lock.
            let outcome = lock.open.with_share(|share| {
                (client.stateids).edit_locks(lock, &state.locks, |editor| attempt(share, editor))
            });
            let Some(holder) = maybe_lapsed else {
                return outcome;
            };
            if !state.expire_if_lapsed(&[holder], self.requester.now())? {
                alive = Some(holder);
            }
        }
    }

    /// Goes on with a lock that no held lock conflicts with. Gives `None` if work is left.
    fn grant(
        &self,
        lock: &LockStateid<H>,
        editor: &mut LockEditor<'_, H>,
        mirroring: Mirroring,
    ) -> Result<Option<Locked>> {
        let spec = self.spec(lock);
        let (mirrored, range) = if let Mirroring::Done(mirrored) = mirroring {
            (mirrored, editor.held().first_batch(spec.owner, spec.range))
        } else {
            if let Err(full) = self.state.check_range_limit(self.client)
                && !self.request.reclaim
                && editor.held().would_add(spec.owner, spec.range, spec.kind)
            {
                return Err(full);
            }
            if let Some(waiter) = editor.earlier_offer(spec, self.requester.now()) {
                return self.deny(lock, editor, waiter);
            }
            if matches!(mirroring, Mirroring::Guarded) || editor.is_long(spec.owner, spec.range) {
                return Ok(None);
            }
            (self.mirror(lock), spec.range)
        };
        if let Err(outside) = mirrored {
            let (range, kind) = outside.ok_or(Error::Delay)?;
            return self.deny(lock, editor, Conflict::new(range, kind, None));
        }
        editor.grant(spec, range);
        if range != spec.range {
            return Ok(None);
        }
        if !lock.is_valid() {
            editor.add_stateid(spec.owner);
        }
        // A new lock too takes the place of its owner's claim.
        let (status, file) = (&self.client.reclaim, self.request.file);
        (self.state.recovery).note_held(status, file, Some(&spec.owner.name), self.held());
        Ok(Some(Locked::Granted(lock.advance())))
    }

    fn deny(
        &self,
        lock: &LockStateid<H>,
        editor: &mut LockEditor<'_, H>,
        mut conflict: Conflict,
    ) -> Result<Option<Locked>> {
        if self.request.reclaim {
            return Err(Error::ReclaimConflict);
        }
        let blocking = self.request.blocking.map(|handle| BlockingLock {
            open: lock.open.serial,
            notify: self.client.uses_sessions().then_some(handle),
        });
        conflict.offer = editor.deny(self.spec(lock), blocking, self.requester.now());
        Ok(Some(Locked::Denied(conflict)))
    }

    fn spec<'l>(&self, LockStateid { owner, .. }: &'l LockStateid<H>) -> LockSpec<'l> {
        let LockRequest { range, kind, .. } = *self.request;
        LockSpec { owner, range, kind }
    }

    fn mirror(&self, lock: &LockStateid<H>) -> Mirrored {
        let LockRequest { range, kind, .. } = *self.request;
        match self.state.config.mirror_locks {
            true => H::mirror_lock(&lock.open.file.attachment, range, kind),
            false => Ok(()),
        }
    }
}
