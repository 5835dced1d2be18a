//! Noticing that a mount hangs, so that a report can say so without waiting for it.
//!
//! A mount has at most one check running. A local disk is checked in the background only while it
//! is in use and some worker is stuck, so an idle one can spin down. A mount that no client may
//! enter is never checked: it holds up nobody, and a stuck check would hold up the server's exit.

use super::directory_check::{check_directory, failed_to};
use super::{Export, ExportTable};
use crate::fs::{FilesystemTable, MountTable};
use crate::sys::holds_ordinary_files;
use crate::threads::{BlockingPool, RunningJobs, Threads};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{self, Mode, OFlags};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

const REVIEW_INTERVAL: Duration = Duration::from_secs(3);
/// A result is reused for this long, so that requests for health cannot keep the disks syncing.
const FRESH_FOR: Duration = Duration::from_secs(1);
const THREADS: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) struct MountChecks {
    /// By mount. It is never held while a disk is waited for.
    checks: Arc<Mutex<FxHashMap<u64, Check>>>,
    /// The time of the last review, and the jobs that ran then.
    last_review: Mutex<(Instant, RunningJobs)>,
    pool: Arc<BlockingPool>,
    threads: Threads,
    table: Arc<ExportTable>,
    mounts: Arc<MountTable>,
    filesystems: Arc<FilesystemTable>,
}

struct Check {
    progress: Progress,
    /// Of the last check that has ended.
    failure: Option<String>,
}

#[derive(Clone, Copy)]
enum Progress {
    Queued,
    Running(Instant),
    Ended(Instant),
}

pub(crate) enum MountTrouble {
    HungFor(Duration),
    Failed(String),
}

/// A mount that holds exports, or that clients may enter from one.
struct Subject {
    /// Those exports, and the mount point if clients enter there. The first is checked.
    paths: Vec<PathBuf>,
    is_entered: bool,
    is_writable: bool,
    is_remote: bool,
    is_in_use: bool,
}

impl MountChecks {
    pub(crate) fn new(
        threads: &Threads,
        table: Arc<ExportTable>,
        mounts: Arc<MountTable>,
        filesystems: Arc<FilesystemTable>,
    ) -> Self {
        Self {
            checks: Arc::default(),
            last_review: Mutex::new((Instant::now(), RunningJobs::default())),
            pool: BlockingPool::for_closures(threads, Some(c"health"), THREADS),
            threads: threads.clone(),
            table,
            mounts,
            filesystems,
        }
    }

    /// Call it about once a second. It waits for no disk.
    pub(crate) fn tick(&self) {
        let mut last = self.last_review.lock();
        if last.0.elapsed() < REVIEW_INTERVAL {
            return;
        }
        let is_a_worker_stuck = !last.1.have_ended();
        *last = (Instant::now(), self.threads.running_jobs());
        self.table.request_review();

        let subjects = self.subjects();
        let mut checks = self.checks.lock();
        checks.retain(|mount, it| subjects.contains_key(mount) || !it.has_ended());
        let failed = checks.iter().filter(|(_, it)| it.failure.is_some());
        let failed = FxHashSet::from_iter(failed.map(|(&mount, _)| mount));
        drop(checks);
        for (mount, subject) in subjects {
            let is_suspect = failed.contains(&mount) || (is_a_worker_stuck && subject.is_in_use);
            if is_suspect || subject.is_remote {
                self.start(mount, &subject, is_suspect);
            }
        }
    }

