//! The state of one file, shared by all clients.

use std::ops::Deref;

use foldhash::fast::FixedState;

use crate::delegations::FileDelegations;
use crate::locks::FileLocks;
use crate::share::Shares;
use crate::sync::{Arc, ArcMap, AsyncMutex, HasAsyncMutex, Mutex, Rank, assert_unlocked};
use crate::{ClientId, FileKey, Host, LockKind, Modes, Range};

pub(crate) struct File<H: Host> {
    pub(crate) key: FileKey,
    attachment: H::File,
    /// Held by a [`MirrorGuard`](crate::MirrorGuard).
    gate: AsyncMutex,
    pub(crate) state: Mutex<FileState<H>>,
}

impl<H: Host> HasAsyncMutex for File<H> {
    fn gate(&self) -> &AsyncMutex {
        &self.gate
    }
}

pub(crate) struct FileState<H: Host> {
    /// Opens, delegations and changes. At zero the file is on its way out of the table, for good.
    users: usize,
    pub(crate) shares: Shares,
    /// Uses without an open that are under way.
    pub(crate) changes: u32,
    pub(crate) locks: Option<Box<FileLocks<H>>>,
    pub(crate) delegations: FileDelegations<H>,
}

impl<H: Host> FileState<H> {
    /// The caller is a user already.
    pub(crate) fn add_user(&mut self) {
        self.users += 1;
    }

    /// The caller remains a user.
    pub(crate) fn remove_other_user(&mut self) {
        self.users -= 1;
    }
}

impl<H: Host> File<H> {
    pub(crate) fn attachment(&self) -> &H::File {
        &self.attachment
    }

    fn try_join(&self) -> bool {
        let mut state = self.state.lock();
        let live = state.users > 0;
        state.users += usize::from(live);
        live
    }
}

impl<H: Host> Drop for File<H> {
    fn drop(&mut self) {
        // The attachment's destructor may close a descriptor, or call back into the manager.
        assert_unlocked();
    }
}

/// The embedder's attachment to a file. It stays readable even if the file's last state goes.
pub struct FileRef<H: Host>(pub(crate) Arc<File<H>>);

impl<H: Host> FileRef<H> {
    /// Which file it is.
    pub fn key(&self) -> FileKey {
        self.0.key
    }

    /// The most that the file's opens and delegations may do, with those that are being granted.
    pub fn access(&self) -> Modes {
        let state = self.0.state.lock();
        match (state.delegations.is_empty(), state.delegations.has_writer()) {
            (true, _) => state.shares.access(),
            (false, false) => state.shares.access() | Modes::READ,
            (false, true) => Modes::BOTH,
        }
    }

    /// Up to `most` of the clients that have the file open or delegated. One may come twice.
    pub fn clients(&self, most: usize) -> Vec<ClientId> {
        let state = self.0.state.lock();
        let delegated = state.delegations.granted().map(|(it, _)| it.client);
        state.shares.clients().chain(delegated).take(most).collect()
    }

    /// Shows `work` the ranges that are locked. It runs under the file's mutex, as
    /// [`Host::mirror_lock`] does, so that it can bring the mirror into line with them.
    pub fn with_locked_ranges<T>(
        &self,
        work: impl FnOnce(&mut dyn Iterator<Item = (Range, LockKind)>) -> T,
    ) -> T {
        let state = self.0.state.lock();
        let held = state.locks.iter().flat_map(|locks| locks.held());
        work(&mut held.map(|(_, range, kind)| (range, kind)))
    }
}

impl<H: Host> Clone for FileRef<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Host> Deref for FileRef<H> {
    type Target = H::File;

    fn deref(&self) -> &H::File {
        self.0.attachment()
    }
}

/// The files that have state.
pub(crate) struct FileTable<H: Host>(ArcMap<FileKey, File<H>>);

impl<H: Host> FileTable<H> {
    pub(crate) fn new(hasher: FixedState) -> Self {
        Self(ArcMap::new(hasher))
    }

    pub(crate) fn get(&self, key: FileKey) -> Option<Arc<File<H>>> {
        self.0.get(&key)
    }

    pub(crate) fn values(&self) -> Vec<Arc<File<H>>> {
        self.0.values()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Becomes a user of the file, if it has another.
    pub(crate) fn join_existing(&self, key: FileKey) -> Option<FileUse<'_, H>> {
        let file = self.get(key).filter(|file| file.try_join())?;
        Some(FileUse {
            table: self,
            file: Some(file),
        })
    }

    /// Becomes a user of the file, entering it in the table if it has no other.
    pub(crate) fn join(&self, key: FileKey) -> FileUse<'_, H> {
        let joined = |file| FileUse {
            table: self,
            file: Some(file),
        };
        if let Some(file) = self.join_existing(key) {
            return file;
        }
        let state = FileState {
            users: 1,
            shares: Shares::default(),
            changes: 0,
            locks: None,
            delegations: FileDelegations::new(),
        };
        let new = Arc::new(File {
            key,
            attachment: H::File::default(),
            gate: AsyncMutex::new(),
            state: Mutex::new(Rank::File, state),
        });
        loop {
            match self.0.try_insert(key, &new) {
                Ok(()) => return joined(new),
                Err(file) if file.try_join() => return joined(file),
                Err(dying) => self.0.remove(&key, &dying),
            };
        }
    }

    /// Ends one use of the file, after `last_change`.
    pub(crate) fn leave(&self, file: &Arc<File<H>>, last_change: impl FnOnce(&mut FileState<H>)) {
        let mut state = file.state.lock();
        last_change(&mut state);
        state.users -= 1;
        let unused = state.users == 0;
        drop(state);
        if unused {
            self.0.remove(&file.key, file);
        }
    }
}

/// One use of a file, which ends on drop unless a stateid takes it over.
pub(crate) struct FileUse<'a, H: Host> {
    table: &'a FileTable<H>,
    /// Only `keep` takes it.
    file: Option<Arc<File<H>>>,
}

impl<H: Host> FileUse<'_, H> {
    pub(crate) fn share(&self) -> Arc<File<H>> {
        self.file.clone().expect("keeping a use consumes it")
    }

    /// Leaves it to the caller to call [`FileTable::leave`].
    pub(crate) fn keep(mut self) -> Arc<File<H>> {
        self.file.take().expect("a use is kept once")
    }
}

impl<H: Host> Deref for FileUse<'_, H> {
    type Target = File<H>;

    fn deref(&self) -> &File<H> {
        self.file.as_ref().expect("keeping a use consumes it")
    }
}

impl<H: Host> Drop for FileUse<'_, H> {
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            self.table.leave(file, |_| ());
        }
    }
}
