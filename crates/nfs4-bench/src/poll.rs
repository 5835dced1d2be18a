//! Waiting for a condition that has no notification.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const INTERVAL: Duration = Duration::from_millis(2);

/// Calls `check` until it gives a value.
pub(crate) async fn poll<T>(
    timeout: Duration,
    mut check: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        ensure!(began.elapsed() < timeout, "gave up after {timeout:?}");
        tokio::time::sleep(INTERVAL).await;
    }
}
