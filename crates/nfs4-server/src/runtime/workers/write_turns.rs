//! The order in which the users of one file system write, while writers are paced.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::runtime::clock;

/// How many of a user's writes may wait for a turn. The second keeps the turns without a gap.
const TURNS: usize = 2;
/// A user who writes no more than this in a second need not wait behind others.
const LIGHT_BYTES: u64 = 2 << 20;

/// One user's.
pub(super) struct WriteTurns {
    permits: Semaphore,
    /// How many writes of all users hold a permit.
    of_all_users: Arc<AtomicUsize>,
    second: AtomicU64,
    bytes_in_second: AtomicU64,
}

struct TurnPermit<'a> {
    of_all_users: &'a AtomicUsize,
    _permit: Option<SemaphorePermit<'a>>,
}

impl WriteTurns {
    pub(super) fn new(parent: Option<&Self>) -> Self {
        Self {
            permits: Semaphore::new(TURNS),
            of_all_users: parent.map_or_else(Arc::default, |it| Arc::clone(&it.of_all_users)),
            second: AtomicU64::new(0),
            bytes_in_second: AtomicU64::new(0),
        }
    }

    /// Counts a write. Returns whether its user writes little, and only others' writes are waiting.
    pub(super) fn is_light(&self, bytes: u64) -> bool {
        let second = clock::now().as_millis() / 1000;
        if self.second.swap(second, Relaxed) != second {
            self.bytes_in_second.store(0, Relaxed);
        }
        self.bytes_in_second.fetch_add(bytes, Relaxed) + bytes <= LIGHT_BYTES
            && self.permits.available_permits() == TURNS
            && self.of_all_users.load(Relaxed) != 0
    }

    pub(super) async fn permit(&self) -> impl Send {
        let permit = self.permits.acquire().await.ok();
        self.of_all_users.fetch_add(1, Relaxed);
        TurnPermit {
            of_all_users: &self.of_all_users,
            _permit: permit,
        }
    }
}

impl Drop for TurnPermit<'_> {
    fn drop(&mut self) {
        self.of_all_users.fetch_sub(1, Relaxed);
    }
}
