//! All that one file knows of byte-range locks. The file's mutex guards it.

use std::collections::BTreeMap;

use super::mirror::MirrorQueue;
use super::range_table::RangeTable;
use super::waiters::{BlockingLock, LockSpec, Waiters};
use super::{Conflict, Denied, LockKind, LockOwner, Range};
use crate::client::Client;
use crate::file::File;
use crate::stateid::Serial;
use crate::sync::Ordering;
use crate::{ClientId, Effect, Host, StateManager, Time};

/// The most ranges or lock stateids that are changed or visited under one hold of a mutex.
pub(crate) const BATCH: usize = 64;

pub(crate) struct FileLocks<H: Host> {
    pub(super) held: RangeTable,
    pub(super) mirror: MirrorQueue,
    waiters: Waiters<H>,
    /// An owner has a stateid for each open that it locks through, and they share its ranges.
    stateids: BTreeMap<LockOwner, usize>,
    /// Whether the next tick will look at the queue.
    watched: bool,
}

/// A file's locks, with what it takes to act on a change.
pub(super) struct Locks<'a, H: Host> {
    pub(super) manager: &'a StateManager<H>,
    pub(super) file: &'a File<H>,
    pub(super) table: &'a mut FileLocks<H>,
}

impl<H: Host> Default for FileLocks<H> {
    fn default() -> Self {
        Self {
            held: RangeTable::default(),
            mirror: MirrorQueue::default(),
            waiters: Waiters::new(),
            stateids: BTreeMap::new(),
            watched: false,
        }
    }
}

impl<H: Host> FileLocks<H> {
    pub(crate) fn is_in_use(&self) -> bool {
        !self.held.is_empty() || !self.waiters.is_empty()
    }

    pub(crate) fn count_of(&self, owner: &LockOwner) -> usize {
        self.held.count_of(owner)
    }

    pub(crate) fn clients(&self) -> Vec<ClientId> {
        self.held.clients().collect()
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = (&LockOwner, Range, LockKind)> {
        self.held.iter()
    }

    pub(crate) fn awaited(&self) -> impl Iterator<Item = (&LockOwner, Range, LockKind)> {
        self.waiters
            .iter()
            .map(|spec| (spec.owner, spec.range, spec.kind))
    }
}

impl<H: Host> File<H> {
    /// The ranges that are held, read a batch at a time.
    pub(crate) fn held_locks(&self) -> impl Iterator<Item = (LockOwner, Range, LockKind)> {
        let mut cursor = Some((0, 0));
        let batches = std::iter::from_fn(move || {
            let from = cursor?;
            let (batch, next) = self.state.lock().locks.as_ref()?.held.batch(from);
            cursor = next;
            Some(batch)
        });
        batches.flatten()
    }
}

impl<H: Host> Locks<'_, H> {
    /// Keeps the client's count of ranges in step with a change to one of its owners' locks.
    pub(super) fn counting<T>(
        &mut self,
        client: &Client<H>,
        change: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.table.held.len();
        let outcome = change(self);
        let added = self.table.held.len().wrapping_sub(before);
        if added != 0 {
            client.activity.ranges.fetch_add(added, Ordering::Relaxed);
        }
        outcome
    }

    /// The waiter that comes before `spec`, which no held lock conflicts with.
    pub(super) fn waiter_ahead(&mut self, spec: LockSpec<'_>, now: Time) -> Option<Conflict> {
        self.drop_overdue(now);
        self.table.waiters.precedence(spec, &self.table.held)
    }

    /// Whether a change of the owner's locks in `range` is too much for one hold of the mutex.
    pub(super) fn is_long(&self, owner: &LockOwner, range: Range) -> bool {
        self.is_mirror_slow()
            || (self.manager.config.defer_long_work
                && self.table.held.first_batch(owner, range) != range)
    }

    /// Takes `range`, which is the whole of a lock that has been mirrored, or a start of it.
    pub(super) fn take(&mut self, spec: LockSpec<'_>, range: Range) {
        let has_replaced = self.table.held.lock(spec.owner, range, spec.kind);
        if self.manager.config.mirror_locks {
            H::note_locker(self.file.attachment(), spec.owner.client, true);
        }
        if range == spec.range {
            // Whoever the place kept out, the lock keeps out.
            self.table.waiters.leave(spec);
            if has_replaced && spec.kind == LockKind::Read {
                self.offer();
            }
        }
    }

