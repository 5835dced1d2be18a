//! Health checks. Each export has at most one running, however often its health is asked for.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nfs4_export::{BlockingPool, InodeKey, ServedExport, Threads};
use parking_lot::{Condvar, Mutex};

use super::report::{ExportHealth, NOT_ANSWERED};
use super::show_path;

/// A result is reused for this long, so that requests for health cannot keep the disks syncing.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How many checks run at a time: on one file system, and on all those that are not slow.
const CONCURRENT_CHECKS: usize = 16;
const SLOW_AFTER: Duration = Duration::from_millis(5);

/// Keyed by path and root, so that a disk that replaces a hung one gets a new check.
#[derive(Default)]
pub(super) struct Checks(Mutex<HashMap<(PathBuf, InodeKey), Arc<Check>>>);

struct FileSystem {
    index: usize,
    pool: Arc<BlockingPool>,
    last_answer: Mutex<Instant>,
}

struct Check {
    file_system: Arc<FileSystem>,
    queued: Instant,
    started: OnceLock<Instant>,
    outcome: Mutex<Option<Result<(), String>>>,
    ended: Condvar,
}

impl Checks {
    pub(super) fn run(
        &self,
        exports: Vec<ServedExport>,
        threads: &Threads,
        timeout: Duration,
    ) -> Vec<ExportHealth> {
        let mut checks = self.0.lock();
        checks.retain(|_, it| it.queued.elapsed() < FRESH_FOR || it.outcome.lock().is_none());
        let mut file_systems: HashMap<_, _> = (checks.values())
            .map(|it| (it.file_system.index, Arc::clone(&it.file_system)))
            .collect();
        let mut running: Vec<(_, Arc<Check>)> = Vec::new();
        for export in exports {
            if let Some(earlier) = running.len().checked_sub(CONCURRENT_CHECKS) {
                let (_, earlier) = &running[earlier];
                earlier.wait_until(earlier.queued + SLOW_AFTER);
            }
            let (path, index) = (export.spec.path.clone(), export.root.file_system_index());
            let file_system = file_systems.entry(index).or_insert_with(|| {
                Arc::new(FileSystem {
                    index,
                    pool: BlockingPool::for_closures(threads, Some(c"health"), CONCURRENT_CHECKS),
                    last_answer: Mutex::new(Instant::now()),
                })
            });
            let shown = show_path(&path);
            let check = checks.entry((path, export.root.key()));
            let check = check.or_insert_with(|| Check::start(export, file_system));
            running.push((shown, Arc::clone(check)));
        }
        drop(checks);
        let conclude = |(path, check): (_, Arc<Check>)| ExportHealth {
            path,
            failure: check.wait(timeout).err(),
        };
        running.into_iter().map(conclude).collect()
    }
}

impl Check {
    fn start(export: ServedExport, file_system: &Arc<FileSystem>) -> Arc<Self> {
        let check = Arc::new(Self {
            file_system: Arc::clone(file_system),
            queued: Instant::now(),
            started: OnceLock::new(),
            outcome: Mutex::default(),
            ended: Condvar::new(),
        });
        let running = Arc::clone(&check);
        file_system.pool.submit(Box::new(move || {
            running.started.get_or_init(Instant::now);
            let outcome = export.check_health().map_err(|error| error.to_string());
            *running.file_system.last_answer.lock() = Instant::now();
            *running.outcome.lock() = Some(outcome);
            running.ended.notify_all();
        }));
        check
    }

    /// The time in the queue does not count while the file system answers other checks.
    fn unanswered_since(&self) -> Instant {
        let in_queue = || self.queued.max(*self.file_system.last_answer.lock());
        self.started.get().copied().unwrap_or_else(in_queue)
    }

    fn wait_until(&self, deadline: Instant) -> Option<Result<(), String>> {
        let mut outcome = self.outcome.lock();
        self.ended
            .wait_while_until(&mut outcome, |outcome| outcome.is_none(), deadline);
        outcome.clone()
    }

    fn wait(&self, timeout: Duration) -> Result<(), String> {
        loop {
            let since = self.unanswered_since();
            match self.wait_until(since + timeout) {
                Some(outcome) => return outcome,
                None if self.unanswered_since() > since => {}
                None => {
                    let seconds = since.elapsed().as_secs();
                    return Err(format!("{NOT_ANSWERED} for {seconds} s"));
                }
            }
        }
    }
}
