//! What a connection has in progress, and whether it may start more.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::file_systems::FileSystemLoads;
use crate::limits::ServerLimits;
use crate::rpc::accounts::Account;

pub(super) struct Load {
    max_requests: usize,
    max_bytes: usize,
    max_total_mib: usize,
    requests: AtomicUsize,
    request_bytes: AtomicUsize,
    /// This connection's part of its address's account.
    counted_mib: AtomicUsize,
    /// Counted in [weights](Self::weight). While a file system hangs, the connection's limits are
    /// doubled, to leave room for requests to the others.
    file_systems: FileSystemLoads,
    account: Account,
}

/// One request's part of its connection's load.
pub(crate) struct RequestLoad {
    bytes: usize,
    file_system: Option<usize>,
}

impl Load {
    pub(super) fn new(limits: &ServerLimits, account: Account) -> Self {
        Self {
            max_requests: limits.requests,
            max_bytes: limits.connection_buffer_bytes(),
            max_total_mib: limits.buffer_mib(),
            requests: AtomicUsize::new(0),
            request_bytes: AtomicUsize::new(0),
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

    pub(super) fn start(&self, bytes: usize) -> RequestLoad {
        self.requests.fetch_add(1, SeqCst);
        self.request_bytes.fetch_add(bytes, SeqCst);
        RequestLoad {
            bytes,
            file_system: None,
        }
    }

    fn discharge(&self, request: &mut RequestLoad) {
        if let Some(file_system) = request.file_system.take() {
            let weight = self.weight(request.bytes);
            self.file_systems.subtract(file_system, weight);
        }
    }

    pub(super) fn end(&self, mut request: RequestLoad) {
        self.discharge(&mut request);
        self.request_bytes.fetch_sub(request.bytes, SeqCst);
        self.requests.fetch_sub(1, SeqCst);
    }

    /// Moves a request's weight to a file system. Returns false if that one is taken to hang.
    pub(super) fn charge(&self, request: &mut RequestLoad, file_system: usize) -> bool {
        if request.file_system != Some(file_system) {
            self.discharge(request);
            let weight = self.weight(request.bytes);
            let is_added = (self.file_systems).add(file_system, weight, || self.heavy_weight());
            request.file_system = is_added.then_some(file_system);
        }
        request.file_system.is_some()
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

    pub(super) fn has_room(&self, unsent_bytes: usize) -> bool {
        let (requests, bytes) = (self.requests(), self.update_total(unsent_bytes));
        if !self.file_systems.is_stuck() {
            return requests < self.max_requests && bytes < self.allowance();
        }
        requests < 2 * self.max_requests
            && bytes < 2 * self.max_bytes
            && unsent_bytes < self.allowance()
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
