//! LOCK and LOCKT.

use super::file_locks::Locks;
use super::waiters::{BlockingLock, LockSpec};
use super::{Lock, LockKind, LockOwner, Range};
use crate::client::Client;
use crate::close::hold;
use crate::open_state::Phase;
use crate::recovery::{Access, Holdings};
use crate::sync::{Arc, Ordering, Signal};
use crate::{
    Caller, Claim, Error, FileKey, Host, Modes, Result, Slot, StateId, StateManager, Time,
};

/// `locker4`, less the seqids.
#[derive(Clone, Copy, Debug)]
pub enum Locker<'a> {
    /// An owner's first lock through an open. In 4.0 the turn is the open owner's, and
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
    Denied(Denied),
}

/// A lock that was refused.
pub struct Denied {
    /// What is in the way.
    pub conflict: Conflict,
    pub(super) offer: Option<Signal>,
}

impl Denied {
    /// Waits until a blocking request is worth making again, and never ends for another. A server
    /// can hold a request for a moment this way, where it cannot notify the client.
    pub async fn worth_retrying(&self) {
        match &self.offer {
            Some(offer) => drop(offer.wait().await),
            None => std::future::pending().await,
        }
    }
}

/// `LOCK4denied`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflict {
    /// The bytes of the lock in the way.
    pub range: Range,
    /// Its kind.
    pub kind: LockKind,
    /// Its holder, or the waiter whose turn it is. `None` for a program outside the server.
    pub owner: Option<LockOwner>,
}

/// How far a request has come with the mirror.
#[derive(Clone, Copy)]
enum Mirroring {
    /// The mirror is called under the file's mutex, if that is quick.
    Inline,
    /// The request has the mirror's guard, and finds out whether to call it.
    Guarded,
    /// The mirror has answered.
    Done(std::result::Result<(), Option<(Range, LockKind)>>),
}

/// One LOCK, for a stateid that may be new.
struct Attempt<'a, H: Host> {
    caller: Caller<'a, H>,
    lock: &'a Lock<H>,
    request: &'a LockRequest<'a, H>,
    /// Runs under the file's mutex, where the stateid cannot change.
    check: &'a (dyn Fn() -> Result<()> + Sync),
}

impl<H: Host> Attempt<'_, H> {
    fn spec(&self) -> LockSpec<'_> {
        LockSpec {
            owner: &self.lock.owner,
            range: self.request.range,
            kind: self.request.kind,
        }
    }

    fn deny(&self, locks: &mut Locks<'_, H>, conflict: Conflict) -> Result<Option<Locked>> {
        if self.request.reclaim {
            return Err(Error::ReclaimConflict);
        }
        let blocking = self.request.blocking.map(|handle| BlockingLock {
            open: self.lock.open.serial,
            notify: self.caller.client().uses_sessions().then_some(handle),
            lease: locks.manager.config.lease,
        });
        let denied = locks.deny(self.spec(), conflict, blocking, self.caller.now());
        Ok(Some(Locked::Denied(denied)))
    }

    /// Goes on with a lock that no held one conflicts with. Gives `None` if it is not finished.
    fn take(&self, locks: &mut Locks<'_, H>, mirroring: Mirroring) -> Result<Option<Locked>> {
        let (manager, client, spec) = (locks.manager, self.caller.client(), self.spec());
        let (mirrored, range) = if let Mirroring::Done(mirrored) = mirroring {
            (
                mirrored,
                locks.table.held.first_batch(spec.owner, spec.range),
            )
        } else {
            if let Err(full) = manager.check_limit_for_range(client)
                && !self.request.reclaim
                && locks
                    .table
                    .held
                    .would_add(spec.owner, spec.range, spec.kind)
            {
                return Err(full);
            }
            if let Some(waiter) = locks.waiter_ahead(spec, self.caller.now()) {
                return self.deny(locks, waiter);
            }
            if matches!(mirroring, Mirroring::Guarded) || locks.is_long(spec.owner, spec.range) {
                return Ok(None);
            }
            (self.mirror(manager), spec.range)
        };
        if let Err(outside) = mirrored {
            let (range, kind) = outside.ok_or(Error::Delay)?;
            let owner = None;
            return self.deny(locks, Conflict { range, kind, owner });
        }
        locks.counting(client, |locks| locks.take(spec, range));
        if range != spec.range {
            return Ok(None);
        }
        if !self.lock.is_valid() {
            locks.add_stateid(spec.owner);
        }
        Ok(Some(Locked::Granted(self.lock.advance())))
    }

    fn mirror(
        &self,
        manager: &StateManager<H>,
    ) -> std::result::Result<(), Option<(Range, LockKind)>> {
        let (file, request) = (self.lock.open.file.attachment(), self.request);
        match manager.config.mirror_locks {
            true => H::mirror_lock(file, request.range, request.kind),
            false => Ok(()),
        }
    }
}