    /// Checks the mounts inside exports, and waits until that is done or `deadline` has passed.
    pub(crate) fn check_entered(&self, deadline: Instant) {
        let mut started = Vec::from_iter(self.subjects());
        started.retain(|(mount, it)| it.is_entered && self.start(*mount, it, true));
        while !started.is_empty() && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            let checks = self.checks.lock();
            started.retain(|(mount, _)| checks.get(mount).is_some_and(|it| !it.has_ended()));
        }
    }

    /// What the checks have found. One that has run for `timeout` hangs.
    pub(crate) fn troubles(&self, timeout: Duration) -> Vec<(PathBuf, MountTrouble)> {
        let mut troubles = Vec::new();
        let subjects = self.subjects();
        let checks = self.checks.lock();
        for (mount, Subject { mut paths, .. }) in subjects {
            let Some(check) = checks.get(&mount) else {
                continue;
            };
            match (check.progress, &check.failure) {
                (Progress::Running(since), _) if since.elapsed() >= timeout => {
                    let hung = |path| (path, MountTrouble::HungFor(since.elapsed()));
                    troubles.extend(paths.into_iter().map(hung));
                }
                (_, Some(failure)) => {
                    troubles.push((paths.swap_remove(0), MountTrouble::Failed(failure.clone())));
                }
                _ => {}
            }
        }
        troubles
    }

    /// Says whether it has started a check.
    fn start(&self, mount: u64, subject: &Subject, is_thorough: bool) -> bool {
        let (path, is_writable) = (subject.paths[0].clone(), subject.is_writable);
        let mut checks = self.checks.lock();
        let is_due = checks.get(&mount).is_none_or(Check::is_old);
        if !is_due || self.table.releases.keeps_closed(&path) {
            return false;
        }
        let failure = checks.remove(&mount).and_then(|it| it.failure);
        let progress = Progress::Queued;
        checks.insert(mount, Check { progress, failure });
        drop(checks);

        let checks = Arc::clone(&self.checks);
        self.pool.submit(Box::new(move || {
            if let Some(check) = checks.lock().get_mut(&mount) {
                check.progress = Progress::Running(Instant::now());
            }
            let outcome = match is_thorough {
                true => check_thoroughly(&path, is_writable),
                false => fs::statfs(&path).map(drop).map_err(failed_to("reach it")),
            };
            let failure = outcome.err().filter(is_fault).map(|it| it.to_string());
            let progress = Progress::Ended(Instant::now());
            checks.lock().insert(mount, Check { progress, failure });
        }));
        true
    }

    fn subjects(&self) -> FxHashMap<u64, Subject> {
        let (table, mounts) = (self.table.snapshot(), self.mounts.now());
        // The mount table has another device number for a btrfs than its files have.
        let in_use = self.filesystems.in_use().into_iter();
        let in_use = in_use.flat_map(|(device, path)| {
            [Some(device), mounts.containing(&path).map(|it| it.device)]
        });
        let in_use = FxHashSet::from_iter(in_use.flatten());
        let is_crossed = |export: &&Export| {
            export.root().is_some() && export.spec.rules.iter().any(|it| it.options.crossmnt)
        };
        let entered = mounts.points().filter_map(|point| {
            let mut above = point.ancestors().filter_map(|it| table.export_at(it));
            let is_inner = mounts.has_disk_at(point) && table.export_at(point).is_none();
            Some((point, above.find(is_crossed).filter(|_| is_inner)?, true))
        });
        let served = table.exports().iter().filter(|it| it.root().is_some());
        let served = served.map(|export| (&*export.spec.path, &**export, false));

        let mut subjects = FxHashMap::default();
        for (path, export, is_entered) in entered.chain(served) {
            let Some(mount) = mounts.containing(path) else {
                continue;
            };
            let is_in_use = in_use.contains(&mount.device);
            if is_in_use || !mounts.is_automounted(path) {
                let subject = subjects.entry(mount.id).or_insert_with(|| Subject {
                    paths: Vec::new(),
                    is_entered,
                    is_writable: export.spec.has_writers() && !mount.is_read_only,
                    is_remote: mount.is_remote,
                    is_in_use,
                });
                subject.paths.push(path.into());
            }
        }
        subjects
    }
}

impl Check {
    fn has_ended(&self) -> bool {
        matches!(self.progress, Progress::Ended(_))
    }

    fn is_old(&self) -> bool {
        matches!(self.progress, Progress::Ended(at) if at.elapsed() >= FRESH_FOR)
    }
}

/// Passes over `/proc` and the like, which no client enters.
fn check_thoroughly(path: &Path, is_writable: bool) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = fs::open(path, flags, Mode::empty()).map_err(failed_to("reach it"))?;
    fs::fstatfs(&root).map_err(failed_to("reach it"))?;
    match holds_ordinary_files(root.as_fd()) {
        true => check_directory(path, is_writable),
        false => Ok(()),
    }
}

/// A mount may be another user's, or of a single file.
fn is_fault(error: &io::Error) -> bool {
    !matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::NotADirectory
    )
}
