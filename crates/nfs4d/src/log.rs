//! The log, on standard error.

use std::fmt::Debug;
use std::io;

use nfs4_server::WithoutControls;
use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::arguments::{LogFormat, LogLevel};

pub fn start(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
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
}

/// Whatever a message quotes, it stays one line.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    write!(writer, "{}", WithoutControls(&format!("{value:?}")))
}
