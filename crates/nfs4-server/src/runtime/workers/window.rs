//! How many requests of one user are in progress on a file system, while a light user shares its connection.
//!
//! Quotas bound the jobs that run. But requests that wait for one sync are answered together and
//! come back together, and in such a burst the client, the socket and the cores serve nobody else.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use tokio::sync::Mutex;

use super::Workers;
use super::users::RecentUsers;

/// If the window stays full for this long, as many requests again may start. So a slow disk still
/// gets many at once, and a request that hangs holds up none.
const PATIENCE: Duration = Duration::from_millis(1);
const REQUESTS_PER_CORE: usize = 2;

/// One user's.
#[derive(Default)]
pub(super) struct Window {
    in_progress: AtomicUsize,
    waiting: AtomicUsize,
    /// Held by the first request in line. It has how many may start though the window is full.
    line: Mutex<usize>,
    one_ended: Event,
}

impl Window {
    /// Whether a new request would have to wait.
    pub(super) fn is_closed(&self, workers: &Workers) -> bool {
        self.waiting.load(Relaxed) != 0 || self.is_full(workers)
    }

    fn is_full(&self, workers: &Workers) -> bool {
        self.in_progress.load(SeqCst) >= REQUESTS_PER_CORE * workers.cores
    }

    /// Waits for room, and then [begins](Self::begin).
    pub(super) async fn wait_and_begin(&self, workers: &Workers, users: &RecentUsers) {
        self.waiting.fetch_add(1, SeqCst);
        let mut extra = self.line.lock().await;
        if *extra == 0 && users.has_light_user() {
            let room = async {
                while let (one_ended, true) = (self.one_ended.listen(), self.is_full(workers)) {
                    one_ended.await;
                }
                0
            };
            let impatience = async {
                workers.sleep(PATIENCE).await;
                REQUESTS_PER_CORE * workers.cores
            };
            *extra = room.or(impatience).await;
        }
        *extra = extra.saturating_sub(1);
        self.begin();
        self.waiting.fetch_sub(1, SeqCst);
    }

    pub(super) fn begin(&self) {
        self.in_progress.fetch_add(1, SeqCst);
    }

    pub(super) fn end(&self) {
        self.in_progress.fetch_sub(1, SeqCst);
        if self.waiting.load(SeqCst) != 0 {
            self.one_ended.notify(1);
        }
    }
}
