//! The state of each file, which all clients share: its shares, byte-range locks and delegations.
//!
//! One mutex for each [`File`] guards all three, so a check for conflicts and the grant that follows
//! are one step. Start at [`File::try_access`]. A file names clients by ID, and knows nothing of leases.

mod backoff;
mod delegations;
mod opens;
mod recalls;
mod shares;
mod table;

use crate::lock::{BATCH, FileLocks, ListedLock, LockEditor, LockManager, LockSpec};
use crate::sync::{Arc, AsyncMutex, Mutex, assert_unlocked};
use crate::types::*;
use delegations::FileDelegations;
use opens::FileOpens;
use shares::Shares;

pub(crate) use delegations::{Delegation, LastUse};
pub(crate) use opens::Listed;
pub(crate) use recalls::Recalls;
pub(crate) use table::{FileTable, FileUse};

#[derive(derive_more::AsRef)]
pub(crate) struct File<H: Host> {
    pub(crate) key: FileKey,
    pub(crate) attachment: H::File,
    /// Held by a `MirrorGuard`.
    #[as_ref]
    mirror_mutex: AsyncMutex,
    state: Mutex<FileState<H>>,
}

#[derive_where::derive_where(Default)]
struct FileState<H: Host> {
    /// Opens, delegations and changes. At zero the file leaves the table, and cannot be joined again.
    users: usize,
    opens: FileOpens,
    shares: Shares,
    /// Operations in progress that use the file without an open. They prevent a delegation.
    changes: u32,
    locks: Option<Box<FileLocks<H>>>,
    delegations: FileDelegations<H>,
}

/// The use that a request is about to make of a file.
#[derive(Clone, Copy, derive_more::Constructor)]
pub(crate) struct FileAccess {
    /// The client, if known. Its own delegation is no conflict.
    pub(crate) client: Option<ClientId>,
    /// `Read` conflicts with a write delegation, and `Write` with any.
    pub(crate) kind: LockKind,
    pub(crate) share: Share,
    pub(crate) now: Time,
}

/// The clients whose state conflicts with a [`FileAccess`].
pub(crate) enum Conflicting {
    Shares(Vec<ClientId>),
    /// These delegations have been recalled.
    Delegations(Vec<ClientId>),
}

impl<H: Host> File<H> {
    /// Runs `grant` under the file's mutex, unless an open or a delegation conflicts with `access`.
    fn try_access<T>(
        &self,
        access: FileAccess,
        recalls: &Recalls<H>,
        grant: impl FnOnce(&mut FileState<H>) -> T,
    ) -> Result<T, Conflicting> {
        let mut state = self.state.lock();
        if state.shares.conflicts(access.share, Share::default()) {
            let holders = state.shares.conflicting_clients(access.share);
            return Err(Conflicting::Shares(holders));
        }
        if state.delegations.may_conflict(access.kind) {
            let holders = state.delegations.recall(access.client, recalls, access.now);
            if !holders.is_empty() {
                return Err(Conflicting::Delegations(holders));
            }
        }
        Ok(grant(&mut state))
    }

