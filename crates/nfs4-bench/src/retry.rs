//! Repeating a request that the server answers with DELAY or GRACE.

use std::time::Duration;

use nfs4_client::Error;
use nfs4_wire::Status;

/// Longer than the usual grace period of 90 seconds.
pub(crate) const RETRY_LIMIT: Duration = Duration::from_secs(150);

/// Repeats a call for as long as [`next_pause`] says. A macro, because the future of an async
/// closure cannot be shown to be `Send`.
macro_rules! retry {
    ($call:expr) => {{
        let mut waited = std::time::Duration::ZERO;
        loop {
            let outcome = $call.await;
            let Some(pause) = $crate::retry::next_pause(outcome.as_ref().err(), waited) else {
                break outcome;
            };
            tokio::time::sleep(pause).await;
            waited += pause;
        }
    }};
}

pub(crate) fn next_pause(error: Option<&Error>, waited: Duration) -> Option<Duration> {
    let is_temporary = matches!(error?.status()?, Status::DELAY | Status::GRACE);
    let pause = waited.clamp(Duration::from_millis(1), Duration::from_secs(1));
    (is_temporary && waited < RETRY_LIMIT).then_some(pause)
}

pub(crate) use retry;
