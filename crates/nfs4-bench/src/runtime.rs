//! The runtime on which clients run.

use anyhow::{Result, bail};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

/// One thread, to leave the other cores to the server.
pub(crate) fn single_threaded() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// Runs a program's work on this thread, in a `LocalSet`.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::task::LocalSet::new().block_on(&single_threaded()?, unless_interrupted(work))
}

/// Drops `work` on a signal, which stops its server and removes its files and mounts.
async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        outcome = work => outcome,
    }
}