    /// Reserves a share for an OPEN, if `check` succeeds under the same hold of the mutex.
    pub(crate) fn try_reserve(
        &self,
        client: ClientId,
        access: FileAccess,
        recalls: &Recalls<H>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<Result<()>, Conflicting> {
        self.try_access(access, recalls, |state| {
            check().map(|()| state.shares.add(client, access.share))
        })
    }

    /// Prevents a delegation until [`end_change`](Self::end_change).
    pub(crate) fn try_begin_change(
        &self,
        access: FileAccess,
        recalls: &Recalls<H>,
    ) -> Result<(), Conflicting> {
        self.try_access(access, recalls, |state| state.changes += 1)
    }

    pub(crate) fn end_change(&self) {
        self.state.lock().changes -= 1;
    }

    /// Finds a lock that conflicts with `spec`. The holder of a write delegation keeps its locks to
    /// itself, so that delegation is recalled first (RFC 8881 section 10.4.2).
    pub(crate) fn try_test_lock(
        &self,
        spec: LockSpec<'_>,
        recalls: &Recalls<H>,
        now: Time,
    ) -> Result<Option<Conflict>, Conflicting> {
        let client = Some(spec.owner.client);
        let access = FileAccess::new(client, LockKind::Read, Share::default(), now);
        self.try_access(access, recalls, |state| {
            let held = state.locks.as_ref()?.held();
            held.conflict(spec.owner, spec.range, spec.kind)
        })
    }

    /// The clients whose shares conflict with `wanted`, if any share other than `own` does.
    pub(crate) fn share_conflict(&self, wanted: Share, own: Share) -> Option<Vec<ClientId>> {
        let shares = &self.state.lock().shares;
        let conflicts = shares.conflicts(wanted, own);
        conflicts.then(|| shares.conflicting_clients(wanted))
    }

    /// Whether the client has an open or a delegation, or is being granted one.
    pub(crate) fn is_held_by(&self, client: ClientId) -> bool {
        let state = self.state.lock();
        state.shares.has_client(client) || state.delegations.has_client(client)
    }

    /// The users of each client's delegation.
    pub(crate) fn delegated_users(&self) -> Vec<(ClientId, Users)> {
        let delegations = &self.state.lock().delegations;
        Vec::from_iter(
            delegations
                .granted()
                .map(|it| (it.client, it.users.clone())),
        )
    }

    /// Exchanges some of a client's shares for another, in one step.
    pub(crate) fn replace_shares(&self, client: ClientId, old: &[Share], new: Option<Share>) {
        let shares = &mut self.state.lock().shares;
        new.into_iter().for_each(|share| shares.add(client, share));
        old.iter().for_each(|&share| shares.remove(client, share));
    }

    /// Gives `None` for a file that has never had a lock.
    pub(crate) fn read_locks<T>(&self, read: impl FnOnce(&FileLocks<H>) -> T) -> Option<T> {
        self.state.lock().locks.as_deref().map(read)
    }

    /// Runs `edit` under the file's mutex. If that leaves the mirror behind, asks for its update.
    pub(crate) fn edit_locks<T>(
        &self,
        manager: &LockManager<H>,
        edit: impl FnOnce(&mut LockEditor<'_, H>) -> T,
    ) -> T {
        let mut state = self.state.lock();
        let locks = state.locks.get_or_insert_default();
        let was_requested = locks.mirror.is_requested();
        let outcome = edit(&mut LockEditor {
            manager,
            file: self.key,
            attachment: &self.attachment,
            locks,
        });
        match (was_requested, locks.mirror.is_requested()) {
            (false, true) => {
                state.users += 1;
                manager.send_mirror_update(self.key);
            }
            // The update that has begun is a user itself.
            (true, false) => state.users -= 1,
            _ => {}
        }
        outcome
    }

    /// The locks that are held, read a batch at a time.
    pub(crate) fn held_locks(&self) -> impl Iterator<Item = ListedLock> {
        let mut cursor = Some((0, 0));
        let batches = std::iter::from_fn(move || {
            let from = cursor?;
            let (batch, next) = self.read_locks(|locks| locks.held().batch(from))?;
            cursor = next;
            Some(batch)
        });
        batches.flatten()
    }
}

impl<H: Host> Drop for File<H> {
    fn drop(&mut self) {
        // The attachment's destructor may close a descriptor, or call back into the manager.
        assert_unlocked();
    }
}

/// A file that has state. It dereferences to the server's attachment, which stays readable even if
/// the file's last state ends.
#[derive_where::derive_where(Clone)]
pub struct FileRef<H: Host>(pub(crate) Arc<File<H>>);

impl<H: Host> FileRef<H> {
    /// The file's identity.
    pub fn key(&self) -> FileKey {
        self.0.key
    }

    /// The union of the access of the file's opens and delegations, with those being granted.
    pub fn access(&self) -> Modes {
        let state = self.0.state.lock();
        match (state.delegations.is_empty(), state.delegations.has_writer()) {
            (true, _) => state.shares.access(),
            (false, false) => state.shares.access() | Modes::READ,
            (false, true) => Modes::BOTH,
        }
    }

    /// Up to `most` of the clients that have the file open or delegated. A client may come twice.
    pub fn clients(&self, most: usize) -> Vec<ClientId> {
        let state = self.0.state.lock();
        let delegated = state.delegations.granted().map(|it| it.client);
        state.shares.clients().chain(delegated).take(most).collect()
    }

    /// Calls `work` with the locked ranges. It runs under the file's mutex, as [`Host::mirror_lock`]
    /// does, so it may change the mirror. Gives `None` if the ranges are many or the mirror is
    /// behind: then take a [`MirrorGuard`](crate::mirror::MirrorGuard).
    pub fn with_few_locked_ranges<T>(
        &self,
        work: impl FnOnce(&mut dyn Iterator<Item = (Range, LockKind)>) -> T,
    ) -> Option<T> {
        let locks = &self.0.state.lock().locks;
        let is_quick = (locks.iter()).all(|it| it.mirror.is_idle() && it.held().len() <= BATCH);
        is_quick.then(|| work(&mut locks.iter().flat_map(|it| it.held().iter())))
    }
}

impl<H: Host> std::ops::Deref for FileRef<H> {
    type Target = H::File;

    fn deref(&self) -> &H::File {
        &self.0.attachment
    }
}