    /// A request that will not wait gives up the place that an earlier one took.
    pub(super) fn deny(
        &mut self,
        spec: LockSpec<'_>,
        conflict: Conflict,
        blocking: Option<BlockingLock<'_, H>>,
        now: Time,
    ) -> Denied {
        let offer = match blocking {
            Some(blocking) => self.table.waiters.wait(spec, blocking, now),
            None => {
                if self.table.waiters.leave(spec) {
                    self.offer();
                }
                None
            }
        };
        self.watch();
        Denied { conflict, offer }
    }

    /// Releases a batch of the owner's ranges within `range`, and says whether that was all.
    pub(super) fn release(&mut self, owner: &LockOwner, range: Range) -> bool {
        let batch = self.table.held.first_batch(owner, range);
        let is_mirror_slow = self.is_mirror_slow();
        let released = self.table.held.unlock(owner, batch);
        if self.manager.config.mirror_locks {
            for &part in released.iter().rev() {
                match is_mirror_slow {
                    true => self.table.mirror.push(part, &self.table.held),
                    false => self.unlock_in_mirror(part),
                }
            }
            if !released.is_empty() && !self.table.held.has_client_of(owner) {
                H::note_locker(self.file.attachment(), owner.client, false);
                if self.table.held.is_empty() && !is_mirror_slow {
                    H::mirror_emptied(self.file.attachment());
                }
            }
        }
        if batch == range && !released.is_empty() {
            self.offer();
        }
        batch == range
    }

    /// Leaves what a reader still holds.
    fn unlock_in_mirror(&self, released: Range) {
        let mut rest = Some(released);
        while let Some(range) = rest {
            let (part, kind) = self.table.held.first_part(range);
            if kind.is_none() {
                H::mirror_unlock(self.file.attachment(), part);
            }
            rest = range.after(part);
        }
    }

    /// Releases a batch of what would go with the owner's next stateid, unless that is the last batch.
    pub(super) fn release_early(&mut self, owner: &LockOwner) -> bool {
        self.table.count_of(owner) > BATCH
            && self.table.stateids.get(owner) == Some(&1)
            && !self.release(owner, Range::ALL)
    }

    pub(super) fn add_stateid(&mut self, owner: &LockOwner) {
        *self.table.stateids.entry(owner.clone()).or_default() += 1;
    }

    /// The owner's ranges go with its last stateid.
    pub(super) fn remove_stateid(&mut self, owner: &LockOwner) {
        match self.table.stateids.get_mut(owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.table.stateids.remove(owner);
                while !self.release(owner, Range::ALL) {}
            }
        }
    }

    pub(super) fn stop_waiting(&mut self, client: ClientId, open: Serial) {
        if self.table.waiters.close(client, open) {
            self.offer();
        }
    }

    /// Moves the queue on. This is also how a waiter learns that an outside lock may have gone.
    pub(super) fn review_queue(&mut self, now: Time) {
        self.table.watched = false;
        self.drop_overdue(now);
        self.offer();
        self.watch();
    }

    fn drop_overdue(&mut self, now: Time) {
        let FileLocks { waiters, held, .. } = &mut *self.table;
        if waiters.drop_overdue(now, held, &self.manager.effects) {
            self.offer();
        }
    }

    fn offer(&mut self) {
        self.table
            .waiters
            .offer(&self.table.held, &self.manager.effects);
    }

    fn watch(&mut self) {
        if !self.table.waiters.is_empty() && !std::mem::replace(&mut self.table.watched, true) {
            self.manager.contended_files.push(self.file.key);
        }
    }
}

impl<H: Host> StateManager<H> {
    /// Runs `work` under the file's mutex.
    pub(super) fn with_locks<T>(
        &self,
        file: &File<H>,
        work: impl FnOnce(&mut Locks<'_, H>) -> T,
    ) -> T {
        let mut state = file.state.lock();
        let table = state.locks.get_or_insert_default();
        let was_requested = table.mirror.is_requested;
        let outcome = work(&mut Locks {
            manager: self,
            file,
            table,
        });
        if table.mirror.is_requested && !was_requested {
            state.add_user();
            self.effects.push(Effect::UpdateMirror(file.key));
        }
        outcome
    }

    pub(crate) fn review_lock_queues(&self, now: Time) {
        for _ in 0..self.contended_files.len() {
            if let Some(file) = self
                .contended_files
                .pop()
                .and_then(|key| self.files.get(key))
            {
                self.with_locks(&file, |locks| locks.review_queue(now));
            }
        }
    }
}
