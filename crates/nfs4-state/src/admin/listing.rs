//! Copies of the state, for administrators, metrics and tests. Each visits all clients or all
//! files, so none is for a request's path.

use std::time::Duration;

use crate::client::Client;
use crate::open_state::Phase;
use crate::{ClientId, FileRef, Host, LockKind, LockOwner, Range, Share, StateManager, Time};

/// How much state there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Confirmed clients.
    pub clients: usize,
    /// Clients that await confirmation.
    pub unconfirmed_clients: usize,
    /// Distinct names among both.
    pub client_names: usize,
    /// Sessions.
    pub sessions: usize,
    /// 4.0 open owners and lock owners. Later versions keep nothing for an owner but its state.
    pub owners: usize,
    /// Opens, with those that are only reserved.
    pub opens: usize,
    /// Lock stateids.
    pub lock_stateids: usize,
    /// Delegations.
    pub delegations: usize,
    /// Stateids of every kind, with revoked ones and those that 4.0 keeps to replay a CLOSE.
    pub stateids: usize,
    /// Files that have state.
    pub files: usize,
}

/// A confirmed client.
#[non_exhaustive]
pub struct ClientInfo<H: Host> {
    /// Its ID.
    pub id: ClientId,
    /// The name that it gave.
    pub name: Vec<u8>,
    /// How long ago it last renewed its lease.
    pub silent_for: Duration,
    /// Whether its lease has run out.
    pub lapsed: bool,
    /// Its 4.0 callback, or the channel of each of its sessions.
    pub channels: Vec<H::Channel>,
    /// What it holds.
    pub counts: Counts,
}

/// An open.
#[non_exhaustive]
pub struct OpenInfo<H: Host> {
    /// Its client.
    pub client: ClientId,
    /// Its owner's name.
    pub owner: Vec<u8>,
    /// Its file.
    pub file: FileRef<H>,
    /// What it may do and forbids.
    pub share: Share,
}

/// A byte-range lock that is held or waited for.
#[non_exhaustive]
pub struct LockInfo<H: Host> {
    /// Its owner.
    pub owner: LockOwner,
    /// Its file.
    pub file: FileRef<H>,
    /// Its bytes.
    pub range: Range,
    /// Its kind.
    pub kind: LockKind,
    /// Whether the owner is still waiting for it.
    pub waiting: bool,
}

/// A delegation.
#[non_exhaustive]
pub struct DelegationInfo<H: Host> {
    /// Its holder.
    pub client: ClientId,
    /// Its file.
    pub file: FileRef<H>,
    /// Its kind.
    pub kind: LockKind,
    /// Whether it has been recalled.
    pub recalled: bool,
}

impl<H: Host> StateManager<H> {
    /// Counts all state.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts {
            client_names: self.names.len(),
            sessions: self.sessions.len(),
            files: self.files.len(),
            ..Counts::default()
        };
        for client in self.clients.values() {
            if client.is_confirmed() {
                counts.clients += 1;
            } else {
                counts.unconfirmed_clients += 1;
            }
            client.tables.lock().count_into(&mut counts);
        }
        for retired in self.retired.values() {
            retired.client.tables.lock().count_into(&mut counts);
        }
        counts
    }

    /// All confirmed clients, in no particular order.
    pub fn list_clients(&self, now: Time) -> Vec<ClientInfo<H>> {
        let clients = self
            .clients
            .values()
            .into_iter()
            .filter(|client| client.is_confirmed());
        clients.map(|client| self.describe(&client, now)).collect()
    }

    /// One client. Unlike the lists, it visits no other.
    pub fn client_info(&self, client: ClientId, now: Time) -> Option<ClientInfo<H>> {
        (self.clients.get(&client)).map(|client| self.describe(&client, now))
    }

    fn describe(&self, client: &Client<H>, now: Time) -> ClientInfo<H> {
        let mut counts = Counts {
            clients: 1,
            sessions: client.record.lock().sessions.len(),
            ..Counts::default()
        };
        client.tables.lock().count_into(&mut counts);
        ClientInfo {
            id: client.id,
            name: client.name.bytes.to_vec(),
            silent_for: now.since(client.renewed()),
            lapsed: client.lapsed(self.config.lease, now),
            channels: self.channels(client).into_vec(),
            counts,
        }
    }

    /// All opens, in no particular order.
    pub fn list_opens(&self) -> Vec<OpenInfo<H>> {
        let mut list = Vec::new();
        for client in self.clients.values() {
            for open in client.opens() {
                let state = *open.state.lock();
                if matches!(state.phase, Phase::Unconfirmed | Phase::Usable) {
                    list.push(OpenInfo {
                        client: client.id,
                        owner: open.owner_name.to_vec(),
                        file: FileRef(open.file.clone()),
                        share: state.share,
                    });
                }
            }
        }
        list
    }

    /// All byte-range locks, file by file: those that are held, then the queue in its order.
    pub fn list_locks(&self) -> Vec<LockInfo<H>> {
        let mut list = Vec::new();
        for file in self.files.values() {
            let state = file.state.lock();
            let Some(locks) = &state.locks else { continue };
            let awaited = locks.awaited();
            let awaited =
                Vec::from_iter(awaited.map(|(owner, range, kind)| (owner.clone(), range, kind)));
            drop(state);
            let held = file.held_locks().map(|lock| (lock, false));
            let all = held.chain(awaited.into_iter().map(|lock| (lock, true)));
            list.extend(all.map(|((owner, range, kind), waiting)| LockInfo {
                owner,
                file: FileRef(file.clone()),
                range,
                kind,
                waiting,
            }));
        }
        list
    }

    /// All delegations, in no particular order.
    pub fn list_delegations(&self) -> Vec<DelegationInfo<H>> {
        let mut list = Vec::new();
        for file in self.files.values() {
            list.extend(
                file.state
                    .lock()
                    .delegations
                    .granted()
                    .map(|(delegation, recalled)| DelegationInfo {
                        client: delegation.client,
                        file: FileRef(file.clone()),
                        kind: delegation.kind,
                        recalled,
                    }),
            );
        }
        list
    }
}
