//! Finding the paths of files, without hanging along with their disk.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nfs4_export::{Error, FileLocation, Handle, InodeKey};

use crate::runtime::workers::Task;
use crate::state::Backend;

/// The time for finding all the moved files of one file system.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);
const SEARCH_PAUSE: Duration = Duration::from_millis(2);

/// Gives `None` for a file that is gone or whose disk is unmounted, and leaves out those that were
/// not found within `timeout`.
pub(super) fn find<'a>(
    backend: &Arc<Backend>,
    handles: impl Iterator<Item = &'a Handle>,
    timeout: Duration,
) -> HashMap<InodeKey, Option<FileLocation>> {
    let mut found = HashMap::new();
    let mut by_file_system: HashMap<usize, Vec<Handle>> = HashMap::new();
    for (key, handle) in HashMap::<_, _>::from_iter(handles.map(|it| (it.key(), it))) {
        match backend.exports.cached_location(handle) {
            Some(location) => drop(found.insert(key, Some(location))),
            None => (by_file_system
                .entry(handle.file_system_index())
                .or_default())
            .push(handle.clone()),
        }
    }
    let deadline = Instant::now() + timeout;
    let (report, reports) = mpsc::channel();
    for (file_system, handles) in by_file_system {
        let report = report.clone();
        Task::start(Arc::clone(backend), move |task| async move {
            let may_wait = task.control().move_to(file_system).await;
            let mut searched = Duration::ZERO;
            for handle in handles.iter().take_while(|_| Instant::now() < deadline) {
                loop {
                    let started = Instant::now();
                    match task.owner.exports.find_location(handle, may_wait) {
                        Err(Error::Searching) if searched < SEARCH_TIMEOUT => {}
                        Err(Error::Searching | Error::Delay) => break,
                        outcome => break drop(report.send((handle.key(), outcome.ok()))),
                    }
                    task.control().sleep(SEARCH_PAUSE).await;
                    searched += started.elapsed();
                }
            }
        });
    }
    drop(report);
    let left = || deadline.saturating_duration_since(Instant::now());
    found.extend(std::iter::from_fn(|| reports.recv_timeout(left()).ok()));
    found
}
