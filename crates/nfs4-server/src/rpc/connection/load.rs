//! What a connection has in progress, and whether it may start more.
//!
//! It counts the requests that wait, and the batches that the reader has left to other threads.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::file_systems::FileSystemLoads;
use crate::limits::ServerLimits;
use crate::rpc::accounts::Account;

pub(super) struct Load {
    max_requests: usize,
    max_bytes: usize,
    max_total_mib: usize,
    requests: AtomicUsize,
    request_bytes: AtomicUsize,
    /// The part of those two that waits for a rate limit, or on a shared connection for its turn to
    /// write. Its bytes do not stop the reader, or one user would hold up the others.
    throttled_requests: AtomicUsize,
    throttled_bytes: AtomicUsize,
    /// This connection's part of its address's account.
    counted_mib: AtomicUsize,
    /// Counted in [weights](Self::weight). While a file system hangs, the connection's limits are
    /// doubled, to leave room for requests to the others.
    file_systems: FileSystemLoads,
    account: Account,
}

/// One request's part of its connection's load. Only the request's task uses it: the fields are
/// atomic because that task moves between threads.
pub(crate) struct RequestLoad {
    bytes: usize,
    file_system: AtomicUsize,
    is_counted: AtomicBool,
    /// Tasks that must end before the reply is sent.
    reply_delays: Mutex<Vec<JoinHandle<()>>>,
}

/// Counts a request as throttled until it is dropped.
pub(crate) struct Throttled<'a> {
    load: &'a Load,
    request: &'a RequestLoad,
}

const NO_FILE_SYSTEM: usize = usize::MAX;

impl RequestLoad {
    pub(in crate::rpc) fn new(bytes: usize) -> Self {
        Self {
            bytes,
            file_system: AtomicUsize::new(NO_FILE_SYSTEM),
            is_counted: AtomicBool::new(false),
            reply_delays: Mutex::default(),
        }
    }

    /// The reply waits for `task`, once the request has run and its memory is free.
    pub(crate) fn delay_reply(&self, task: JoinHandle<()>) {
        self.reply_delays.lock().push(task);
    }

    pub(super) fn take_reply_delays(&self) -> Vec<JoinHandle<()>> {
        std::mem::take(&mut self.reply_delays.lock())
    }

    fn file_system(&self) -> Option<usize> {
        Some(self.file_system.load(Relaxed)).filter(|&it| it != NO_FILE_SYSTEM)
    }
}

impl Load {
    pub(super) fn new(limits: &ServerLimits, account: Account) -> Self {
        Self {
            max_requests: limits.requests,
            max_bytes: limits.connection_buffer_bytes(),
            max_total_mib: limits.buffer_mib(),
            requests: AtomicUsize::new(0),
            request_bytes: AtomicUsize::new(0),
            throttled_requests: AtomicUsize::new(0),
            throttled_bytes: AtomicUsize::new(0),
            counted_mib: AtomicUsize::new(0),
            file_systems: FileSystemLoads::default(),
            account,
        }
    }

    pub(super) fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    pub(super) fn add(&self, requests: usize, bytes: usize) {
        self.requests.fetch_add(requests, SeqCst);
        self.request_bytes.fetch_add(bytes, SeqCst);
    }

    pub(super) fn subtract(&self, requests: usize, bytes: usize) {
        self.request_bytes.fetch_sub(bytes, SeqCst);
        self.requests.fetch_sub(requests, SeqCst);
    }

    /// Counts a request until its [`end`](Self::end), if it is not counted yet.
    pub(super) fn start(&self, request: &RequestLoad) {
        if !request.is_counted.load(Relaxed) {
            request.is_counted.store(true, Relaxed);
            self.add(1, request.bytes);
            if let Some(file_system) = request.file_system() {
                self.add_weight(request, file_system);
            }
        }
    }

    pub(super) fn end(&self, request: &RequestLoad) {
        if request.is_counted.load(Relaxed) {
            self.subtract_weight(request);
            self.subtract(1, request.bytes);
        }
    }

    /// Meanwhile the request has no weight, since it says nothing of its file system.
    pub(super) fn throttle<'a>(&'a self, request: &'a RequestLoad) -> Throttled<'a> {
        self.start(request);
        self.subtract_weight(request);
        self.throttled_requests.fetch_add(1, SeqCst);
        self.throttled_bytes.fetch_add(request.bytes, SeqCst);
        Throttled {
            load: self,
            request,
        }
    }

    pub(super) fn throttled_requests(&self) -> usize {
        self.throttled_requests.load(SeqCst)
    }

