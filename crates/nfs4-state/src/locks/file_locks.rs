//! All that one file knows of byte-range locks. The file's mutex guards it.

use std::collections::BTreeMap;

use super::range_table::RangeTable;
use super::waiters::{Patience, Waiters, Wish};
use super::{Conflict, Denied, LockKind, LockOwner, Range};
use crate::client::Client;
use crate::file::File;
use crate::stateid::Serial;
use crate::sync::Ordering;
use crate::{ClientId, Error, Host, Result, StateManager, Time};

pub(crate) struct FileLocks<H: Host> {
    pub(super) held: RangeTable,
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
        let mut clients: Vec<_> = self.held.owners().map(|owner| owner.client).collect();
        clients.dedup();
        clients
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = (&LockOwner, Range, LockKind)> {
        self.held.iter()
    }

    pub(crate) fn awaited(&self) -> impl Iterator<Item = (&LockOwner, Range, LockKind)> {
        self.waiters
            .iter()
            .map(|wish| (wish.owner, wish.range, wish.kind))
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

    /// Takes a lock that no held one conflicts with, unless a waiter or an outsider comes first.
    pub(super) fn take(&mut self, wish: Wish<'_>, now: Time) -> Result<Option<Conflict>> {
        if self.table.waiters.drop_overdue(now) {
            self.offer();
        }
        if let Some(waiter) = self.table.waiters.precedence(wish, &self.table.held) {
            return Ok(Some(waiter));
        }
        if self.manager.config.mirror_locks
            && let Err(outside) = H::mirror_lock(self.file.attachment(), wish.range, wish.kind)
        {
            let (range, kind) = outside.ok_or(Error::Delay)?;
            return Ok(Some(Conflict {
                range,
                kind,
                owner: None,
            }));
        }
        self.table.held.lock(wish.owner, wish.range, wish.kind);
        // A read lock may have replaced a write lock.
        if self.table.waiters.leave(wish) || wish.kind == LockKind::Read {
            self.offer();
        }
        Ok(None)
    }

    /// A request that will not wait gives up the place that an earlier one took.
    pub(super) fn deny(
        &mut self,
        wish: Wish<'_>,
        conflict: Conflict,
        patience: Option<Patience<'_, H>>,
        now: Time,
    ) -> Denied {
        let offer = match patience {
            Some(patience) => self.table.waiters.wait(wish, patience, now),
            None => {
                if self.table.waiters.leave(wish) {
                    self.offer();
                }
                None
            }
        };
        self.watch();
        Denied { conflict, offer }
    }

    pub(super) fn release(&mut self, owner: &LockOwner, range: Range) {
        let released = self.table.held.unlock(owner, range);
        if self.manager.config.mirror_locks {
            for &part in &released {
                self.table
                    .held
                    .find_free(part, |free| H::mirror_unlock(self.file.attachment(), free));
            }
        }
        if !released.is_empty() {
            self.offer();
        }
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
                self.release(owner, Range::ALL);
            }
        }
    }

    pub(super) fn stop_waiting(&mut self, client: ClientId, open: Serial) {
        self.table.waiters.close(client, open);
        self.offer();
    }

    /// Moves the queue on. This is also how a waiter learns that an outside lock may have gone.
    pub(super) fn review_queue(&mut self, now: Time) {
        self.table.watched = false;
        self.table.waiters.drop_overdue(now);
        self.offer();
        self.watch();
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
        work(&mut Locks {
            manager: self,
            file,
            table: state.locks.get_or_insert_default(),
        })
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
