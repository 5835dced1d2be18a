//! Making clients' byte-range locks exclude programs outside the server, for example with `fcntl`.
//!
//! With [`Config::mirror_locks`](crate::Config::mirror_locks), the manager calls
//! [`Host::mirror_lock`] before it grants a lock, and [`Host::mirror_unlock`] after a release. So the
//! *mirror* always has at least the locks that clients hold.
//!
//! Those calls run under the file's mutex. With
//! [`Config::defer_long_work`](crate::Config::defer_long_work), a file that has over 128 ranges or
//! whose [mirror may wait](Host::mirror_may_wait) is *slow*: its calls run under a [`MirrorGuard`]
//! instead, and its releases are queued for an [`Effect::UpdateMirror`](crate::Effect::UpdateMirror).

use crate::file::{File, FileRef, FileUse};
use crate::lock::{FileLocks, LockManager};
use crate::manager::StateManager;
use crate::sync::AsyncGuard;
use crate::types::{ClientId, FileKey, Host, LockKind, Range};

impl<H: Host> StateManager<H> {
    /// Waits for a file's mirror, and unlocks the released ranges there. This carries out
    /// [`Effect::UpdateMirror`](crate::Effect::UpdateMirror). Call it on a thread that may block.
    pub async fn update_mirror(&self, file: FileKey) -> Option<MirrorGuard<'_, H>> {
        let file_use = self.files.join_existing(file)?;
        let guard = MirrorGuard {
            file: AsyncGuard::acquire(file_use.clone()).await,
            _use: file_use,
            locks: &self.locks,
        };
        guard.edit(|it| it.mirror.begin_update());
        while let Some((released, kind)) = guard.edit(FileLocks::next_released) {
            if kind.is_none() {
                H::mirror_unlock(&guard.file.attachment, released);
            }
        }
        Some(guard)
    }

    /// Asks for an [`Effect::UpdateMirror`](crate::Effect::UpdateMirror), unless one is due.
    pub fn request_mirror_update(&self, file: FileKey) {
        if let Some(file) = self.files.join_existing(file) {
            file.edit_locks(&self.locks, |it| it.locks.mirror.request_update());
        }
    }

    /// Whether a file's mirror is behind its locks, or calls to it may take long.
    pub fn is_mirror_slow(&self, FileRef(file): &FileRef<H>) -> bool {
        file.read_locks(|_| ()).is_some() && file.edit_locks(&self.locks, |it| it.is_mirror_slow())
    }
}

/// The sole right to call a file's mirror and to grant its locks. Locks can still be released.
#[must_use]
pub struct MirrorGuard<'a, H: Host> {
    file: AsyncGuard<File<H>>,
    _use: FileUse<'a, H>,
    locks: &'a LockManager<H>,
}

impl<H: Host> MirrorGuard<'_, H> {
    /// The file.
    pub fn file(&self) -> FileRef<H> {
        FileRef(self.file.clone())
    }

    /// The ranges that are locked.
    pub fn locked_ranges(&self) -> impl Iterator<Item = (Range, LockKind)> {
        self.file.held_locks().map(|it| (it.range, it.kind))
    }

    /// The ranges that are locked, each with its holder.
    pub fn locks(&self) -> impl Iterator<Item = (ClientId, Range, LockKind)> {
        (self.file.held_locks()).map(|it| (it.owner.client, it.range, it.kind))
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut FileLocks<H>) -> T) -> T {
        self.file.edit_locks(self.locks, |it| edit(it.locks))
    }

    /// Undoes the mirroring of a lock that was not granted, and that may have replaced held locks.
    pub(crate) fn undo(&self, mirrored: Range) {
        let mut rest = Some(mirrored);
        while let Some(range) = rest {
            let (part, kind) = self.edit(|it| it.held().first_part(range));
            match kind {
                // Nothing can be done about an outside lock that has come since.
                Some(kind) => _ = H::mirror_lock(&self.file.attachment, part, kind),
                None => H::mirror_unlock(&self.file.attachment, part),
            }
            rest = range.after(part);
        }
    }
}

impl<H: Host> Drop for MirrorGuard<'_, H> {
    fn drop(&mut self) {
        self.edit(|it| it.mirror.end_update());
    }
}
