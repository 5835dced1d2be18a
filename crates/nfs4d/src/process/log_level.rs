//! The log's level, which can change. `tracing` caches the verdict at each call site, so a line
//! that is not logged costs one load.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use clap::ValueEnum;
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::arguments::LogLevel;

static LEVEL: AtomicUsize = AtomicUsize::new(LogLevel::Info as usize);

pub fn get() -> LogLevel {
    LogLevel::value_variants()[LEVEL.load(SeqCst)]
}

pub fn set(level: LogLevel) {
    // Otherwise the cached verdicts could be those of an earlier change.
    static CHANGING: Mutex<()> = Mutex::new(());
    let _changing = CHANGING.lock();
    LEVEL.store(level as usize, SeqCst);
    tracing::callsite::rebuild_interest_cache();
}

/// Answers `nfs4d log-level` with the level that is now in force.
pub fn change(level: Option<LogLevel>) -> LogLevel {
    if let Some(level) = level {
        set(level);
        tracing::info!("the log level is now {}", name(level));
    }
    get()
}

pub fn name(level: LogLevel) -> &'static str {
    match level {
        LogLevel::Error => "error",
        LogLevel::Warn => "warn",
        LogLevel::Info => "info",
        LogLevel::Debug => "debug",
    }
}

fn threshold() -> LevelFilter {
    match get() {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    }
}

/// `tracing_subscriber::reload` would take a server-wide lock for each line.
pub struct Filter;

impl<S: Subscriber> Layer<S> for Filter {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // The etcd client's libraries would log every frame.
        metadata.target().starts_with("nfs4") && *metadata.level() <= threshold()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(threshold())
    }
}
