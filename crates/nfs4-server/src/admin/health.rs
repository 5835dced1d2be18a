//! Health checks. Each export has at most one running, however often its health is asked for.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nfs4_export::{BlockingPool, Exports, InodeKey, ServedExport};
use parking_lot::{Condvar, Mutex};

use super::report::{ExportHealth, NOT_ANSWERED};
use super::show_path;

/// A result is reused for this long, so that requests for health cannot keep the disks syncing.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How many checks run at a time: on one file system, and on all those that are not slow.
const CONCURRENT_CHECKS: usize = 16;
const SLOW_AFTER: Duration = Duration::from_millis(5);

/// They are keyed by path and root, so that a disk that replaces a hung one gets a new check.
#[derive(Default)]
pub(super) struct Checks {
    all: Mutex<HashMap<(PathBuf, InodeKey), Arc<Check>>>,
    /// Held while checks are started, which waits a little for slow disks. It comes before `all`.
    starting: Mutex<()>,
}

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
    pub(super) fn run(&self, exports: &Exports, timeout: Duration) -> Vec<ExportHealth> {
        let (starting, threads) = (self.starting.lock(), exports.threads());
        let mut checks = self.all.lock();
        checks.retain(|_, it| it.queued.elapsed() < FRESH_FOR || it.outcome.lock().is_none());
        let mut file_systems: HashMap<_, _> = (checks.values())
            .map(|it| (it.file_system.index, Arc::clone(&it.file_system)))
            .collect();
        drop(checks);
        let (mut running, mut released): (Vec<(_, Arc<Check>)>, _) = (Vec::new(), Vec::new());
        for export in exports.served() {
            if exports.is_kept_closed(&export) && self.running(&export).is_none() {
                let (path, failure) = (show_path(&export.spec.path), None);
                released.push(ExportHealth { path, failure });
                continue;
            }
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
            let mut checks = self.all.lock();
            let check = checks.entry((path, export.root.key()));
            let check = check.or_insert_with(|| Check::start(export, file_system));
            running.push((shown, Arc::clone(check)));
        }
        drop(starting);
        let conclude = |(path, check): (_, Arc<Check>)| ExportHealth {
            path,
            failure: check.wait(timeout).err(),
        };
        running.into_iter().map(conclude).chain(released).collect()
    }

    fn running(&self, export: &ServedExport) -> Option<Arc<Check>> {
        let key = (export.spec.path.clone(), export.root.key());
        let check = self.all.lock().get(&key).cloned()?;
        let is_running = check.outcome.lock().is_none();
        is_running.then_some(check)
    }

    /// The exports whose checks have gone unanswered for `timeout`, and for how long. It does not wait.
    pub(super) fn hung(&self, exports: &Exports, timeout: Duration) -> Vec<(PathBuf, Duration)> {
        let hung = exports.served().into_iter().filter_map(|export| {
            let time = self.running(&export)?.unanswered_since().elapsed();
            (time >= timeout).then(|| (export.spec.path.clone(), time))
        });
        hung.collect()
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