    /// Whether another WRITE may keep its data while it waits for a rate limit. The first always
    /// may: it holds its slot, and so keeps its client's lease.
    pub(super) fn has_room_for_throttled_data(&self) -> bool {
        self.throttled_bytes.load(SeqCst) == 0
            || (self.account.mib_of_all() < self.max_total_mib / 2
                && self.throttled_requests() < self.max_requests / 2)
    }

    /// Whether a WRITE that waits for the disk may count as throttled. If the disk hangs, that leaves
    /// room for rate limits.
    pub(super) fn has_room_to_set_aside(&self) -> bool {
        self.account.mib_of_all() < self.max_total_mib / 8 * 3 && self.has_room_for_throttled_data()
    }

    /// The bytes of the requests and replies that no rate limit holds up.
    pub(super) fn unthrottled_bytes(&self, unsent_bytes: usize) -> usize {
        self.update_total(unsent_bytes)
            .saturating_sub(self.throttled_bytes.load(SeqCst))
    }

    /// Moves a request's weight to a file system. Returns false if that one is taken to hang.
    pub(super) fn charge(&self, request: &RequestLoad, file_system: usize) -> bool {
        if !request.is_counted.load(Relaxed) && !self.file_systems.is_stuck() {
            request.file_system.store(file_system, Relaxed);
            return true;
        }
        self.start(request);
        if request.file_system() != Some(file_system) {
            self.subtract_weight(request);
            self.add_weight(request, file_system);
        }
        request.file_system().is_some()
    }

    fn add_weight(&self, request: &RequestLoad, file_system: usize) {
        let weight = self.weight(request.bytes);
        let charged = match (self.file_systems).add(file_system, weight, || self.heavy_weight()) {
            true => file_system,
            false => NO_FILE_SYSTEM,
        };
        request.file_system.store(charged, Relaxed);
    }

    fn subtract_weight(&self, request: &RequestLoad) {
        if let Some(file_system) = request.file_system() {
            let weight = self.weight(request.bytes);
            self.file_systems.subtract(file_system, weight);
        }
    }

    /// A request's size, but at least so much that `max_requests` of them weigh `max_bytes`.
    fn weight(&self, bytes: usize) -> usize {
        bytes.max(self.max_bytes.div_ceil(self.max_requests))
    }

    fn heavy_weight(&self) -> usize {
        self.allowance() / 4
    }

    pub(super) fn note_blocked(&self) {
        self.file_systems.note_blocked(self.heavy_weight());
    }

    /// The bytes that the connection may buffer: only 1 MiB while its address has used its share of
    /// the server's limit.
    fn allowance(&self) -> usize {
        match self.account.has_used_its_share(self.max_total_mib) {
            true => 1 << 20,
            false => self.max_bytes,
        }
    }

    pub(super) fn log_any_shortage(&self) {
        if self.account.has_used_its_share(self.max_total_mib) {
            self.account.log_shortage();
        }
    }

    /// How many more requests may start.
    pub(super) fn room(&self, unsent_bytes: usize) -> usize {
        let (requests, bytes) = (self.requests(), self.unthrottled_bytes(unsent_bytes));
        let most = match self.file_systems.is_stuck() {
            false if bytes < self.allowance() => self.max_requests,
            true if bytes < 2 * self.max_bytes && unsent_bytes < self.allowance() => {
                2 * self.max_requests
            }
            _ => 0,
        };
        most.saturating_sub(requests)
    }

    pub(super) fn has_room_for_replies(&self, unsent_bytes: usize) -> bool {
        unsent_bytes == 0 || unsent_bytes < self.allowance()
    }

    /// Updates the address's account, and returns the bytes that this connection has buffered.
    pub(super) fn update_total(&self, unsent_bytes: usize) -> usize {
        let bytes = self.request_bytes.load(SeqCst) + unsent_bytes;
        self.count(bytes >> 20);
        bytes
    }

    fn count(&self, mib: usize) {
        if self.counted_mib.load(Relaxed) != mib {
            let before = self.counted_mib.swap(mib, Relaxed);
            self.account.add_mib(mib as isize - before as isize);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.count(0);
    }
}

impl Drop for Throttled<'_> {
    fn drop(&mut self) {
        let Self { load, request } = self;
        load.throttled_bytes.fetch_sub(request.bytes, SeqCst);
        load.throttled_requests.fetch_sub(1, SeqCst);
        if let Some(file_system) = request.file_system() {
            load.add_weight(request, file_system);
        }
    }
}
