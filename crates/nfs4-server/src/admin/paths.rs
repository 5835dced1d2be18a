//! Finding the paths of files that have state, without hanging along with their disk.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nfs4_export::{Error, Handle};
use nfs4_state::{FileKey, FileRef};

use super::show_path;
use crate::runtime::workers::Task;
use crate::state::{Backend, ServerHost};

/// How long to wait for the next path.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The time for finding all the moved files of one file system.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);
const SEARCH_PAUSE: Duration = Duration::from_millis(2);

/// Leaves out the files that were not found in time.
pub(super) fn find<'a>(
    backend: &Arc<Backend>,
    files: impl Iterator<Item = &'a FileRef<ServerHost>>,
) -> HashMap<FileKey, String> {
    let mut by_file_system: HashMap<usize, HashMap<FileKey, Handle>> = HashMap::new();
    for file in files {
        if let Some(handle) = file.handle.get() {
            let handles = by_file_system.entry(handle.file_system_index());
            handles.or_default().insert(file.key(), handle.clone());
        }
    }
    let (report, reports) = mpsc::channel();
    for (file_system, handles) in by_file_system {
        let report = report.clone();
        Task::start(Arc::clone(backend), |task| async move {
            let may_wait = task.control().move_to(file_system).await;
            let mut searched = Duration::ZERO;
            for (key, handle) in handles {
                let path = loop {
                    let started = Instant::now();
                    match task.owner.exports.path_of(&handle, may_wait) {
                        Err(Error::Searching) if searched < SEARCH_TIMEOUT => {}
                        outcome => break outcome.ok(),
                    }
                    task.control().sleep(SEARCH_PAUSE).await;
                    searched += started.elapsed();
                };
                if report.send((key, path)).is_err() {
                    return;
                }
            }
        });
    }
    drop(report);
    std::iter::from_fn(|| reports.recv_timeout(TIMEOUT).ok())
        .filter_map(|(key, path)| Some((key, show_path(&path?))))
        .collect()
}
