//! Updating the OFD locks that mirror a file's byte-range locks, where that needs a worker.

use std::collections::BTreeSet;
use std::sync::Arc;

use derive_more::Constructor;
use nfs4_export::{Error, FileLease, MayWait, OpenAccess};
use nfs4_state::mirror::MirrorGuard;
use nfs4_state::{ClientId, FileKey};

use super::pins::FilePins;
use super::{Backend, DescriptorSweeper, ServerHost, convert, show_client, show_file};
use crate::runtime::limited;
use crate::runtime::workers::Task;

#[derive(Constructor)]
pub(crate) struct LockMirror {
    sweeper: Arc<DescriptorSweeper>,
    backend: Arc<Backend>,
}

impl LockMirror {
    pub(crate) fn update_on_worker(self: &Arc<Self>, key: FileKey) {
        let mirror = Arc::clone(self);
        Task::start(Arc::clone(&self.backend), |task| async move {
            let backend = &task.owner;
            let file = backend.state.file(key);
            let handle = file.and_then(|file| file.handle.get().cloned());
            let handle = handle.unwrap_or_else(|| backend.exports.pseudo_root());
            let may_wait = task.control().move_to(handle.file_system_index()).await;
            mirror.update(key, may_wait).await;
        });
    }

    /// Keeps `lease`, and so blocks a local program's open, until the locks of the clients that the
    /// open has expired are gone.
    pub(crate) fn unlock_before_dropping(self: &Arc<Self>, key: FileKey, lease: FileLease) {
        let mirror = Arc::clone(self);
        Task::start(Arc::clone(&self.backend), |task| async move {
            let backend = &task.owner;
            let disk = lease.node().handle().file_system_index();
            let may_wait = task.control().move_to(disk).await;
            backend.state.clients().lockers_torn_down(key).await;
            mirror.update(key, may_wait).await;
            drop(lease);
        });
    }

    pub(crate) async fn update(&self, key: FileKey, may_wait: MayWait) {
        let Some(guard) = self.backend.state.update_mirror(key).await else {
            return;
        };
        let file = guard.file();
        if file.unavailable.take_unmirrored()
            && let Err(Error::Unavailable | Error::Delay | Error::Searching) =
                restore(&self.backend, &guard, may_wait)
        {
            self.sweeper.reopen_when_back(key, &file);
        }
        if file.locks.needs_writer() && convert::open_access(file.access()) != OpenAccess::Write {
            file.stop_needing_writer(guard.locked_ranges());
        }
        drop(guard);
        FilePins::unpin_unused(&file);
    }
}

/// Takes the locks again on a disk that has come back.
fn restore(
    backend: &Backend,
    guard: &MirrorGuard<'_, ServerHost>,
    may_wait: MayWait,
) -> nfs4_export::Result<()> {
    let (file, exports) = (guard.file(), &backend.exports);
    let needs = guard.locked_ranges().map(|it| convert::lock_access(it.1));
    let (Some(access), Some(handle)) = (needs.max(), file.handle.get()) else {
        return Ok(());
    };
    let node = exports.resolve(handle, may_wait.into())?;
    exports.prepare_locks(&file.locks, &node, access, may_wait.into())?;
    let is_refused =
        |&(_, range, kind): &_| file.locks.lock(convert::locked_range(range, kind)).is_err();
    let refused = guard.locks().filter(is_refused);
    // Every lock is tried, and each client is named once.
    for client in BTreeSet::from_iter(refused.map(|(client, ..)| client.0)) {
        limited!(
            warn,
            "a local program has locked {} while its disk was away, against a lock of {}",
            show_file(exports, handle, Some(&node)),
            show_client(&backend.state, ClientId(client))
        );
    }
    Ok(())
}
