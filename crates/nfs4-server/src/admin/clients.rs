//! Listing and evicting clients, also those that the grace period awaits.

use std::collections::BTreeMap;

use futures_lite::future;
use nfs4_state::ClientId;
use nfs4_state::admin::{AwaitedClient, ClientInfo};

use super::report::{Awaited, Client};
use super::{Admin, Listings, PathFilter, client_choice, show_id};
use crate::nfs4::effects::grace::{id_from_name, seconds_left};
use crate::runtime::escape::WithoutControls;
use crate::runtime::{Escaped, clock};
use crate::state::ServerHost;

#[derive(Debug, thiserror::Error)]
pub enum EvictError {
    #[error("give the ID, name or address of a client; see `nfs4d clients`")]
    Empty,
    #[error("no client has the ID, name or address `{}`; see `nfs4d clients`", WithoutControls(.0))]
    Unknown(String),
    #[error("`{}` fits several clients, so none is evicted; give the ID of one: {}", WithoutControls(.0), .1)]
    Ambiguous(String, String),
    #[error("the client's record cannot be removed from the state directory; see the server's log")]
    StillOnRecord,
}

struct Listed {
    client: Client,
    /// `None` while it is absent.
    id: Option<ClientId>,
    awaited: Option<AwaitedClient>,
}

impl Listed {
    /// The ID that was made from its name goes on working once the client has come back.
    fn has_id(&self, wanted: &str) -> bool {
        self.client.id == wanted
            || (self.awaited.iter()).any(|it| show_id(id_from_name(it)) == wanted)
    }
}

impl Admin {
    /// With a filter, those that have state there. Absent clients come last.
    pub fn clients(&self, filter: Option<&PathFilter>) -> Vec<Client> {
        let holders = filter.map(|it| Listings::new(self, Some(it)).holders());
        let passes = |it: &Client| holders.as_ref().is_none_or(|all| all.contains(&it.id));
        let all = self.list().into_iter().map(|it| it.client);
        all.filter(passes).collect()
    }

    pub(super) fn clients_by_id(&self) -> BTreeMap<ClientId, Client> {
        let describe = |info: ClientInfo<ServerHost>| Client {
            id: show_id(info.id),
            name: Escaped(&info.name).to_string(),
            address: info.channels.last().map(|channel| channel.peer.ip()),
            silent_seconds: info.silent_for.as_secs(),
            lapsed: info.lapsed,
            sessions: info.counts.sessions,
            opens: info.counts.opens,
            lock_stateids: info.counts.lock_stateids,
            delegations: info.counts.delegations,
            ..Client::default()
        };
        let clients = self.backend().state.clients().list(clock::now());
        let clients = clients.into_iter().map(|info| (info.id, describe(info)));
        clients.collect()
    }

    pub(super) fn awaited(&self) -> Vec<Awaited> {
        let describe = |it: AwaitedClient| Awaited {
            id: show_id(it.client.unwrap_or_else(|| id_from_name(&it))),
            name: Escaped(&it.name).to_string(),
            address: it.address,
            absent: it.client.is_none(),
            seconds_left: seconds_left(&it),
        };
        self.awaited_by_name().into_iter().map(describe).collect()
    }

    fn awaited_by_name(&self) -> Vec<AwaitedClient> {
        let mut awaited = self.backend().state.clients().awaited(clock::now());
        awaited.sort_by(|a, b| (&a.name, a.sessions).cmp(&(&b.name, b.sessions)));
        awaited
    }

    fn list(&self) -> Vec<Listed> {
        let listed = |client, id| Listed {
            client,
            id,
            awaited: None,
        };
        let present = self.clients_by_id().into_iter();
        let mut all = Vec::from_iter(present.map(|(id, client)| listed(client, Some(id))));
        let present = all.len();
        for awaited in self.awaited_by_name() {
            let place = |id| {
                all[..present]
                    .binary_search_by_key(&Some(id), |it| it.id)
                    .ok()
            };
            let place = awaited.client.and_then(place).unwrap_or_else(|| {
                let client = Client {
                    id: show_id(id_from_name(&awaited)),
                    name: Escaped(&awaited.name).to_string(),
                    silent_seconds: self.started.elapsed().as_secs(),
                    absent: true,
                    ..Client::default()
                };
                all.push(listed(client, None));
                all.len() - 1
            });
            let client = &mut all[place].client;
            client.address = client.address.or(awaited.address);
            (client.awaited, client.seconds_left) = (true, Some(seconds_left(&awaited)));
            all[place].awaited = Some(awaited);
        }
        all
    }

    /// Evicts the one client that has this ID, name, address or host name, and stops waiting for it.
    pub fn evict(&self, wanted: &str) -> Result<Client, EvictError> {
        let Listed {
            client,
            id,
            awaited,
        } = self.find(wanted)?;
        let (clients, now) = (self.backend().state.clients(), clock::now());
        let outcome = match (id, awaited) {
            (Some(id), _) => future::block_on(clients.evict(id, now)),
            (None, Some(it)) => future::block_on(clients.evict_awaited(&it.name, it.sessions, now)),
            (None, None) => return Err(EvictError::Unknown(wanted.into())),
        };
        match outcome {
            Ok(()) => {
                tracing::info!("evicted client {} ({})", client.id, client.name);
                Ok(client)
            }
            Err(nfs4_state::Error::StaleClientId) => Err(EvictError::Unknown(wanted.into())),
            Err(_) => Err(EvictError::StillOnRecord),
        }
    }

    /// The address of the one client that [`Self::evict`] would choose.
    pub(super) fn address_of(&self, wanted: &str) -> Option<std::net::IpAddr> {
        self.find(wanted).ok()?.client.address
    }

    fn find(&self, wanted: &str) -> Result<Listed, EvictError> {
        if wanted.trim().is_empty() {
            return Err(EvictError::Empty);
        }
        let mut found = self.list();
        // An ID takes precedence, so that a client cannot protect another by taking its ID as a
        // name.
        if found.iter().any(|it| it.has_id(wanted)) {
            found.retain(|it| it.has_id(wanted));
        } else {
            let fit = |it: &Listed| client_choice::fit(wanted, &it.client);
            let best = found.iter().filter_map(fit).min();
            found.retain(|it| best.is_some() && fit(it) == best);
        }
        if found.len() > 1 {
            let candidates = client_choice::describe(found.iter().map(|it| &it.client));
            return Err(EvictError::Ambiguous(wanted.into(), candidates));
        }
        found
            .pop()
            .ok_or_else(|| EvictError::Unknown(wanted.into()))
    }
}
