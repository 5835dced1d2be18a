//! Timing out a peer that holds a connection without using it (the limit `stall-seconds`).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::Connection;

/// Fewer bytes than this in a whole period count as no progress, unless nothing is left pending.
const PROGRESS_BYTES: usize = 4096;
/// An idle connection is closed after this many periods or leases, whichever are longer. A live
/// client renews its lease sooner, and reconnects when it needs to.
const IDLE_PERIODS: u32 = 6;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Timeout {
    #[error("it stopped in the middle of a request")]
    IncompleteRequest,
    #[error("it does not read its replies")]
    UnreadReplies,
    #[error("it has made no request that succeeded")]
    NoSuccess,
    #[error("it is idle")]
    Idle,
    #[error("it has reached the limit `tls-records`, and will send its slow requests again")]
    NewKey,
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

    /// In the present period.
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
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

/// Ends when the peer has stalled for a whole `period`.
pub(super) async fn watch(connection: &Connection, period: Duration, lease: Duration) -> Timeout {
    let (inbound, outbound) = (&connection.inbound, &connection.outbox.progress);
    let mut idle_for = Duration::ZERO;
    inbound.caught_up();
    outbound.caught_up();
    loop {
        tokio::time::sleep(period).await;
        let is_mid_record = connection.is_mid_record.load(Relaxed);
        let has_unsent_replies = connection.outbox.unsent_bytes() != 0;
        let has_requests = connection.load.requests() != 0;
        let has_succeeded = connection.has_succeeded.load(Relaxed);
        let (received, is_sending) = inbound.end_period(is_mid_record);
        let (sent, is_reading) = outbound.end_period(has_unsent_replies);
        idle_for += period;
        if received + sent != 0 || has_requests {
            idle_for = Duration::ZERO;
        }
        if !is_sending {
            return Timeout::IncompleteRequest;
        } else if !is_reading {
            return Timeout::UnreadReplies;
        } else if !has_succeeded && !has_requests {
            return Timeout::NoSuccess;
        } else if idle_for >= IDLE_PERIODS * period.max(lease) {
            return Timeout::Idle;
        }
    }
}
