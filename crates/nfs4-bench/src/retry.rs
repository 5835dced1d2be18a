//! Repeating a request that the server answers with DELAY or GRACE.

use std::time::Duration;

use nfs4_client::Error;
use nfs4_wire::Status;

/// Longer than the usual grace period of 90 seconds.
pub(crate) const RETRY_LIMIT: Duration = Duration::from_secs(150);

/// Repeats a call while its error [`is_temporary`]. A macro, because the future of an async closure
/// cannot be shown to be `Send`.
macro_rules! retry {
    ($call:expr) => {{
        let mut waited = std::time::Duration::ZERO;
        loop {
            match $call.await {
                Err(error)
                    if $crate::retry::is_temporary(&error)
                        && waited < $crate::retry::RETRY_LIMIT =>
                {
                    let pause = waited.clamp(
                        std::time::Duration::from_millis(1),
                        std::time::Duration::from_secs(1),
                    );
                    tokio::time::sleep(pause).await;
                    waited += pause;
                }
                outcome => break outcome,
            }
        }
    }};
}

pub(crate) fn is_temporary(error: &Error) -> bool {
    matches!(error.status(), Some(Status::DELAY | Status::GRACE))
}

pub(crate) use retry;
