//! Timing out a peer that holds a connection without using it (the limit `stall-seconds`).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// Fewer bytes than this in a whole period count as no progress, unless nothing is left pending.
const PROGRESS_BYTES: usize = 4096;
/// An idle connection is closed after this many periods or leases, whichever are longer. A live
/// client renews its lease sooner, and reconnects when it needs to.
const IDLE_PERIODS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Timeout {
    #[error("it stopped in the middle of a request")]
    IncompleteRequest,
    #[error("it does not read its replies")]
    UnreadReplies,
    #[error("it has made no request that succeeded")]
    NoSuccess,
    #[error("it is idle")]
    Idle,
}

/// One direction of a connection.
#[derive(Default)]
pub(super) struct Progress {
    bytes: AtomicUsize,
    /// Whether nothing was pending at some time in this period.
    has_caught_up: AtomicBool,
}

impl Progress {
    pub(super) fn moved(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn caught_up(&self) {
        self.has_caught_up.store(true, Relaxed);
    }

    /// Returns the bytes of the period that ends, and whether they count as progress.
    fn end_period(&self, is_pending: bool) -> (usize, bool) {
        let bytes = self.bytes.swap(0, Relaxed);
        let has_caught_up = self.has_caught_up.swap(!is_pending, Relaxed);
        let is_progress = has_caught_up || !is_pending || bytes >= PROGRESS_BYTES;
        (bytes, is_progress)
    }
}

/// A connection at the end of a period.
pub(super) struct Snapshot {
    pub(super) awaits_rest_of_record: bool,
    pub(super) has_unsent_replies: bool,
    pub(super) has_requests: bool,
    pub(super) has_succeeded: bool,
}

/// Ends when the peer has stalled for a whole `period`.
pub(super) async fn watch(
    period: Duration,
    lease: Duration,
    inbound: &Progress,
    outbound: &Progress,
    snapshot: impl Fn() -> Snapshot,
) -> Timeout {
    let mut idle_for = Duration::ZERO;
    inbound.caught_up();
    outbound.caught_up();
    loop {
        tokio::time::sleep(period).await;
        let now = snapshot();
        let (received, is_sending) = inbound.end_period(now.awaits_rest_of_record);
        let (sent, is_reading) = outbound.end_period(now.has_unsent_replies);
        let is_idle = received + sent == 0 && !now.has_requests;
        idle_for = if is_idle {
            idle_for + period
        } else {
            Duration::ZERO
        };
        if !is_sending {
            return Timeout::IncompleteRequest;
        } else if !is_reading {
            return Timeout::UnreadReplies;
        } else if !now.has_succeeded && !now.has_requests {
            return Timeout::NoSuccess;
        } else if idle_for >= IDLE_PERIODS * period.max(lease) {
            return Timeout::Idle;
        }
    }
}
