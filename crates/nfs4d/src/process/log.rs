//! The log, on standard error. Logging never waits.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Debug;
use std::os::fd::AsFd;
use std::panic::{self, PanicHookInfo};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, thread};

use nfs4_server::WithoutControls;
use tracing::field::Field;
use tracing::{Level, Metadata};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::arguments::{LogFormat, LogLevel};
use crate::process::log_queue::LogQueue;
use crate::process::{log_level, threads};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: LogQueue = LogQueue::new();
static HAS_WRITER: AtomicBool = AtomicBool::new(false);

/// Whether standard error leads to systemd's journal. A child inherits the variable even if its
/// output goes elsewhere.
static IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let is_named = |it: rustix::fs::Stat| {
        env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", it.st_dev, it.st_ino))
    };
    rustix::fs::fstat(io::stderr()).is_ok_and(is_named)
});

/// Lines are kept until [`start_writer`] or [`flush`].
pub fn start(format: LogFormat, level: LogLevel) {
    log_level::set(level);
    let log = tracing_subscriber::fmt::layer()
        .with_writer(Priorities)
        .with_target(false)
        .log_internal_errors(false);
    let fields = debug_fn(write_field).delimited(" ");
    let log = match format {
        // The journal has its own times.
        LogFormat::Text if *IS_JOURNAL => log.fmt_fields(fields).without_time().boxed(),
        LogFormat::Text => log.fmt_fields(fields).boxed(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(log);
    subscriber.with(log_level::Filter).init();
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

/// Adds an error as it is, even to a full queue.
pub fn write_last_line(line: &str) {
    QUEUE.force_push([priority(Level::ERROR), line].concat().as_bytes());
}

/// The count of dropped lines, in the OpenMetrics text format.
pub fn dropped_metric(name: &str) -> String {
    counter(name, "Lines that the log did not take.", QUEUE.dropped())
}

pub fn counter(name: &str, help: &str, count: u64) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} counter\n{name}_total {count}\n")
}

/// The prefix from which the journal takes a line's priority (sd-daemon(3)).
fn priority(level: Level) -> &'static str {
    match level {
        _ if !*IS_JOURNAL => "",
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}

struct Priorities;

impl MakeWriter<'_> for Priorities {
    type Writer = QueueWriter;

    fn make_writer(&self) -> QueueWriter {
        QueueWriter(Level::INFO)
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> QueueWriter {
        QueueWriter(*metadata.level())
    }
}

/// The formatter writes each event in one call.
struct QueueWriter(Level);

impl io::Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match priority(self.0) {
            "" => QUEUE.push(line),
            prefix => QUEUE.push(&[prefix.as_bytes(), line.trim_ascii_start()].concat()),
        }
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
