//! Finding the paths of files, without hanging along with their disk.

use std::collections::HashMap;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use nfs4_export::{Error, FileLocation, Handle, InodeKey};
use parking_lot::Mutex;

use super::Admin;
use crate::runtime::workers::Task;

/// The time for finding all the moved files of one file system.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);
const SEARCH_PAUSE: Duration = Duration::from_millis(2);
/// A file system that has this many tasks past their deadlines is taken to hang, and gets no more.
const MAX_OVERDUE: usize = 4;

/// The deadlines of the running tasks, by file system.
#[derive(Default)]
pub(super) struct Deadlines(Mutex<HashMap<usize, Vec<Weak<Instant>>>>);

impl Deadlines {
    /// The task keeps the result until it ends.
    fn admit(&self, file_system: usize, deadline: Instant) -> Option<Arc<Instant>> {
        let (mut all, now) = (self.0.lock(), Instant::now());
        let running = all.entry(file_system).or_default();
        running.retain(|it| it.strong_count() != 0);
        let overdue = running
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|it| **it <= now);
        let deadline = (overdue.count() < MAX_OVERDUE).then(|| Arc::new(deadline))?;
        running.push(Arc::downgrade(&deadline));
        Some(deadline)
    }
}

/// Gives `None` for a file that is gone or whose disk is unmounted, and leaves out those that were
/// not found within `timeout`.
pub(super) fn find<'a>(
    admin: &Admin,
    handles: impl Iterator<Item = &'a Handle>,
    timeout: Duration,
) -> HashMap<InodeKey, Option<FileLocation>> {
    let (backend, mut found) = (admin.backend(), HashMap::new());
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
        let Some(deadline) = admin.path_deadlines.admit(file_system, deadline) else {
            continue;
        };
        let report = report.clone();
        Task::start(Arc::clone(backend), move |task| async move {
            let may_wait = task.control().move_to(file_system).await;
            let mut searched = Duration::ZERO;
            for handle in handles.iter().take_while(|_| Instant::now() < *deadline) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_gets_no_more_tasks_while_several_are_overdue() {
        let (deadlines, past) = (Deadlines::default(), Instant::now());
        let later = past + Duration::from_secs(3600);
        let punctual = Vec::from_iter((0..10).filter_map(|_| deadlines.admit(0, later)));
        let mut overdue = Vec::from_iter((0..10).filter_map(|_| deadlines.admit(0, past)));
        assert_eq!((punctual.len(), overdue.len()), (10, MAX_OVERDUE));
        assert!(deadlines.admit(1, later).is_some());
        overdue.pop();
        assert!(deadlines.admit(0, later).is_some());
    }
}
