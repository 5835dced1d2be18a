//! A client whose lease has run out must not block a local program with its mirrored locks.
//!
//! The kernel does not say when someone waits for a lock, but it does say when someone opens the
//! file. So the client keeps its locks only while nobody here has the file open.

use std::collections::HashMap;
use std::sync::Arc;

use futures_lite::future::yield_now;
use nfs4_export::{Excludes, FileLease, Handle, MayWait};
use nfs4_state::{ClientId, FileKey};

use crate::nfs4::service::Service;
use crate::runtime::clock;
use crate::runtime::workers::Task;
use crate::state::host::FileData;
use crate::state::lock_mirror;

pub(super) fn watch_locks(service: &Arc<Service>, client: ClientId, files: Vec<FileKey>) {
    if !service.state.config().mirror_locks || files.is_empty() {
        return;
    }
    Task::start(Arc::clone(service), move |task| async move {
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
            Task::start(Arc::clone(&task.owner), move |task| async move {
                let (service, may_wait) = (&task.owner, task.move_to(disk).await);
                for file in &files {
                    if let Err(disturbed) = guard(service, file, may_wait) {
                        service.state.expire(client, clock::now());
                        if let Some(guard) = disturbed {
                            lock_mirror::unlock_before_dropping(service, file.key(), guard);
                        }
                        return;
                    }
                }
            });
        }
    });
}

/// The error is the guard that a local program has disturbed already, if one could be had.
fn guard(service: &Service, file: &FileData, may_wait: MayWait) -> Result<(), Option<FileLease>> {
    let exports = &service.exports;
    let node = exports.resolve(file.handle.get().ok_or(None)?, may_wait.into());
    let guard = node.and_then(|node| exports.take_lease(&node, Excludes::Everyone, may_wait));
    let guard = guard.map_err(|_| None)?;
    let mut kept = file.courtesy_guard.lock();
    if guard.is_broken() {
        return Err(Some(guard));
    }
    *kept = Some(guard);
    Ok(())
}
