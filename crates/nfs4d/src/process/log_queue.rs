//! The queue of log lines. Only one thread writes them, so only that thread waits for the reader.

use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use nfs4_export::BackgroundTask;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

const MAX_BYTES: usize = 4 << 20;
const FLUSH_POLL: Duration = Duration::from_millis(1);

pub struct LogQueue {
    lines: SegQueue<Vec<u8>>,
    /// Includes the line that is being written.
    bytes: AtomicUsize,
    dropped: AtomicU64,
    writer: OnceLock<Thread>,
}

impl LogQueue {
    pub const fn new() -> Self {
        Self {
            lines: SegQueue::new(),
            bytes: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
            writer: OnceLock::new(),
        }
    }

    /// Drops the line if the queue is full. Takes no lock.
    pub fn push(&self, line: &[u8]) {
        if self.bytes.load(SeqCst) >= MAX_BYTES {
            self.dropped.fetch_add(1, SeqCst);
        } else {
            self.force_push(line);
        }
    }

    pub fn force_push(&self, line: &[u8]) {
        self.bytes.fetch_add(line.len(), SeqCst);
        self.lines.push(line.into());
        self.writer.get().inspect(|writer| writer.unpark());
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(SeqCst)
    }

    /// Makes this thread the writer.
    pub fn run_writer(&self, output: BorrowedFd<'_>, task: &BackgroundTask) -> ! {
        self.writer.get_or_init(thread::current);
        let mut reported = 0;
        loop {
            let Some(line) = self.lines.pop() else {
                thread::park();
                continue;
            };
            let mut is_written = false;
            task.restartable_step(|| is_written = write(output, &line).is_ok());
            let dropped = self.dropped();
            if !is_written {
                self.dropped.fetch_add(1, SeqCst);
            } else if dropped != reported && self.bytes.load(SeqCst) - line.len() < MAX_BYTES / 2 {
                let count = dropped - std::mem::replace(&mut reported, dropped);
                tracing::error!("dropped {count} lines while the log could not be written");
            }
            self.bytes.fetch_sub(line.len(), SeqCst);
        }
    }

    /// For when no thread can be started.
    pub fn write_now(&self, output: BorrowedFd<'_>) {
        while let Some(line) = self.lines.pop() {
            let _ = write(output, &line);
            self.bytes.fetch_sub(line.len(), SeqCst);
        }
    }

    pub fn wait_until_empty(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while self.bytes.load(SeqCst) != 0 && Instant::now() < deadline {
            thread::sleep(FLUSH_POLL);
        }
    }
}

/// One line for each system call, so that a supervisor's and its server's lines do not mix in a
/// pipe.
fn write(output: BorrowedFd<'_>, mut line: &[u8]) -> Result<(), Errno> {
    while !line.is_empty() {
        match rustix::io::write(output, line) {
            Ok(0) => return Err(Errno::IO),
            Ok(written) => line = &line[written..],
            Err(Errno::INTR) => {}
            // Another process that shares the descriptor may have made it non-blocking.
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&output, PollFlags::OUT)], None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
