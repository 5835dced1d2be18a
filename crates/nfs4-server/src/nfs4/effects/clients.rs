//! Freeing the state of clients that are gone, and logging who holds the most of a limit.

use std::net::IpAddr;
use std::sync::Arc;

use nfs4_state::{ClientId, Notice};

use crate::runtime::limited;
use crate::runtime::workers::Task;
use crate::state::Backend;

/// Waits for no file system: the lock mirror and the sweep do the work that could.
pub(super) fn tear_down(backend: &Arc<Backend>, client: ClientId) {
    Task::start(Arc::clone(backend), |task| async move {
        let Backend { state, exports, .. } = &*task.owner;
        task.control().move_to(exports.pseudo_fs_index()).await;
        state.clients().tear_down(client);
    });
}

pub(super) fn report(backend: &Backend, notice: Notice) {
    let name = |address: Option<IpAddr>| address.map_or("no address".into(), |it| it.to_string());
    let channel = |client| backend.state.clients().callback(client);
    match notice {
        Notice::Expired(client) => limited!(info, "client {:016x} has expired", client.0),
        Notice::TooManyClients(address, held) => limited!(
            warn,
            "refused a client: {} has the most, {held}; raise the limit `clients`",
            name(address)
        ),
        Notice::TooManyUnconfirmedClients(address, held) => limited!(
            warn,
            "too many unconfirmed clients: {} has the most, {held}; raise the limit \
             `unconfirmed-clients`",
            name(address)
        ),
        Notice::TooManyDelegations(client, held) => limited!(
            info,
            "withheld a delegation: client {:016x} at {} has the most, {held}; raise the limits \
             `delegations` and `descriptors`",
            client.0,
            name(channel(client).map(|it| it.peer.ip()))
        ),
        _ => {}
    }
}
