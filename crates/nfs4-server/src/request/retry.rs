//! Waiting briefly for a recall, in place of answering DELAY. A client that gets DELAY backs off
//! for up to 15 seconds, while most recalls are answered in one round trip.

use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use nfs4_state::FileKey;

use crate::state::Backend;

const RETRY_TIMEOUT: Duration = Duration::from_millis(500);
/// For obstacles that give no signal, such as a record that is being removed.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Bounds all the waits of one operation. The time starts at the first wait.
pub(crate) struct RetryDeadline<'a> {
    backend: &'a Backend,
    until: Option<Instant>,
}

impl<'a> RetryDeadline<'a> {
    pub(crate) fn new(backend: &'a Backend) -> Self {
        let until = None;
        Self { backend, until }
    }

    /// Returns `None` if the deadline passes first, or the server begins to stop.
    pub(crate) async fn wait_for<T>(&mut self, event: impl Future<Output = T>) -> Option<T> {
        let from_now = || Instant::now() + RETRY_TIMEOUT;
        let until = self.until.get_or_insert_with(from_now);
        let left = until.checked_duration_since(Instant::now())?;
        let workers = self.backend.workers();
        let timeout = async {
            workers.sleep(left).or(workers.stopping()).await;
            None
        };
        async { Some(event.await) }.or(timeout).await
    }

    /// Waits a moment for an obstacle that gives no signal, and returns whether to try again.
    pub(crate) async fn pause(&mut self) -> bool {
        let pause = self.backend.workers().sleep(POLL_INTERVAL);
        self.wait_for(pause).await.is_some()
    }

    /// Follows the state manager's `Delay` for a file. Returns whether to try again.
    pub(crate) async fn wait_for_recalls(&mut self, file: FileKey) -> bool {
        let (backend, is_first_wait) = (self.backend, self.until.is_none());
        let cleared = async {
            if !backend.state.delegations().recalls_answered(file).await && !is_first_wait {
                backend.workers().sleep(POLL_INTERVAL).await;
            }
        };
        self.wait_for(cleared).await.is_some()
    }

    /// Repeats a call to the state manager while it answers `Delay`, until the deadline.
    pub(crate) async fn retry_on_delay<T>(
        mut self,
        file: FileKey,
        mut call: impl FnMut() -> nfs4_state::Result<T>,
    ) -> nfs4_state::Result<T> {
        loop {
            match call() {
                Err(nfs4_state::Error::Delay) if self.wait_for_recalls(file).await => {}
                outcome => return outcome,
            }
        }
    }
}