impl<H: Host> StateManager<H> {
    /// LOCK. An owner's own locks are split, merged, upgraded and downgraded as in POSIX.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], [`Error::OpenMode`], [`Error::Delay`],
    /// [`Error::ReclaimConflict`], [`Error::Resource`], or those of [`admit_open`](Self::admit_open).
    pub async fn lock<'a>(
        &self,
        caller: impl Into<Caller<'a, H>>,
        locker: Locker<'_>,
        request: &LockRequest<'_, H>,
    ) -> Result<Locked> {
        let caller = caller.into();
        match locker {
            Locker::Existing(stateid) => {
                let lock = Lock::of(caller, stateid, request.file)?;
                self.admit_lock(caller, request).await?;
                let sessions = caller.client().uses_sessions();
                self.acquire(caller, &lock, request, || lock.check(stateid, sessions))
                    .await
            }
            Locker::New { open, owner } => {
                caller.client().open(open)?;
                self.admit_lock(caller, request).await?;
                self.lock_through_open(caller, open, owner, request).await
            }
        }
    }

    async fn admit_lock(&self, caller: Caller<'_, H>, request: &LockRequest<'_, H>) -> Result<()> {
        let (client, now) = (caller.client(), caller.now());
        if request.reclaim {
            self.admit(caller, Claim::Reclaim).await?;
            self.check_reclaim(client, request.file, Holdings::covers_locks)?;
            self.declare_reclaimed(client, Holdings::LOCKS, now);
            return Ok(());
        }
        self.admit(caller, Claim::New).await?;
        self.check_grace(Some(client), request.file, Access::Lock, now)?;
        self.declare(client, Holdings::LOCKS, now).await
    }

    async fn lock_through_open(
        &self,
        caller: Caller<'_, H>,
        open: StateId,
        name: &[u8],
        request: &LockRequest<'_, H>,
    ) -> Result<Locked> {
        let client = caller.client();
        let record = caller.joined_lock_owner(name)?;
        // The gate keeps out CLOSE, and a second LOCK that would make the same stateid.
        let open = hold(caller, open, request.file, Phase::Usable).await?;
        open.has_locked.store(true, Ordering::Relaxed);
        let owner = LockOwner {
            client: client.id,
            name: name.into(),
        };
        let existing = client.tables.lock().find_lock(open.serial, &owner.name);
        if let Some(lock) = existing {
            let is_valid = || lock.is_valid().then_some(()).ok_or(Error::BadStateId);
            match self.acquire(caller, &lock, request, is_valid).await {
                // It was freed meanwhile.
                Err(Error::BadStateId) => {}
                outcome => return outcome,
            }
        }
        let serial = {
            let mut tables = client.tables.lock();
            if !request.reclaim {
                self.check_limit(tables.lock_count(), self.config.limits.locks)?;
            }
            tables.new_serial()
        };
        let lock = Arc::new(Lock::new(serial, Arc::clone(&open), owner, record));
        let outcome = self.acquire(caller, &lock, request, || Ok(())).await?;
        if matches!(outcome, Locked::Granted(_)) {
            client.tables.lock().insert_lock(&lock);
        }
        Ok(outcome)
    }

    async fn acquire(
        &self,
        caller: Caller<'_, H>,
        lock: &Lock<H>,
        request: &LockRequest<'_, H>,
        check: impl Fn() -> Result<()> + Sync,
    ) -> Result<Locked> {
        let attempt = Attempt {
            caller,
            lock,
            request,
            check: &check,
        };
        match self.advance_attempt(&attempt, Mirroring::Inline)? {
            Some(locked) => Ok(locked),
            None if H::may_wait() => Box::pin(self.acquire_slowly(&attempt)).await,
            None => Err(Error::Delay),
        }
    }

    /// The guard keeps other locks from being granted while the file's mutex is let go.
    async fn acquire_slowly(&self, attempt: &Attempt<'_, H>) -> Result<Locked> {
        let guard = self.update_mirror(attempt.request.file).await;
        if let Some(denied) = self.advance_attempt(attempt, Mirroring::Guarded)? {
            return Ok(denied);
        }
        let mirrored = attempt.mirror(self);
        loop {
            match self.advance_attempt(attempt, Mirroring::Done(mirrored)) {
                Ok(None) => {}
                Ok(Some(locked)) => return Ok(locked),
                Err(error) => {
                    // The stateid or the grace period has ended, or the open has been downgraded.
                    if self.config.mirror_locks && mirrored.is_ok() {
                        guard.inspect(|it| it.undo(attempt.request.range));
                    }
                    return Err(error);
                }
            }
        }
    }

    fn advance_attempt(
        &self,
        attempt: &Attempt<'_, H>,
        mirroring: Mirroring,
    ) -> Result<Option<Locked>> {
        let (client, request, spec) = (attempt.caller.client(), attempt.request, attempt.spec());
        let mut is_alive = None;
        loop {
            let mut unexamined = None;
            // Held, so that no OPEN_DOWNGRADE lets a read delegation in ahead of a write lock.
            let open = attempt.lock.open.state.lock();
            let outcome = self.with_locks(&attempt.lock.open.file, |locks| {
                match ((attempt.check)(), mirroring) {
                    // It was current when the mirror was changed, and that cannot always be undone.
                    (Err(Error::OldStateId), Mirroring::Done(_)) => {}
                    (checked, _) => checked?,
                }
                if request.kind == LockKind::Write && !open.share.access.contains(Modes::WRITE) {
                    return Err(Error::OpenMode);
                }
                if request.reclaim {
                    self.check_reclaim(client, request.file, Holdings::covers_locks)?;
                }
                let Some(conflict) = locks.table.held.conflict(spec.owner, spec.range, spec.kind)
                else {
                    return attempt.take(locks, mirroring);
                };
                unexamined = conflict
                    .holder()
                    .filter(|&it| it != client.id && Some(it) != is_alive);
                match unexamined {
                    Some(_) => Err(Error::Denied),
                    None => attempt.deny(locks, conflict),
                }
            });
            drop(open);
            let Some(holder) = unexamined else {
                return outcome;
            };
            if !self.displace(&[holder], attempt.caller.now())? {
                is_alive = Some(holder);
            }
        }
    }

    /// LOCKT. `slot` is `None` in 4.0, where the owner names the client and renews its lease. Locks
    /// outside the server are the server's to test.
    ///
    /// # Errors
    /// [`Error::Grace`], or [`Error::Delay`], as while another client's write delegation is
    /// recalled; in 4.0 also [`Error::StaleClientId`] or [`Error::Expired`].
    pub fn test_lock(
        &self,
        slot: Option<&Slot<H>>,
        owner: &LockOwner,
        file: FileKey,
        (range, kind): (Range, LockKind),
        now: Time,
    ) -> Result<Option<Conflict>> {
        let pinned;
        let client: &Client<H> = match slot {
            Some(slot) => &slot.session.client,
            None => {
                pinned = self.pin_client(owner.client, now)?;
                &pinned
            }
        };
        self.check_grace(Some(client), file, Access::Lock, now)?;
        let owner = LockOwner {
            client: client.id,
            name: owner.name.clone(),
        };
        let Some(file) = self.files.get(file) else {
            return Ok(None);
        };
        loop {
            // A write delegation's holder keeps its locks to itself (RFC 8881 section 10.4.2).
            let state = file.state.lock();
            let Some(state) = self.pass_delegations(state, Some(client.id), LockKind::Read, now)?
            else {
                continue;
            };
            let conflict = state
                .locks
                .as_ref()
                .and_then(|locks| locks.held.conflict(&owner, range, kind));
            drop(state);
            match conflict.as_ref().and_then(Conflict::holder) {
                Some(holder) if self.displace(&[holder], now)? => {}
                _ => return Ok(conflict),
            }
        }
    }
}

impl Conflict {
    fn holder(&self) -> Option<crate::ClientId> {
        self.owner.as_ref().map(|owner| owner.client)
    }
}
