//! What connections have in progress, and whether one may start more.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::Limits;

/// File systems beyond this many share their counts.
const FILE_SYSTEMS: usize = 16;

/// Of all connections. Requests of less than a mebibyte hardly ever write these.
#[derive(Clone, Default)]
pub(crate) struct Totals(Arc<Counts>);

#[derive(Default)]
struct Counts {
    connections: AtomicUsize,
    buffered_mib: AtomicUsize,
}

impl Totals {
    pub(crate) fn connections(&self) -> usize {
        self.0.connections.load(Relaxed)
    }
}

/// Of one connection.
pub(crate) struct Load {
    most_requests: usize,
    most_bytes: usize,
    most_total_mib: usize,
    requests: AtomicUsize,
    request_bytes: AtomicUsize,
    /// Its part of the total.
    counted_mib: AtomicUsize,
    /// The [weight](Self::weight) of the requests for each file system.
    weights: [AtomicUsize; FILE_SYSTEMS],
    /// Whether it is full of requests that do not end. It then has as much room again, for
    /// requests that do not need the file system in the way.
    is_stuck: AtomicBool,
    /// Whether a request has ever succeeded.
    is_welcome: AtomicBool,
    totals: Totals,
}

impl Load {
    pub(super) fn new(limits: &Limits, totals: &Totals) -> Self {
        totals.0.connections.fetch_add(1, Relaxed);
        Self {
            most_requests: limits.requests,
            most_bytes: limits.connection_buffer_bytes(),
            most_total_mib: limits.buffer_mib(),
            requests: AtomicUsize::new(0),
            request_bytes: AtomicUsize::new(0),
            counted_mib: AtomicUsize::new(0),
            weights: Default::default(),
            is_stuck: AtomicBool::new(false),
            is_welcome: AtomicBool::new(false),
            totals: totals.clone(),
        }
    }

    pub(super) fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    pub(super) fn start(&self, bytes: usize) {
        self.requests.fetch_add(1, SeqCst);
        self.request_bytes.fetch_add(bytes, SeqCst);
    }

    pub(crate) fn discharge(&self, charged: Option<usize>, bytes: usize) {
        if let Some(file_system) = charged {
            self.weights[file_system % FILE_SYSTEMS].fetch_sub(self.weight(bytes), Relaxed);
        }
    }

    pub(super) fn end(&self, bytes: usize, charged: Option<usize>) {
        self.discharge(charged, bytes);
        self.request_bytes.fetch_sub(bytes, SeqCst);
        self.requests.fetch_sub(1, SeqCst);
    }

    /// Counts a request against a file system, unless that is one that the connection is stuck on.
    pub(crate) fn charge(&self, file_system: usize, bytes: usize) -> bool {
        let weight = &self.weights[file_system % FILE_SYSTEMS];
        let is_refused = self.is_stuck.load(Relaxed) && self.is_heavy(weight);
        if !is_refused {
            weight.fetch_add(self.weight(bytes), Relaxed);
        }
        !is_refused
    }

    /// Small requests weigh as much as makes both limits come to the same.
    fn weight(&self, bytes: usize) -> usize {
        bytes.max(self.most_bytes / self.most_requests)
    }

    fn is_heavy(&self, weight: &AtomicUsize) -> bool {
        weight.load(Relaxed) >= self.allowance() / 4
    }

    pub(super) fn note_stuck(&self) {
        self.is_stuck.store(true, Relaxed);
    }

    /// While the server as a whole is over its limit, a connection may have only a little.
    fn allowance(&self) -> usize {
        const LITTLE: usize = 1 << 20;
        let is_over = self.totals.0.buffered_mib.load(Relaxed) >= self.most_total_mib;
        if is_over { LITTLE } else { self.most_bytes }
    }

    pub(super) fn has_room(&self, unsent_bytes: usize) -> bool {
        let (requests, bytes) = (self.requests(), self.update_total(unsent_bytes));
        if !self.is_stuck.load(Relaxed) {
            return requests < self.most_requests && bytes < self.allowance();
        }
        if !self.weights.iter().any(|weight| self.is_heavy(weight)) {
            self.is_stuck.store(false, Relaxed);
        }
        requests < 2 * self.most_requests
            && bytes < 2 * self.most_bytes
            && unsent_bytes < self.allowance()
    }

    pub(super) fn has_room_for_replies(&self, unsent_bytes: usize) -> bool {
        unsent_bytes == 0 || unsent_bytes < self.allowance()
    }

    /// Gives the bytes that the connection has buffered.
    pub(super) fn update_total(&self, unsent_bytes: usize) -> usize {
        let bytes = self.request_bytes.load(SeqCst) + unsent_bytes;
        self.count(bytes >> 20);
        bytes
    }

    fn count(&self, mib: usize) {
        if self.counted_mib.load(Relaxed) != mib {
            let before = self.counted_mib.swap(mib, Relaxed);
            self.totals
                .0
                .buffered_mib
                .fetch_add(mib.wrapping_sub(before), Relaxed);
        }
    }

    pub(crate) fn note_welcome(&self) {
        if !self.is_welcome() {
            self.is_welcome.store(true, Relaxed);
        }
    }

    pub(super) fn is_welcome(&self) -> bool {
        self.is_welcome.load(Relaxed)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.count(0);
        self.totals.0.connections.fetch_sub(1, Relaxed);
    }
}
