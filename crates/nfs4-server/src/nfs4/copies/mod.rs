//! Server-side copies, and those that go on after their COPY has been answered (RFC 7862 section 4).
//!
//! [`Copies`] owns the asynchronous ones. Each entry of its table has a lock of its own.

mod background;
mod offload;
mod transfer;

use std::sync::Arc;

use nfs4_export::Handle;
use nfs4_state::ClientId;
use nfs4_wire::{Stability, StateId, WriteResponse};
use parking_lot::Mutex;

use crate::metrics::Metrics;
use crate::rate_limits::RateLimiter;
use crate::runtime::limited;
use crate::state::Backend;
use background::BackgroundCopy;

pub(crate) use background::{CopyRequest, OffloadEnd};
pub(crate) use offload::Offload;
pub(crate) use transfer::Transfer;

/// One client may use 1/8 of the table.
const CLIENT_DIVISOR: usize = 8;

pub(crate) struct Copies {
    /// The copies that are running, or whose end their client has yet to hear of. The table is
    /// fixed, and small enough to search.
    table: Box<[Mutex<Option<Arc<Offload>>>]>,
    backend: Arc<Backend>,
    metrics: Arc<Metrics>,
    rate_limiter: Arc<RateLimiter>,
}

impl Copies {
    pub(crate) fn new(
        backend: Arc<Backend>,
        metrics: Arc<Metrics>,
        rate_limiter: Arc<RateLimiter>,
        limit: usize,
    ) -> Self {
        let table = (0..limit).map(|_| Mutex::default()).collect();
        Self {
            table,
            backend,
            metrics,
            rate_limiter,
        }
    }

    /// Returns `None` if the client cannot be told of the end, or too many copies are running.
    pub(crate) fn register(&self, client: ClientId) -> Option<Arc<Offload>> {
        let channel = self.backend.state.clients().callback(client);
        channel.filter(|channel| channel.calls.is_up())?;
        let offload = self.insert(client);
        if offload.is_none() {
            limited!(info, "a copy is synchronous, because of the limit `copies`");
        }
        offload
    }

    fn insert(&self, client: ClientId) -> Option<Arc<Offload>> {
        let offload = Arc::new(Offload::new(client)?);
        let mut entries = self.table.iter().map(Mutex::lock);
        *entries.find(|entry| entry.is_none())? = Some(Arc::clone(&offload));
        // Counted afterwards, so that concurrent requests cannot all slip under the limit.
        if self.of(client).count() > self.table.len().div_ceil(CLIENT_DIVISOR) {
            self.forget(&offload);
            return None;
        }
        Some(offload)
    }

    /// Returns the result for the COPY.
    pub(crate) fn start(
        self: &Arc<Self>,
        offload: Arc<Offload>,
        request: CopyRequest,
        transfer: Transfer,
    ) -> WriteResponse {
        let mut response = transfer.response(Stability::Unstable);
        response.callback_id = Some(offload.stateid);
        (offload.files)
            .get_or_init(|| [&request.source, &request.target].map(|it| it.handle.clone()));
        let copies = Arc::clone(self);
        self.backend.workers().network().spawn(async move {
            let (backend, metrics) = (Arc::clone(&copies.backend), Arc::clone(&copies.metrics));
            let limiter = Arc::clone(&copies.rate_limiter);
            let copy =
                BackgroundCopy::new(backend, metrics, limiter, Arc::clone(&offload), request);
            Arc::new(copy).run(transfer).await;
            copies.forget(&offload);
        });
        response
    }

    /// The client, source and target of each copy that has not ended.
    pub(crate) fn running(&self) -> Vec<(ClientId, [Handle; 2])> {
        let all = self.table.iter().filter_map(|entry| entry.lock().clone());
        let running = all.filter(|it| it.progress().complete.is_none());
        (running.filter_map(|it| Some((it.client, it.files.get()?.clone())))).collect()
    }

    pub(crate) fn find(&self, client: ClientId, stateid: StateId) -> Option<Arc<Offload>> {
        self.of(client).find(|offload| offload.stateid == stateid)
    }

    /// Nothing more is written once this has returned.
    pub(crate) async fn cancel(&self, offload: &Arc<Offload>) {
        offload.cancel().await;
        self.forget(offload);
    }

    fn forget(&self, offload: &Arc<Offload>) {
        for entry in &self.table {
            entry.lock().take_if(|held| Arc::ptr_eq(held, offload));
        }
    }

    fn of(&self, client: ClientId) -> impl Iterator<Item = Arc<Offload>> {
        let entries = self.table.iter();
        entries.filter_map(move |entry| entry.lock().clone().filter(|it| it.client == client))
    }
}
