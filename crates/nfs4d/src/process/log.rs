//! The log, on standard error. Logging never waits.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Debug;
use std::os::fd::AsFd;
use std::panic::{self, PanicHookInfo};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use nfs4_server::WithoutControls;
use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::arguments::{LogFormat, LogLevel};
use crate::process::log_queue::LogQueue;
use crate::process::threads;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: LogQueue = LogQueue::new();
static HAS_WRITER: AtomicBool = AtomicBool::new(false);

/// Lines are kept until [`start_writer`] or [`flush`].
pub fn start(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let log = tracing_subscriber::fmt()
        .with_writer(|| QueueWriter)
        .with_target(false)
        .log_internal_errors(false)
        .with_max_level(level);
    // The etcd client's libraries would log every frame.
    let ours = Targets::new().with_target("nfs4", level);
    match format {
        LogFormat::Text => {
            let log = log.fmt_fields(debug_fn(write_field).delimited(" "));
            log.finish().with(ours).init();
        }
        LogFormat::Json => {
            let log = log.json().flatten_event(true).with_span_list(false);
            log.finish().with(ours).init();
        }
    }
    panic::set_hook(Box::new(log_panic));
}

/// Separate from [`start`], because a new thread inherits the privileges and the signal mask, which
/// must be set first.
pub fn start_writer() -> io::Result<()> {
    if HAS_WRITER.swap(true, SeqCst) {
        return Ok(());
    }
    threads::start_task("log", |task| QUEUE.run_writer(io::stderr().as_fd(), task))
        .inspect_err(|_| HAS_WRITER.store(false, SeqCst))
}

/// Waits briefly for the queued lines to be written.
pub fn flush() {
    flush_within(FLUSH_TIMEOUT);
}

pub fn flush_within(timeout: Duration) {
    match start_writer() {
        Ok(()) => wait_until_written(timeout),
        Err(_) => QUEUE.write_now(io::stderr().as_fd()),
    }
}

pub fn wait_until_written(timeout: Duration) {
    QUEUE.wait_until_empty(timeout);
}

/// Adds a line as it is, even to a full queue.
pub fn write_last_line(line: &str) {
    QUEUE.force_push(line.as_bytes());
}

/// The count of dropped lines, in the OpenMetrics text format.
pub fn dropped_metric(name: &str) -> String {
    format!(
        "# HELP {name} Lines that the log did not take.\n# TYPE {name} counter\n{name}_total {}\n",
        QUEUE.dropped()
    )
}

/// The formatter writes each event in one call.
struct QueueWriter;

impl io::Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        QUEUE.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The standard hook would write to standard error itself, and wait for its reader.
fn log_panic(panic: &PanicHookInfo<'_>) {
    let thread = thread::current();
    let message = panic.to_string().replacen('\n', " ", 1);
    tracing::error!("thread '{}' {message}", thread.name().unwrap_or_default());
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        for line in backtrace.to_string().lines() {
            tracing::error!("{line}");
        }
    }
}

/// Escapes control characters, so that a message stays on one line.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    write!(writer, "{}", WithoutControls(&format!("{value:?}")))
}
