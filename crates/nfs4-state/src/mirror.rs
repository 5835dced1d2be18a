//! Calls to the mirror that may take long. They are made under the file's gate, never its mutex.
//!
//! A lock is mirrored before it is granted, and a release afterwards. So the mirror always has at
//! least what clients hold.

use std::collections::VecDeque;

use super::file_locks::{BATCH, Locks};
use super::range_table::RangeTable;
use super::{LockKind, Range};
use crate::file::{File, FileUse};
use crate::sync::AsyncGuard;
use crate::{FileKey, FileRef, Host, StateManager};

/// A call to the mirror may cost time in proportion to the file's ranges, as `fcntl` does.
const FEW_RANGES: usize = 128;

/// How far a file's mirror is behind its locks.
#[derive(Default)]
pub(super) struct MirrorQueue {
    /// Released, and still locked in the mirror.
    released: VecDeque<Range>,
    /// An [`Effect::UpdateMirror`](crate::Effect::UpdateMirror) is due. It is a user of the file.
    pub(super) is_requested: bool,
    /// Someone has the [`MirrorGuard`].
    is_guarded: bool,
}

impl MirrorQueue {
    fn is_idle(&self) -> bool {
        !self.is_requested && !self.is_guarded
    }

    /// Ranges with nothing locked between them become one call.
    pub(super) fn push(&mut self, range: Range, held: &RangeTable) {
        match self.released.back_mut() {
            Some(last)
                if last.last < range.first
                    && held.is_free(Range::between(last.last, range.first)) =>
            {
                last.last = range.last;
            }
            _ => self.released.push_back(range),
        }
        self.is_requested = true;
    }
}

impl<H: Host> Locks<'_, H> {
    /// Whether the mirror must not be called under the file's mutex.
    pub(super) fn is_mirror_slow(&self) -> bool {
        let config = &self.manager.config;
        let takes_long =
            || self.table.held.len() > FEW_RANGES || H::mirror_may_wait(self.file.attachment());
        !self.table.mirror.is_idle()
            || (config.defer_long_work && config.mirror_locks && takes_long())
    }
}

/// The sole right to call a file's mirror and to grant its locks. Locks can still be released.
#[must_use]
pub struct MirrorGuard<'a, H: Host> {
    file: AsyncGuard<File<H>>,
    _use: FileUse<'a, H>,
}

impl<H: Host> MirrorGuard<'_, H> {
    /// The file.
    pub fn file(&self) -> FileRef<H> {
        FileRef(self.file.clone())
    }

    /// The ranges that are locked.
    pub fn locked_ranges(&self) -> impl Iterator<Item = (Range, LockKind)> {
        self.file.held_locks().map(|(_, range, kind)| (range, kind))
    }

    /// Undoes the mirroring of a lock that was not granted, and that may have replaced held ones.
    pub(super) fn undo(&self, mirrored: Range) {
        let (file, mut rest) = (self.file.attachment(), Some(mirrored));
        while let Some(range) = rest {
            let mut state = self.file.state.lock();
            let (part, kind) = state.locks.get_or_insert_default().held.first_part(range);
            drop(state);
            match kind {
                // Nothing can be done about an outside lock that has come since.
                Some(kind) => _ = H::mirror_lock(file, part, kind),
                None => H::mirror_unlock(file, part),
            }
            rest = range.after(part);
        }
    }

    fn unlock_released(&self) {
        loop {
            let mut state = self.file.state.lock();
            let locks = state.locks.get_or_insert_default();
            let Some(range) = locks.mirror.released.pop_front() else {
                locks.mirror.released.shrink_to_fit();
                return;
            };
            let (part, kind) = locks.held.first_part(range);
            if let Some(rest) = range.after(part) {
                locks.mirror.released.push_front(rest);
            }
            drop(state);
            if kind.is_none() {
                H::mirror_unlock(self.file.attachment(), part);
            }
        }
    }
}

impl<H: Host> Drop for MirrorGuard<'_, H> {
    fn drop(&mut self) {
        let mut state = self.file.state.lock();
        state.locks.get_or_insert_default().mirror.is_guarded = false;
    }
}

impl<H: Host> FileRef<H> {
    /// Like [`with_locked_ranges`](Self::with_locked_ranges), unless there are many or the mirror is
    /// not in step with them. Then it takes a [`MirrorGuard`].
    pub fn with_few_locked_ranges<T>(
        &self,
        work: impl FnOnce(&mut dyn Iterator<Item = (Range, LockKind)>) -> T,
    ) -> Option<T> {
        let state = self.0.state.lock();
        let locks = state.locks.iter();
        let is_quick = (locks.clone()).all(|it| it.mirror.is_idle() && it.held.len() <= BATCH);
        let held = locks.flat_map(|locks| locks.held());
        is_quick.then(|| work(&mut held.map(|(_, range, kind)| (range, kind))))
    }
}

impl<H: Host> StateManager<H> {
    /// Waits for a file's mirror, and unlocks there what has been released. This carries out
    /// [`Effect::UpdateMirror`](crate::Effect::UpdateMirror). Call it where the thread may wait.
    pub async fn update_mirror(&self, file: FileKey) -> Option<MirrorGuard<'_, H>> {
        let file_use = self.files.join_existing(file)?;
        let guard = MirrorGuard {
            file: AsyncGuard::acquire(file_use.share()).await,
            _use: file_use,
        };
        let mut state = guard.file.state.lock();
        let mirror = &mut state.locks.get_or_insert_default().mirror;
        mirror.is_guarded = true;
        if std::mem::take(&mut mirror.is_requested) {
            state.remove_other_user();
        }
        drop(state);
        guard.unlock_released();
        Some(guard)
    }

    /// Asks for an [`Effect::UpdateMirror`](crate::Effect::UpdateMirror), unless one is due.
    pub fn request_mirror_update(&self, file: FileKey) {
        if let Some(file) = self.files.join_existing(file) {
            self.with_locks(&file, |locks| locks.table.mirror.is_requested = true);
        }
    }

    /// Whether a file's mirror is behind its locks, or calls to it may take long.
    pub fn is_mirror_slow(&self, file: &FileRef<H>) -> bool {
        let has_locks = file.0.state.lock().locks.is_some();
        has_locks && self.with_locks(&file.0, |locks| locks.is_mirror_slow())
    }
}
