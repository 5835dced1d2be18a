//! The audit log. A request formats its line (`line.rs`) into its thread's own buffer (`queue.rs`).
//! The thread `audit` merges the buffers (`writer.rs`), and only it touches the file (`file.rs`).
//!
//! `nfs4/compound/audit.rs` decides which operations get a line.

mod file;
mod line;
mod queue;
mod repeats;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use nfs4_export::BackgroundTasks;

use crate::runtime::log_limit::LogLimit;
use file::AuditFile;
pub(crate) use line::Line;
use queue::Queue;
use repeats::Repeats;
use writer::{Request, Writer};

/// How long a reload or a stop waits for the file.
const TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuditSettings {
    /// Absolute, since the file is opened again at each reload.
    pub path: PathBuf,
    /// Whether reading is recorded too.
    pub reads: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open the audit log {}: {cause}", path.display())]
pub struct AuditError {
    path: PathBuf,
    cause: io::Error,
}

impl AuditSettings {
    pub fn new(path: PathBuf, reads: bool) -> Self {
        Self { path, reads }
    }

    /// Fails where a start would, and neither creates nor opens the file.
    pub fn check(&self) -> Result<(), AuditError> {
        file::check(&self.path).map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: io::Error) -> AuditError {
        let path = self.path.clone();
        AuditError { path, cause }
    }
}

pub(crate) struct AuditLog {
    pub(crate) settings: AuditSettings,
    pub(crate) repeats: Repeats,
    queue: Arc<Queue>,
    /// The writer ends when this is dropped.
    requests: Sender<Request>,
    /// How many of the lost lines the ordinary log has told of.
    reported: AtomicU64,
    reports: LogLimit,
}

impl AuditLog {
    pub(crate) fn start(
        settings: AuditSettings,
        background: &BackgroundTasks,
    ) -> Result<Self, AuditError> {
        let queue = Arc::new(Queue::default());
        let start = |file| Writer::start(file, Arc::clone(&queue), background.clone());
        let started = AuditFile::open(&settings.path).and_then(start);
        Ok(Self {
            requests: started.map_err(|cause| settings.error(cause))?,
            settings,
            repeats: Repeats::new(),
            queue,
            reported: AtomicU64::new(0),
            reports: LogLimit::new(),
        })
    }

    /// Adds a line, or counts it as lost. Returns false, and does neither, if `is_valid` fails once
    /// the line has its place in the order.
    pub(crate) fn record_if(
        &self,
        fill: impl FnOnce(&mut Line<'_>),
        is_valid: impl FnOnce() -> bool,
    ) -> bool {
        let is_settled = self.queue.push(fill, is_valid);
        if self.queue.must_wake_writer() {
            let _ = self.requests.send(Request::Wake);
        }
        is_settled
    }

    pub(crate) fn lost_lines(&self) -> u64 {
        self.queue.lost()
    }

    /// Called once a second. The writer cannot do it, since it may be waiting for its disk.
    pub(crate) fn tick(&self) {
        if self.lost_lines() != self.reported.load(SeqCst) && self.reports.admits() {
            self.report_losses();
        }
    }

    fn report_losses(&self) {
        let lost = self.lost_lines();
        let count = lost.saturating_sub(self.reported.fetch_max(lost, SeqCst));
        if count != 0 {
            let path = self.settings.path.display();
            tracing::error!("lost {count} lines of the audit log {path}, which does not keep up");
        }
    }

    /// Writes the queued lines to the old file, and opens the path again. After a failure the old
    /// file stays in use.
    pub(crate) fn reopen(&self) -> Result<(), AuditError> {
        let answers = self.start_reopening();
        let hangs = |_| Err(io::Error::other("its disk does not answer yet"));
        let outcome = answers.recv_timeout(TIMEOUT).unwrap_or_else(hangs);
        outcome.map_err(|cause| self.settings.error(cause))
    }

    /// Like [`Self::reopen`], without waiting.
    pub(crate) fn start_reopening(&self) -> Receiver<io::Result<()>> {
        let (answer, answers) = mpsc::channel();
        let _ = self.requests.send(Request::Reopen(answer));
        answers
    }

    /// False if the file's disk hangs or is frozen.
    pub(crate) fn answers_within(&self, timeout: Duration) -> bool {
        let (answer, answers) = mpsc::channel();
        let _ = self.requests.send(Request::Probe(answer));
        answers.recv_timeout(timeout) != Err(mpsc::RecvTimeoutError::Timeout)
    }

    /// For a stop. Lines that cannot be written in time are reported as lost.
    pub(crate) fn finish(&self) {
        let deadline = Instant::now() + TIMEOUT;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let (answer, answers) = mpsc::channel();
            let _ = self.requests.send(Request::Flush(answer));
            match answers.recv_timeout(left) {
                Ok(false) => thread::sleep(FLUSH_PAUSE),
                _ => break,
            }
        }
        self.queue.count_unwritten_as_lost();
        self.report_losses();
    }
}
