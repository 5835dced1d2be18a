//! LOCK and LOCKT.

use super::waiters::{Patience, Wish};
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
        self.pass_grace(Some(client), request.file, Access::Lock, now)?;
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
            match self.acquire(caller, &lock, request, is_valid) {
                // It was freed meanwhile.
                Err(Error::BadStateId) => {}
                outcome => return outcome,
            }
        }
        let serial = {
            let mut tables = client.tables.lock();
            if !request.reclaim {
                self.require_room(tables.lock_count(), self.config.limits.locks)?;
            }
            tables.new_serial()
        };
        let lock = Arc::new(Lock::new(serial, Arc::clone(&open), owner, record));
        let outcome = self.acquire(caller, &lock, request, || Ok(()))?;
        if matches!(outcome, Locked::Granted(_)) {
            client.tables.lock().insert_lock(&lock);
        }
        Ok(outcome)
    }

    /// `check` runs under the file's mutex, where the stateid cannot change.
    fn acquire(
        &self,
        caller: Caller<'_, H>,
        lock: &Lock<H>,
        request: &LockRequest<'_, H>,
        check: impl Fn() -> Result<()>,
    ) -> Result<Locked> {
        let (client, now) = (caller.client(), caller.now());
        let wish = Wish {
            owner: &lock.owner,
            range: request.range,
            kind: request.kind,
        };
        let patience = || {
            request.blocking.map(|handle| Patience {
                open: lock.open.serial,
                notify: client.uses_sessions().then_some(handle),
                lease: self.config.lease,
            })
        };
        let mut is_alive = None;
        loop {
            let mut unexamined = None;
            // Held, so that no OPEN_DOWNGRADE lets a read delegation in ahead of a write lock.
            let open = lock.open.state.lock();
            let outcome = self.with_locks(&lock.open.file, |locks| {
                check()?;
                if request.kind == LockKind::Write && !open.share.access.contains(Modes::WRITE) {
                    return Err(Error::OpenMode);
                }
                if request.reclaim {
                    self.check_reclaim(client, request.file, Holdings::covers_locks)?;
                }
                let conflict = match locks.table.held.conflict(wish.owner, wish.range, wish.kind) {
                    None => {
                        if !request.reclaim {
                            self.require_room_for_range(client)?;
                        }
                        locks.counting(client, |locks| locks.take(wish, now))?
                    }
                    Some(conflict) => {
                        unexamined = conflict
                            .holder()
                            .filter(|&it| it != client.id && Some(it) != is_alive);
                        if unexamined.is_some() {
                            return Err(Error::Denied);
                        }
                        Some(conflict)
                    }
                };
                match conflict {
                    Some(_) if request.reclaim => Err(Error::ReclaimConflict),
                    Some(conflict) => {
                        Ok(Locked::Denied(locks.deny(wish, conflict, patience(), now)))
                    }
                    None => {
                        if !lock.is_valid() {
                            locks.add_stateid(wish.owner);
                        }
                        Ok(Locked::Granted(lock.advance()))
                    }
                }
            });
            drop(open);
            let Some(holder) = unexamined else {
                return outcome;
            };
            if !self.displace(&[holder], now)? {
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
        self.pass_grace(Some(client), file, Access::Lock, now)?;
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
