//! The callbacks that no request waits for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nfs4_export::Handle;
use nfs4_state::delegation::Recall;
use nfs4_state::{ClientId, LockOwner};
use nfs4_wire::callback::{
    CbNotifyLockArgs, CbOp, CbRecallAnyArgs, CbRecallArgs, RECALL_DIRECTORY_DELEGATIONS,
    RECALL_READ_DELEGATIONS, RECALL_WRITE_DELEGATIONS,
};
use nfs4_wire::{Bitmap, StateOwner};

use crate::callbacks::{CallbackError, Referring};
use crate::runtime::limited;
use crate::state::{Backend, ClientChannel, ServerHost, convert, show_file, show_users};

const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Any refusal is retried: a 4.0 recall can overtake the reply that granted the delegation.
pub(super) async fn recall(backend: Arc<Backend>, recall: Recall<ServerHost>) {
    let op = CbOp::Recall(CbRecallArgs {
        stateid: convert::to_wire(recall.stateid),
        truncate: false,
        handle: convert::wire_handle(&recall.handle),
    });
    let referring = recall.referring.map(|call| Referring {
        session: call.session.0,
        slot: call.slot,
        sequence: call.sequence,
    });
    let mut pause = FIRST_PAUSE;
    while backend.state.delegations().is_outstanding(recall.stateid) {
        if let Some(ClientChannel { peer, calls }) = backend.state.clients().callback(recall.client)
        {
            let Err(error) = calls.call(op.clone(), referring, TIMEOUT).await else {
                return;
            };
            if pause == FIRST_PAUSE
                && matches!(error, CallbackError::Down | CallbackError::TimedOut)
            {
                let file = || show_file(&backend.exports, &recall.handle, None);
                limited!(
                    warn,
                    "cannot recall a delegation from {peer} ({}, {}): {error}",
                    show_users(&backend.state.delegations().users(recall.stateid)),
                    file()
                );
            }
        }
        tokio::time::sleep(pause).await;
        pause = MAX_PAUSE.min(2 * pause);
    }
}

pub(super) fn recall_any(backend: &Backend, client: ClientId, keep: u32) {
    let types = Bitmap::of(&[
        RECALL_READ_DELEGATIONS,
        RECALL_WRITE_DELEGATIONS,
        RECALL_DIRECTORY_DELEGATIONS,
    ]);
    let args = CbRecallAnyArgs {
        objects_to_keep: keep,
        types,
    };
    hint(backend, client, CbOp::RecallAny(args));
}

pub(super) fn notify_lock(backend: &Backend, owner: &LockOwner, handle: &Handle) {
    let args = CbNotifyLockArgs {
        handle: convert::wire_handle(handle),
        owner: StateOwner {
            client_id: owner.client.0,
            owner: Bytes::copy_from_slice(&owner.name),
        },
    };
    hint(backend, owner.client, CbOp::NotifyLock(args));
}

/// Sends a callback whose loss only costs time.
fn hint(backend: &Backend, client: ClientId, op: CbOp) {
    if let Some(channel) = backend.state.clients().callback(client) {
        let network = backend.workers().network();
        network.spawn(async move { channel.calls.call(op, None, TIMEOUT).await });
    }
}
