//! The thread `audit`, which writes the queued lines in batches. It keeps a batch until all of it
//! is written, so lines are lost only when the queue is full.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, SystemTime};

use nfs4_export::{BackgroundTasks, Importance};

use super::Line;
use super::file::{AuditFile, start_of_line};
use super::queue::{Batch, Queue};
use crate::runtime::limited;

/// For how long lines are collected.
const BATCH_PAUSE: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Request {
    Wake,
    Reopen(Sender<io::Result<()>>),
    /// The answer is whether all is written.
    Flush(Sender<bool>),
    /// Answered once the disk has shown that it is neither hung nor frozen.
    Probe(Sender<()>),
}

pub(super) struct Writer {
    file: AuditFile,
    queue: Arc<Queue>,
    batch: Batch,
    /// How much of the batch is written.
    done: usize,
    /// How many of the lost lines the audit log has told of.
    marked_lost: u64,
    is_failing: bool,
}

impl Writer {
    pub(super) fn start(
        file: AuditFile,
        queue: Arc<Queue>,
        background: BackgroundTasks,
    ) -> io::Result<Sender<Request>> {
        let (sender, requests) = mpsc::channel();
        let mut writer = Self {
            file,
            queue,
            batch: Batch::default(),
            done: 0,
            marked_lost: 0,
            is_failing: false,
        };
        thread::Builder::new().name("audit".into()).spawn(move || {
            let task = background.add("audit", Importance::Auxiliary);
            loop {
                let request = writer.wait(&requests);
                if matches!(request, Ok(Request::Wake)) {
                    continue;
                }
                let mut is_written = false;
                task.restartable_step(|| is_written = writer.write_all());
                match request {
                    Ok(Request::Reopen(answer)) => _ = answer.send(task.step(|| writer.reopen())),
                    Ok(Request::Flush(answer)) => _ = answer.send(is_written),
                    Ok(Request::Probe(answer)) => {
                        task.step(|| writer.file.probe());
                        let _ = answer.send(());
                    }
                    Ok(Request::Wake) | Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(sender)
    }

    fn wait(&self, requests: &Receiver<Request>) -> Result<Request, RecvTimeoutError> {
        if !self.batch.text.is_empty() {
            return requests.recv_timeout(RETRY_PAUSE);
        }
        self.queue.set_writer_idle(true);
        if self.queue.unwritten_bytes() == 0 && self.queue.lost() == self.marked_lost {
            return Ok(requests.recv()?);
        }
        self.queue.set_writer_idle(false);
        requests.recv_timeout(BATCH_PAUSE)
    }

    /// Returns whether all lines so far are written.
    fn write_all(&mut self) -> bool {
        if !self.batch.text.is_empty() && !self.write_batch() {
            return false;
        }
        self.batch = self.queue.take();
        let lost = self.queue.lost();
        if lost != self.marked_lost {
            let mut fields = Vec::new();
            Line(&mut fields).word("operation", "lost");
            Line(&mut fields).number("count", lost - self.marked_lost);
            self.batch.add(SystemTime::now(), &fields);
            self.marked_lost = lost;
        }
        self.write_batch()
    }

    fn write_batch(&mut self) -> bool {
        let (text, before) = (&self.batch.text, self.done);
        let outcome = match text.is_empty() {
            true => Ok(()),
            false => self.file.write(text, &mut self.done),
        };
        let Err(error) = outcome else {
            self.queue.note_written(&self.batch);
            (self.batch, self.done, self.is_failing) = (Batch::default(), 0, false);
            return true;
        };
        let written = text.get(before..self.done).unwrap_or_default();
        let lines = written.iter().filter(|&&it| it == b'\n').count();
        self.queue.note_partly_written(lines as u64);
        if error.kind() != ErrorKind::WouldBlock && !std::mem::replace(&mut self.is_failing, true) {
            let cause = match error.kind() {
                ErrorKind::BrokenPipe => "it has no reader".into(),
                _ => error.to_string(),
            };
            let path = self.file.path.display();
            limited!(warn, "cannot write the audit log {path} for now: {cause}");
        }
        false
    }

    fn reopen(&mut self) -> io::Result<()> {
        if self.file.reopen()? {
            self.done = start_of_line(&self.batch.text, self.done);
        }
        Ok(())
    }
}
