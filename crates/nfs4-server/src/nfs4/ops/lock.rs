//! LOCK, LOCKT, LOCKU and RELEASE_LOCKOWNER.

use bytes::Bytes;
use nfs4_export::{Intent, Node};
use nfs4_state::{
    ClientId, Error, FileKey, Io, LockKind, LockOwner, LockRequest, Locked, Locker, Range, StateId,
    Turn,
};
use nfs4_wire::{
    FailureDetail, LockArgs, LockDenied, LockTArgs, LockType, LockUArgs, ReleaseLockOwnerArgs,
    StateOwner, Status,
};

use crate::nfs4::compound::Compound;
use crate::request::{Failure, Outcome, RetryDeadline};
use crate::runtime::log_limit::limited;
use crate::state::pins::LockAttempt;
use crate::state::{convert, host, lock_mirror};

impl Compound<'_> {
    pub(crate) async fn lock(&mut self, args: LockArgs) -> Outcome {
        let (stateid, seqid) = match &args.locker {
            nfs4_wire::Locker::New(new) => (new.open_stateid, new.open_seqid),
            nfs4_wire::Locker::Existing(known) => (known.lock_stateid, known.lock_seqid),
        };
        let stateid = self.stateid(stateid)?;
        if !self.begin_seqid_op(stateid, seqid).await? {
            return Ok(());
        }
        let locker = match &args.locker {
            nfs4_wire::Locker::New(new) => {
                if let Some(turn) = &mut self.turn {
                    self.state
                        .join_lock_owner(turn, &lock_owner(&new.owner), new.lock_seqid)
                        .await?;
                }
                Locker::New {
                    open: stateid,
                    owner: &new.owner.owner,
                }
            }
            nfs4_wire::Locker::Existing(_) => Locker::Existing(stateid),
        };
        let current = self.current()?;
        let node = match args.reclaim && Box::pin(self.is_away()).await? {
            true => None,
            false => Some(self.node(current).await?),
        };
        node.iter().try_for_each(Node::require_regular)?;
        if args.lock_type.is_write() {
            current.caller.require_writable()?;
        }
        let request = LockRequest {
            file: current.key(),
            range: Range::new(args.offset, args.length)?,
            kind: kind(args.lock_type),
            reclaim: args.reclaim,
            blocking: args.lock_type.is_blocking().then_some(&current.handle),
        };
        let (mut deadline, mut may_wait) = (RetryDeadline::default(), None);
        let lacks_pin =
            args.reclaim && node.as_ref().is_some_and(|it| !self.can_mirror_reclaim(it));
        let attempt = loop {
            match self.begin_attempt(request.file, node.as_ref().filter(|_| !args.reclaim)) {
                Err(_) if Box::pin(self.wait_for_pin(&mut deadline)).await => {}
                outcome => break outcome?,
            }
        };
        let write = request.kind == LockKind::Write;
        let granted = loop {
            if let (Some(node), Some(attempt)) = (&node, &attempt)
                && !lacks_pin
                && !attempt.file().locks.is_prepared(write)
            {
                Box::pin(self.prepare_mirror(node, stateid, request.kind)).await?;
            }
            let caller = self.state_caller()?;
            let lock = || self.state.lock(caller, locker, &request);
            let outcome = match may_wait {
                None => lock().await,
                Some(may_wait) => Box::pin(host::allow_waiting(may_wait, lock())).await,
            };
            match outcome {
                Ok(Locked::Granted(stateid)) => break stateid,
                Ok(Locked::Denied(denied)) => {
                    // A 4.0 client that is denied sleeps for a second or more. A later one sleeps
                    // until it is notified, and meanwhile would not notice a restart, which keeps
                    // everyone else in the grace period.
                    let may_hold = request.blocking.is_some()
                        && self.has_slots_to_spare()
                        && !self.would_stall_holder(locker, denied.conflict.owner.as_ref());
                    if !may_hold
                        || Box::pin(self.hold(&mut deadline, denied.worth_retrying()))
                            .await
                            .is_none()
                    {
                        let conflict = denied.conflict;
                        return Err(denial((conflict.range, conflict.kind), conflict.owner));
                    }
                }
                Err(Error::Delay) if may_wait.is_none() => {
                    may_wait = Some(self.task.move_to(current.handle.file_system_index()).await);
                }
                Err(Error::Delay)
                    if Box::pin(self.wait_for_recalls(&mut deadline, request.file)).await => {}
                Err(error) => return Err(error.into()),
            }
        };
        if node.is_none() {
            let file = self.state.file(request.file);
            file.inspect(|it| self.service.disks.reopen_when_back(request.file, it));
        } else if lacks_pin {
            self.service.pins.mirror_when_free(request.file);
        }
        self.put_stateid(granted);
        Ok(())
    }

    /// Clients take their lowest free slot, so held requests leave half of them for other work.
    fn has_slots_to_spare(&self) -> bool {
        self.slot.as_ref().is_none_or(|slot| {
            let sequence = slot.result();
            sequence.slot < sequence.target_highest_slot / 2
        })
    }

    /// A new lock owner waits in its open owner's turn. Linux gives all of a user's processes one
    /// open owner, so the holder could open and close nothing meanwhile.
    fn would_stall_holder(&self, locker: Locker<'_>, holder: Option<&LockOwner>) -> bool {
        let own = self.turn.as_ref().map(Turn::client_id);
        matches!(locker, Locker::New { .. }) && holder.map(|holder| holder.client) == own
    }

    /// Gives `None` if there is nothing to mirror.
    fn begin_attempt(&self, file: FileKey, node: Option<&Node>) -> Outcome<Option<LockAttempt>> {
        let (is_mirrored, client) = (self.state.config().mirror_locks, self.state_client()?);
        let file = is_mirrored.then(|| self.state.file(file)).flatten();
        let attempt = file.map(|file| LockAttempt::begin(&self.service.pins, file, client, node));
        Ok(attempt.transpose()?)
    }

    fn can_mirror_reclaim(&self, node: &Node) -> bool {
        let can_mirror = !self.state.config().mirror_locks || node.pin().is_ok();
        if !can_mirror {
            limited!(
                warn,
                "local programs do not yet see a lock that {} reclaims; raise the limit `descriptors`",
                self.task.owner.peer
            );
        }
        can_mirror
    }

    /// Opens the descriptor that carries the file's locks for local programs to see.
    async fn prepare_mirror(&self, node: &Node, stateid: StateId, kind: LockKind) -> Outcome {
        let current = self.current()?;
        if stateid == StateId::ANONYMOUS || stateid == StateId::BYPASS {
            return Ok(());
        }
        // Opening for writing disturbs local programs, so it takes a stateid that may write.
        let write = kind == LockKind::Write;
        let file = if write {
            let permit = self.state.check_io(
                self.slot.as_ref(),
                stateid,
                current.key(),
                Io::Write,
                self.now,
            )?;
            permit.file().cloned()
        } else {
            self.state.file(current.key())
        };
        let Some(file) = file else { return Ok(()) };
        self.call_export(current, |wait| {
            self.exports.prepare_locks(&file.locks, node, write, wait)
        })
        .await
    }

    pub(crate) async fn lockt(&mut self, args: LockTArgs) -> Outcome {
        let current = self.current()?;
        let (node, key) = (self.node(current).await?, current.key());
        node.require_regular()?;
        let (range, kind) = (Range::new(args.offset, args.length)?, kind(args.lock_type));
        let owner = lock_owner(&args.owner);
        let reader = Intent {
            read: true,
            write: false,
            owner_override: true,
        };
        self.check_before_recall(current, &node, reader).await?;
        let test = || {
            self.state
                .test_lock(self.slot.as_ref(), &owner, key, (range, kind), self.now)
        };
        if let Some(conflict) = self.retry_on_delay(key, test).await? {
            return Err(denial((conflict.range, conflict.kind), conflict.owner));
        }
        if !self.state.config().mirror_locks {
            return Ok(());
        }
        let (.., may_wait) = self.current_on_worker().await?;
        let file = self.state.file(key);
        // Requests for a slow file queue here, and not on all of its file system's workers.
        let _guard = match file
            .as_ref()
            .is_some_and(|it| self.state.is_mirror_slow(it))
        {
            true => self.state.update_mirror(key).await,
            false => None,
        };
        let own = file.as_ref().map(|file| &file.locks);
        match self.exports.test_local_lock(
            own,
            &node,
            convert::locked_range(range, kind),
            may_wait,
        )? {
            Some(local) => Err(denial(convert::range_and_kind(local), None)),
            None => Ok(()),
        }
    }

    pub(crate) async fn locku(&mut self, args: LockUArgs) -> Outcome {
        let stateid = self.stateid(args.stateid)?;
        if !self.begin_seqid_op(stateid, args.seqid).await? {
            return Ok(());
        }
        let range = Range::new(args.offset, args.length)?;
        let (caller, file) = (self.state_caller()?, self.current()?.key());
        let unlock = || self.state.unlock(caller, stateid, file, range);
        let unlocked = match unlock() {
            Err(Error::Delay) => Box::pin(self.release_locks_on_worker(async { unlock() })).await?,
            outcome => outcome?,
        };
        self.put_stateid(unlocked);
        Ok(())
    }

    /// Makes a release that takes long, and waits until local programs can have the ranges.
    pub(super) async fn release_locks_on_worker(
        &self,
        release: impl Future<Output = nfs4_state::Result<StateId>>,
    ) -> Outcome<StateId> {
        let current = self.current()?;
        let may_wait = self.task.move_to(current.handle.file_system_index()).await;
        let stateid = host::allow_waiting(may_wait, release).await?;
        lock_mirror::update(self.service, current.key(), may_wait).await;
        Ok(stateid)
    }

    pub(crate) async fn release_lock_owner(&mut self, args: ReleaseLockOwnerArgs) -> Outcome {
        let owner = lock_owner(&args.owner);
        let release = || self.state.release_lock_owner(&owner, self.now);
        match release().await {
            Err(Error::Delay) => {
                let no_disk = self.exports.pseudo_root().file_system_index();
                let may_wait = self.task.move_to(no_disk).await;
                Ok(host::allow_waiting(may_wait, release()).await?)
            }
            outcome => Ok(outcome?),
        }
    }
}

fn kind(lock_type: LockType) -> LockKind {
    if lock_type.is_write() {
        LockKind::Write
    } else {
        LockKind::Read
    }
}

fn lock_owner(owner: &StateOwner) -> LockOwner {
    LockOwner {
        client: ClientId(owner.client_id),
        name: owner.owner[..].into(),
    }
}

/// A local program has no owner to name.
fn denial((range, kind): (Range, LockKind), owner: Option<LockOwner>) -> Failure {
    let denied = LockDenied {
        offset: range.first(),
        length: range.length(),
        lock_type: match kind {
            LockKind::Read => LockType::Read,
            LockKind::Write => LockType::Write,
        },
        owner: owner.map_or(LockDenied::UNKNOWN.owner, |owner| StateOwner {
            client_id: owner.client.0,
            owner: Bytes::from_owner(owner.name),
        }),
    };
    Failure::from(Status::DENIED).with_detail(FailureDetail::Denied(denied))
}
