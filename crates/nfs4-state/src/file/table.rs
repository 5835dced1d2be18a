//! The files that have state, in a sharded map. A file is there for as long as it has a user.

use super::opens::ListedOpen;
use super::{Delegation, File, FileState};
use crate::sync::{Arc, ArcMap, AsyncMutex, FixedState, Mutex, Rank};
use crate::types::{FileKey, Host, Share};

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
        let file = Some(self.get(key).filter(|file| try_join(file))?);
        Some(FileUse { table: self, file })
    }

    /// Becomes a user of the file, entering it in the table if it has no other.
    pub(crate) fn join(&self, key: FileKey) -> FileUse<'_, H> {
        if let Some(file) = self.join_existing(key) {
            return file;
        }
        let state = FileState {
            users: 1,
            ..FileState::default()
        };
        let new = Arc::new(File {
            key,
            attachment: H::File::default(),
            mirror_mutex: AsyncMutex::new(),
            state: Mutex::new(Rank::File, state),
        });
        let file = loop {
            match self.0.try_insert(key, &new) {
                Ok(()) => break Some(new),
                Err(file) if try_join(&file) => break Some(file),
                Err(unused) => self.0.remove(&key, &unused),
            };
        };
        FileUse { table: self, file }
    }

    /// Ends an open's use of the file.
    pub(crate) fn remove_open(&self, file: &Arc<File<H>>, open: ListedOpen, share: Share) {
        self.leave(file, |state| {
            state.opens.remove(open);
            state.shares.remove(open.0, share);
        });
    }

    /// Ends a delegation's use of its file.
    pub(crate) fn remove_delegation(&self, delegation: &Delegation<H>) {
        let Delegation { file, client, .. } = delegation;
        self.leave(file, |state| state.delegations.remove(*client));
    }

    fn leave(&self, file: &Arc<File<H>>, last_change: impl FnOnce(&mut FileState<H>)) {
        let mut state = file.state.lock();
        last_change(&mut state);
        state.users -= 1;
        let is_unused = state.users == 0;
        drop(state);
        if is_unused {
            self.0.remove(&file.key, file);
        }
    }
}

fn try_join<H: Host>(file: &File<H>) -> bool {
    let mut state = file.state.lock();
    let is_used = state.users > 0;
    state.users += usize::from(is_used);
    is_used
}

/// One use of a file, which ends on drop unless an open takes it over.
pub(crate) struct FileUse<'a, H: Host> {
    table: &'a FileTable<H>,
    /// `None` once an open has taken it over.
    file: Option<Arc<File<H>>>,
}

impl<H: Host> FileUse<'_, H> {
    /// Hands the use over to an open, which must call [`FileTable::remove_open`].
    pub(crate) fn hand_over(&mut self) -> Arc<File<H>> {
        self.file.take().expect("a use is handed over once")
    }
}

impl<H: Host> std::ops::Deref for FileUse<'_, H> {
    type Target = Arc<File<H>>;

    fn deref(&self) -> &Arc<File<H>> {
        self.file.as_ref().expect("the use has been handed over")
    }
}

impl<H: Host> Drop for FileUse<'_, H> {
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            self.table.leave(file, |_| ());
        }
    }
}
