//! Bringing a file's mirror into step with its locks, where that may take long.

use std::sync::Arc;

use nfs4_export::{Error, FileLease, MayWait, OpenAccess};
use nfs4_state::{FileKey, LockKind, MirrorGuard};

use super::convert;
use super::host::ServerHost;
use super::pins::FilePins;
use crate::nfs4::service::Service;
use crate::runtime::log_limit::limited;
use crate::runtime::workers::Task;

pub(crate) fn update_on_worker(service: &Arc<Service>, key: FileKey) {
    Task::start(Arc::clone(service), |task| async move {
        let service = &task.owner;
        let file = service.state.file(key);
        let handle = file.and_then(|file| file.handle.get().cloned());
        let handle = handle.unwrap_or_else(|| service.exports.pseudo_root());
        let may_wait = task.move_to(handle.file_system_index()).await;
        update(service, key, may_wait).await;
    });
}

/// Holds up a local program's open until the locks of the clients that it has ended are gone.
pub(crate) fn unlock_before_dropping(service: &Arc<Service>, key: FileKey, guard: FileLease) {
    Task::start(Arc::clone(service), |task| async move {
        let service = &task.owner;
        let disk = guard.node().handle().file_system_index();
        let may_wait = task.move_to(disk).await;
        service.state.lockers_torn_down(key).await;
        update(service, key, may_wait).await;
        drop(guard);
    });
}

pub(crate) async fn update(service: &Service, key: FileKey, may_wait: MayWait) {
    let Some(guard) = service.state.update_mirror(key).await else {
        return;
    };
    let file = guard.file();
    if file.away.take_unmirrored()
        && let Err(Error::Unavailable | Error::Delay | Error::Searching) =
            restore(service, &guard, may_wait)
    {
        service.disks.reopen_when_back(key, &file);
    }
    if file.locks.needs_writer() && convert::hold_for(file.access()) != OpenAccess::Write {
        let held = guard.locked_ranges();
        (file.locks)
            .stop_needing_writer(held.map(|(range, kind)| convert::locked_range(range, kind)));
    }
    drop(guard);
    FilePins::settle(&file);
}

/// Takes the locks again on a disk that has come back.
fn restore(
    service: &Service,
    guard: &MirrorGuard<'_, ServerHost>,
    may_wait: MayWait,
) -> nfs4_export::Result<()> {
    let (file, exports) = (guard.file(), &service.exports);
    let write = guard
        .locked_ranges()
        .map(|it| it.1 == LockKind::Write)
        .max();
    let (Some(write), Some(handle)) = (write, file.handle.get()) else {
        return Ok(());
    };
    let node = exports.resolve(handle, may_wait.into())?;
    exports.prepare_locks(&file.locks, &node, write, may_wait.into())?;
    let is_refused =
        |&(range, kind): &_| file.locks.lock(convert::locked_range(range, kind)).is_err();
    if guard.locked_ranges().filter(is_refused).count() != 0 {
        limited!(
            warn,
            "a local program has locked inode {} while its disk was away, against a client's lock",
            file.key().inode
        );
    }
    Ok(())
}
