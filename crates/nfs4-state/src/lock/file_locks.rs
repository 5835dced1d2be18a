//! Granting, denying and releasing a file's locks, and keeping its waiters and mirror in step.

use std::mem;

use super::mirror_queue::MirrorQueue;
use super::range_table::RangeTable;
use super::waiters::Waiters;
use super::{BATCH, BlockingLock, ListedLock, LockManager, LockSpec};
use crate::sync::Signal;
use crate::types::{ClientId, Conflict, FileKey, Host, LockKind, LockOwner, Range, Serial, Time};

/// With more ranges than this a call to the mirror is slow, since `fcntl` visits them all.
const FEW_RANGES: usize = 128;

#[derive_where::derive_where(Default)]
pub(crate) struct FileLocks<H: Host> {
    held: RangeTable,
    pub(crate) mirror: MirrorQueue,
    waiters: Waiters<H>,
    /// How many stateids each owner has: one for each open that it locks through. They share the
    /// owner's ranges.
    stateids: std::collections::BTreeMap<LockOwner, usize>,
    /// Whether the file is among the contended files, which the next tick visits.
    is_watched: bool,
}

impl<H: Host> FileLocks<H> {
    pub(crate) fn held(&self) -> &RangeTable {
        &self.held
    }

    pub(crate) fn is_in_use(&self) -> bool {
        !self.held.is_empty() || !self.waiters.is_empty()
    }

    /// The locks that are waited for, in the order of the queue.
    pub(crate) fn awaited(&self) -> Vec<ListedLock> {
        self.waiters.listed().collect()
    }

    /// The next released range that the mirror has yet to see, and how it is locked now.
    pub(crate) fn next_released(&mut self) -> Option<(Range, Option<LockKind>)> {
        self.mirror.pop(&self.held)
    }
}

/// A file's locks under its mutex, with the parts that a change has to tell.
pub(crate) struct LockEditor<'a, H: Host> {
    pub(crate) manager: &'a LockManager<H>,
    pub(crate) file: FileKey,
    pub(crate) attachment: &'a H::File,
    pub(crate) locks: &'a mut FileLocks<H>,
}

impl<H: Host> LockEditor<'_, H> {
    pub(crate) fn held(&self) -> &RangeTable {
        &self.locks.held
    }

    /// An offer to an earlier waiter that conflicts with `spec`.
    pub(crate) fn earlier_offer(&mut self, spec: LockSpec<'_>, now: Time) -> Option<Conflict> {
        self.drop_overdue(now);
        self.locks.waiters.earlier_offer(spec, &self.locks.held)
    }

    /// Whether the mirror must not be called under the file's mutex.
    pub(crate) fn is_mirror_slow(&self) -> bool {
        let takes_long = || self.held().len() > FEW_RANGES || H::mirror_may_wait(self.attachment);
        !self.locks.mirror.is_idle()
            || (self.manager.defer_long_work && self.manager.mirror_locks && takes_long())
    }

    /// Whether a change of the owner's locks in `range` is too much for one hold of the mutex.
    pub(crate) fn is_long(&self, owner: &LockOwner, range: Range) -> bool {
        self.is_mirror_slow()
            || (self.manager.defer_long_work && self.held().first_batch(owner, range) != range)
    }

    /// Grants `range`, which is all of `spec` or a start of it. The mirror has the lock already.
    pub(crate) fn grant(&mut self, spec: LockSpec<'_>, range: Range) {
        let has_replaced = self.locks.held.lock(spec.owner, range, spec.kind);
        if self.manager.mirror_locks {
            H::note_locker(self.attachment, spec.owner.client, true);
        }
        if range == spec.range {
            // This frees no waiter: the lock blocks all that its place in the queue blocked.
            self.locks.waiters.leave(spec);
            if has_replaced && spec.kind == LockKind::Read {
                self.offer();
            }
        }
    }

    /// Queues a blocking request, and gives the signal of its offer. A request that will not wait
    /// gives up the place that an earlier one took.
    pub(crate) fn deny(
        &mut self,
        spec: LockSpec<'_>,
        blocking: Option<BlockingLock<'_, H>>,
        now: Time,
    ) -> Option<Signal> {
        if blocking.is_none() && self.locks.waiters.leave(spec) {
            self.offer();
        }
        let offer =
            blocking.and_then(|it| self.locks.waiters.wait(spec, it, self.manager.lease, now));
        self.watch();
        offer
    }

    /// Releases a batch of the owner's ranges within `range`, and says whether that was all.
    pub(crate) fn release(&mut self, owner: &LockOwner, range: Range) -> bool {
        let batch = self.held().first_batch(owner, range);
        let is_mirror_slow = self.is_mirror_slow();
        let released = self.locks.held.unlock(owner, batch);
        if self.manager.mirror_locks {
            for &part in released.iter().rev() {
                match is_mirror_slow {
                    true => self.locks.mirror.push(part, &self.locks.held),
                    false => self.unlock_in_mirror(part),
                }
            }
            if !released.is_empty() && !self.held().has_client_of(owner) {
                H::note_locker(self.attachment, owner.client, false);
                if self.held().is_empty() && !is_mirror_slow {
                    H::mirror_emptied(self.attachment);
                }
            }
        }
        if batch == range && !released.is_empty() {
            self.offer();
        }
        batch == range
    }

    /// Skips the parts that another owner still has locked for reading.
    fn unlock_in_mirror(&self, released: Range) {
        let mut rest = Some(released);
        while let Some(range) = rest {
            let (part, kind) = self.held().first_part(range);
            if kind.is_none() {
                H::mirror_unlock(self.attachment, part);
            }
            rest = range.after(part);
        }
    }

    /// Before the owner's last stateid ends: releases a batch of its ranges, unless only one batch
    /// is left. Says whether it did.
    pub(crate) fn release_early(&mut self, owner: &LockOwner) -> bool {
        self.held().count_of(owner) > BATCH
            && self.locks.stateids.get(owner) == Some(&1)
            && !self.release(owner, Range::ALL)
    }

    pub(crate) fn add_stateid(&mut self, owner: &LockOwner) {
        *self.locks.stateids.entry(owner.clone()).or_default() += 1;
    }

    /// The owner's ranges are released with its last stateid.
    pub(crate) fn remove_stateid(&mut self, owner: &LockOwner) {
        match self.locks.stateids.get_mut(owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.locks.stateids.remove(owner);
                while !self.release(owner, Range::ALL) {}
            }
        }
    }

    pub(crate) fn stop_waiting(&mut self, client: ClientId, open: Serial) {
        if self.locks.waiters.close(client, open) {
            self.offer();
        }
    }

    /// Moves the queue on. This is also how a waiter learns that an outside lock may have gone.
    pub(crate) fn review_queue(&mut self, now: Time) {
        self.locks.is_watched = false;
        self.drop_overdue(now);
        self.offer();
        self.watch();
    }

    fn drop_overdue(&mut self, now: Time) {
        let FileLocks { waiters, held, .. } = &mut *self.locks;
        if waiters.drop_overdue(now, held, &self.manager.effects) {
            self.offer();
        }
    }

    fn offer(&mut self) {
        let FileLocks { waiters, held, .. } = &mut *self.locks;
        waiters.offer(held, &self.manager.effects);
    }

    fn watch(&mut self) {
        if !self.locks.waiters.is_empty() && !mem::replace(&mut self.locks.is_watched, true) {
            self.manager.contended_files.push(self.file);
        }
    }
}
