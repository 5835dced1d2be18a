//! A courtesy client, whose lease has run out, must not block a local program with its mirrored
//! locks.
//!
//! The kernel does not report a wait for a lock, but a kernel lease reports an open. So the client
//! keeps its locks only while no local program has the file open.

use std::collections::HashMap;
use std::sync::Arc;

use futures_lite::future::yield_now;
use nfs4_export::{Excludes, Exports, FileLease, Handle, MayWait};
use nfs4_state::{ClientId, FileKey};

use crate::runtime::clock;
use crate::runtime::workers::Task;
use crate::state::{Backend, FileData, LockMirror};

pub(super) fn watch_locks(
    backend: &Arc<Backend>,
    mirror: &Arc<LockMirror>,
    client: ClientId,
    files: Vec<FileKey>,
) {
    if !backend.state.config().mirror_locks || files.is_empty() {
        return;
    }
    let mirror = Arc::clone(mirror);
    Task::start(Arc::clone(backend), move |task| async move {
        // There may be many files.
        yield_now().await;
        let mut by_disk = HashMap::<_, Vec<_>>::new();
        for file in files.into_iter().filter_map(|it| task.owner.state.file(it)) {
            if let Some(disk) = file.handle.get().map(Handle::file_system_index) {
                by_disk.entry(disk).or_default().push(file);
            }
        }
        // A disk that hangs must not leave the locks on the others unwatched.
        for (disk, files) in by_disk {
            let mirror = Arc::clone(&mirror);
            Task::start(Arc::clone(&task.owner), move |task| async move {
                let (backend, may_wait) = (&task.owner, task.control().move_to(disk).await);
                for file in &files {
                    if let Err(broken) = take_lease(&backend.exports, file, may_wait) {
                        backend.state.clients().expire(client, clock::now());
                        if let Some(lease) = broken {
                            mirror.unlock_before_dropping(file.key(), lease);
                        }
                        return;
                    }
                }
            });
        }
    });
}

/// Takes a kernel lease. The error holds the lease if it was taken, but is already broken.
fn take_lease(
    exports: &Exports,
    file: &FileData,
    may_wait: MayWait,
) -> Result<(), Option<FileLease>> {
    let node = exports.resolve(file.handle.get().ok_or(None)?, may_wait.into());
    let lease = node.and_then(|node| exports.take_lease(&node, Excludes::Everyone, may_wait));
    let lease = lease.map_err(|_| None)?;
    file.keep_courtesy_lease(lease).map_err(Some)
}
