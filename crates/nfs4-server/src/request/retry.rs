//! Holding a request for a moment. A client that is told DELAY backs off for up to 15 seconds,
//! while most recalls are answered in a round trip.

use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use nfs4_state::FileKey;

use crate::nfs4::compound::Compound;

const RETRY_TIMEOUT: Duration = Duration::from_millis(500);
/// For obstacles that give no signal, such as a record that is being removed.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What is left of one operation's time.
#[derive(Default)]
pub(crate) struct RetryDeadline {
    until: Option<Instant>,
}

impl Compound<'_> {
    /// Gives `None` if the patience runs out first.
    pub(crate) async fn hold<T>(
        &self,
        deadline: &mut RetryDeadline,
        event: impl Future<Output = T>,
    ) -> Option<T> {
        let until = *deadline
            .until
            .get_or_insert_with(|| Instant::now() + RETRY_TIMEOUT);
        let left = until.checked_duration_since(Instant::now())?;
        let timeout = async {
            self.service.sleep(left).await;
            None
        };
        async { Some(event.await) }.or(timeout).await
    }

    /// After the state has answered `Delay` for a file: waits, and says whether to try again.
    pub(crate) async fn wait_for_recalls(
        &self,
        deadline: &mut RetryDeadline,
        file: FileKey,
    ) -> bool {
        let is_first_wait = deadline.until.is_none();
        let cleared = async {
            if !self.state.recalls_answered(file).await && !is_first_wait {
                self.service.sleep(POLL_INTERVAL).await;
            }
        };
        self.hold(deadline, cleared).await.is_some()
    }

    /// Repeats a call to the state for as long as it answers `Delay` and patience lasts.
    pub(crate) async fn retry_on_delay<T>(
        &self,
        file: FileKey,
        mut call: impl FnMut() -> nfs4_state::Result<T>,
    ) -> nfs4_state::Result<T> {
        let mut deadline = RetryDeadline::default();
        loop {
            match call() {
                Err(nfs4_state::Error::Delay)
                    if self.wait_for_recalls(&mut deadline, file).await => {}
                outcome => return outcome,
            }
        }
    }
}
