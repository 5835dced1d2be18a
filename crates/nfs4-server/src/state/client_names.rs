//! Naming a client and its users in a warning.

use nfs4_state::ClientId;

use super::State;
use crate::runtime::{Escaped, clock};

/// Its ID, and while it is known, its name and address.
pub(crate) fn show_client(state: &State, client: ClientId) -> String {
    let id = format!("client {:016x}", client.0);
    let Some(info) = state.clients().info(client, clock::now()) else {
        return id;
    };
    let address = (info.channels.last()).map(|it| format!(" at {}", it.peer.ip()));
    let name = Escaped(&info.name);
    format!("{id} ({name}{})", address.unwrap_or_default())
}

pub(crate) fn show_users(users: &[u32]) -> String {
    match users.is_empty() {
        true => "no user".into(),
        false => Vec::from_iter(users.iter().map(|uid| format!("uid {uid}"))).join(", "),
    }
}
