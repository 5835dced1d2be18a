//! LOCK (RFC 8881 section 18.10).

use bytes::Bytes;
use nfs4_state::{Error, FileKey, LockOwner, LockRequest, Locked, Locker, StateId};

use super::*;
use crate::runtime::limited;
use crate::state::LockAttempt;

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
                if let Some(guard) = self.sequencing.guard_mut() {
                    let (owner, seqid) = (lock_owner(&new.owner), new.lock_seqid);
                    self.state.join_lock_owner(guard, &owner, seqid).await?;
                }
                Locker::New {
                    open: stateid,
                    owner: &new.owner.owner,
                }
            }
            nfs4_wire::Locker::Existing(_) => Locker::Existing(stateid),
        };
        let current = self.current()?;
        let node = match args.reclaim && Box::pin(self.disk.is_unavailable(current)).await {
            true => None,
            false => Some(self.disk.node(current).await?),
        };
        node.iter().try_for_each(Node::require_regular)?;
        if args.lock_type.is_write() {
            current.caller.require_writable()?;
        }
        let request = LockRequest {
            file: current.key(),
            range: Range::new(args.offset, args.length)?,
            kind: convert::lock_kind(args.lock_type.is_write()),
            reclaim: args.reclaim,
            blocking: args.lock_type.is_blocking().then_some(&current.handle),
        };
        let mut deadline = self.retry_deadline();
        let lacks_pin =
            args.reclaim && node.as_ref().is_some_and(|it| !self.can_mirror_reclaim(it));
        let attempt = loop {
            match self.begin_attempt(request.file, node.as_ref().filter(|_| !args.reclaim)) {
                Err(_) if Box::pin(self.wait_for_pin(&mut deadline)).await => {}
                outcome => break outcome?,
            }
        };
        let access = convert::lock_access(request.kind);
        let mut requester = self.requester().nonblocking();
        let granted = loop {
            if let (Some(node), Some(attempt)) = (&node, &attempt)
                && !lacks_pin
                && !attempt.file().locks.is_prepared(access)
            {
                Box::pin(self.prepare_mirror(node, stateid, request.kind)).await?;
            }
            match self.state.lock(requester, locker, &request).await {
                Ok(Locked::Granted(stateid)) => break stateid,
                Ok(Locked::Denied(conflict)) => {
                    // A blocking lock waits here briefly. A 4.0 client that is denied sleeps for a
                    // second or more. A 4.1 client sleeps until CB_NOTIFY_LOCK, and meanwhile would
                    // not notice a restart, which keeps every other client in the grace period.
                    let may_hold = request.blocking.is_some()
                        && self.has_slots_to_spare()
                        && !self.would_stall_holder(locker, conflict.owner.as_ref());
                    let retry = may_hold
                        && Box::pin(deadline.wait_for(conflict.worth_retrying()))
                            .await
                            .is_some();
                    if !retry {
                        return Err(denial(conflict.range, conflict.kind, conflict.owner));
                    }
                }
                Err(Error::WouldBlock) => {
                    self.disk.move_to(&current.handle).await;
                    requester = self.requester();
                }
                Err(Error::Delay) if Box::pin(deadline.wait_for_recalls(request.file)).await => {}
                Err(error) => return Err(error.into()),
            }
        };
        if node.is_none() {
            let file = self.state.file(request.file);
            file.inspect(|it| self.service.sweeper.reopen_when_back(request.file, it));
        } else if lacks_pin {
            self.service.pins.mirror_when_free(request.file);
        }
        self.put_stateid(granted);
        Ok(())
    }

    /// Clients take their lowest free slot, so waiting only in the lower half leaves slots for
    /// other work.
    fn has_slots_to_spare(&self) -> bool {
        self.sequencing.try_slot().is_none_or(|slot| {
            let sequence = slot.result();
            sequence.slot < sequence.target_highest_slot / 2
        })
    }

    /// In 4.0, a new lock owner's LOCK holds its open owner's seqid while it waits. Linux gives all
    /// of a user's processes one open owner, so a holder on the same client could not open or close
    /// meanwhile.
    fn would_stall_holder(&self, locker: Locker<'_>, holder: Option<&LockOwner>) -> bool {
        let own = self.sequencing.guard().and(self.requester().client_id());
        matches!(locker, Locker::New { .. }) && holder.map(|holder| holder.client) == own
    }

    /// Returns `None` if there is nothing to mirror.
    fn begin_attempt(&self, file: FileKey, node: Option<&Node>) -> Outcome<Option<LockAttempt>> {
        let client = self.requester().client_id().ok_or(Status::BAD_SEQID)?;
        let is_mirrored = self.state.config().mirror_locks;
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
                self.describe()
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
        // A write descriptor breaks local programs' leases, so the stateid must permit writing.
        let (state, key, access) = (self.state, current.key(), convert::lock_access(kind));
        let file = if kind == LockKind::Write {
            let permit = state.check_io(self.requester(), stateid, key, Modes::WRITE)?;
            permit.file().cloned()
        } else {
            state.file(key)
        };
        let Some(file) = file else { return Ok(()) };
        let prepare = |wait| self.exports.prepare_locks(&file.locks, node, access, wait);
        Ok(self.disk.call(current, prepare).await?)
    }
}

pub(super) fn lock_owner(owner: &StateOwner) -> LockOwner {
    LockOwner {
        client: ClientId(owner.client_id),
        name: owner.owner[..].into(),
    }
}

/// A local program has no owner to name.
pub(super) fn denial(range: Range, kind: LockKind, owner: Option<LockOwner>) -> Failure {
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
