//! Recalling the delegations of directories that local programs have changed.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nfs4_export::BackgroundTasks;
use tokio::net::unix::pipe::Receiver;

use crate::state::Backend;

/// The pause after the queue is emptied, so that not each of the server's own changes is read
/// singly. The kernel merges those meanwhile.
const PAUSE: Duration = Duration::from_millis(5);

/// A panic in the task ends the server, or a client would go on trusting a changed directory.
pub(super) fn start_recalling(
    backend: Arc<Backend>,
    background: &BackgroundTasks,
) -> io::Result<()> {
    let Some(watcher) = backend.exports.directory_watcher() else {
        return Ok(());
    };
    // It is no pipe, but is polled like one, and `AsyncFd` needs `unsafe`.
    let queue = Receiver::from_owned_fd_unchecked(watcher.as_fd().try_clone_to_owned()?)?;
    let task = background.fail_on_panic("directories");
    tokio::spawn(async move {
        let _task = task;
        let recall = || match backend.recall_changed_directories() {
            true => Ok(()),
            false => Err(io::ErrorKind::WouldBlock.into()),
        };
        while queue.readable().await.is_ok() {
            while queue.try_io(recall).is_ok() {
                tokio::task::coop::consume_budget().await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    });
    Ok(())
}
