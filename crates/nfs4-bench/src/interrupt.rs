//! Cleaning up after a signal.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

/// Drops `work` on a signal, which stops its server and removes its files and mounts.
pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    tokio::select! {
        biased;
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        outcome = work => outcome,
    }
}
