//! Exercising the exports, with at most one thread in each however often it is asked for.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nfs4_export::{FileKey, ServedExport};
use parking_lot::{Condvar, Mutex};

use super::report::ExportHealth;
use super::show_path;

/// A check answers for this long, so that whoever can ask cannot keep the disks syncing.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// By the root too: a disk that takes the place of a hung one starts afresh.
#[derive(Default)]
pub(super) struct Checks(Mutex<HashMap<(PathBuf, FileKey), Arc<Check>>>);

struct Check {
    started: Instant,
    outcome: Mutex<Option<Result<(), String>>>,
    ended: Condvar,
}

impl Checks {
    pub(super) fn run(&self, exports: Vec<ServedExport>, patience: Duration) -> Vec<ExportHealth> {
        let mut checks = self.0.lock();
        checks.retain(|_, it| it.started.elapsed() < FRESH_FOR || it.outcome.lock().is_none());
        let join_or_start = |export: ServedExport| {
            let path = show_path(&export.spec.path);
            let check = checks.entry((export.spec.path.clone(), export.root.key()));
            (path, check.or_insert_with(|| Check::start(export)).clone())
        };
        let running: Vec<_> = exports.into_iter().map(join_or_start).collect();
        drop(checks);
        let conclude = |(path, check): (_, Arc<Check>)| ExportHealth {
            path,
            failure: check.wait(patience).err(),
        };
        running.into_iter().map(conclude).collect()
    }
}

impl Check {
    fn start(export: ServedExport) -> Arc<Self> {
        let check = Arc::new(Self {
            started: Instant::now(),
            outcome: Mutex::default(),
            ended: Condvar::new(),
        });
        let running = Arc::clone(&check);
        let exercise = move || running.end(export.exercise().map_err(|error| error.to_string()));
        if let Err(error) = thread::Builder::new().name("health".into()).spawn(exercise) {
            check.end(Err(format!("cannot start a thread: {error}")));
        }
        check
    }

    fn end(&self, outcome: Result<(), String>) {
        *self.outcome.lock() = Some(outcome);
        self.ended.notify_all();
    }

    fn wait(&self, patience: Duration) -> Result<(), String> {
        let (mut outcome, deadline) = (self.outcome.lock(), self.started + patience);
        self.ended
            .wait_while_until(&mut outcome, |outcome| outcome.is_none(), deadline);
        outcome.clone().unwrap_or_else(|| {
            let seconds = self.started.elapsed().as_secs();
            Err(format!("its file system has not answered for {seconds} s"))
        })
    }
}
