//! Server-side copies, and those that go on after their COPY has been answered (RFC 7862 section 4).
//!
//! [`Copies`] owns the asynchronous ones. Each entry of its table has a lock of its own.

mod background;
mod offloads;
mod transfer;

use std::sync::Arc;

use nfs4_state::ClientId;
use nfs4_wire::{Stability, StateId, WriteResponse};

use crate::runtime::limited;
use crate::state::Backend;
use offloads::Offloads;

pub(crate) use background::{CopyRequest, OffloadEnd};
pub(crate) use offloads::Offload;
pub(crate) use transfer::Transfer;

pub(crate) struct Copies {
    offloads: Offloads,
    backend: Arc<Backend>,
}

impl Copies {
    pub(crate) fn new(backend: Arc<Backend>, limit: usize) -> Self {
        Self {
            offloads: Offloads::new(limit),
            backend,
        }
    }

    /// Returns `None` if the client cannot be told of the end, or too many copies are running.
    pub(crate) fn register(&self, client: ClientId) -> Option<Arc<Offload>> {
        let channel = self.backend.state.clients().callback(client);
        channel.filter(|channel| channel.calls.is_up())?;
        let offload = self.offloads.register(client);
        if offload.is_none() {
            limited!(info, "a copy is synchronous, because of the limit `copies`");
        }
        offload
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
        let copies = Arc::clone(self);
        self.backend.workers().network().spawn(async move {
            let backend = Arc::clone(&copies.backend);
            background::run(backend, Arc::clone(&offload), request, transfer).await;
            copies.offloads.forget(&offload);
        });
        response
    }

    pub(crate) fn find(&self, client: ClientId, stateid: StateId) -> Option<Arc<Offload>> {
        self.offloads.find(client, stateid)
    }

    /// Nothing more is written once this has returned.
    pub(crate) async fn cancel(&self, offload: &Arc<Offload>) {
        offload.cancel().await;
        self.offloads.forget(offload);
    }
}
