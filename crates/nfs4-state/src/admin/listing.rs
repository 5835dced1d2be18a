//! Copies of the state, for administrators, metrics and tests. Each list visits all clients or all
//! files, so none is for a request's path.

use std::collections::HashMap;
use std::time::Duration;

use super::Clients;
use crate::client::Client;
use crate::file::FileRef;
use crate::lock::FileLocks;
use crate::types::{ClientId, Counts, Host, LockKind, LockOwner, Range, Share, Time};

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
    /// The state that it holds.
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
    /// Its access and deny mode.
    pub share: Share,
    /// The [users](crate::OpenedBy::user) who were permitted it.
    pub users: Vec<u32>,
}

/// A delegation that its client holds.
#[non_exhaustive]
pub struct DelegationInfo<H: Host> {
    /// Its holder.
    pub client: ClientId,
    /// Its file.
    pub file: FileRef<H>,
    /// Whether it is for reading or for writing.
    pub kind: LockKind,
    /// Whether it is of a directory.
    pub is_directory: bool,
    /// Whether it has been recalled.
    pub is_recalled: bool,
    /// The [users](crate::OpenedBy::user) for whom it was granted.
    pub users: Vec<u32>,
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
    /// The users of the open under which it is held. An owner that only waits may have none.
    pub users: Vec<u32>,
}

impl<H: Host> Clients<'_, H> {
    /// Counts all state.
    pub fn counts(self) -> Counts {
        let mut counts = Counts {
            client_names: self.0.clients.name_count(),
            sessions: self.0.sessions.len(),
            files: self.0.files.len(),
            ..Counts::default()
        };
        for client in self.0.clients.values() {
            match client.is_confirmed() {
                true => counts.clients += 1,
                false => counts.unconfirmed_clients += 1,
            }
            counts += client.stateids.counts();
        }
        (self.0.retired_clients()).for_each(|it| counts += it.stateids.counts());
        counts
    }

    /// All confirmed clients, in no particular order.
    pub fn list(self, now: Time) -> Vec<ClientInfo<H>> {
        let clients = self.0.clients.values().into_iter();
        let confirmed = clients.filter(|it| it.is_confirmed());
        confirmed.map(|it| self.describe(&it, now)).collect()
    }

    /// One client. Unlike the lists, this visits no other.
    pub fn info(self, client: ClientId, now: Time) -> Option<ClientInfo<H>> {
        (self.0.clients.get(client)).map(|it| self.describe(&it, now))
    }

    fn describe(&self, client: &Client<H>, now: Time) -> ClientInfo<H> {
        let counts = Counts {
            clients: 1,
            sessions: client.channels.session_count(),
            ..client.stateids.counts()
        };
        ClientInfo {
            id: client.id,
            name: client.name.bytes.to_vec(),
            silent_for: now.since(client.lease.renewed()),
            lapsed: client.lease.has_lapsed(now),
            channels: self.0.sessions.channels_of(client).into_vec(),
            counts,
        }
    }

    /// All opens, in no particular order.
    pub fn list_opens(self) -> Vec<OpenInfo<H>> {
        let mut list = Vec::new();
        for client in self.0.clients.values() {
            for open in client.stateids.opens() {
                let users = open.with_users(|it| it.ids());
                let state = open.state();
                list.extend(state.is_granted().then(|| OpenInfo {
                    client: client.id,
                    owner: open.owner_name.to_vec(),
                    file: FileRef(open.file.clone()),
                    share: state.share,
                    users,
                }));
            }
        }
        list
    }

    /// All delegations, in no particular order.
    pub fn list_delegations(self) -> Vec<DelegationInfo<H>> {
        let mut list = Vec::new();
        for file in self.0.files.values() {
            let recalled = file.recalled(|it, _| it.client);
            list.extend(file.delegations().iter().map(|it| DelegationInfo {
                client: it.client,
                file: FileRef(file.clone()),
                kind: it.kind,
                is_directory: it.is_directory,
                is_recalled: recalled.binary_search(&it.client).is_ok(),
                users: it.users.ids(),
            }));
        }
        list
    }

    /// All byte-range locks, file by file: the held locks, then the waiters in their order.
    pub fn list_locks(self) -> Vec<LockInfo<H>> {
        let mut users = HashMap::new();
        for client in self.0.clients.values() {
            for lock in client.stateids.locks() {
                let key = (lock.open.file.key, lock.owner.clone());
                users.insert(key, lock.open.with_users(|it| it.ids()));
            }
        }
        let mut list = Vec::new();
        for file in self.0.files.values() {
            let Some(awaited) = file.read_locks(FileLocks::awaited) else {
                continue;
            };
            let held = file.held_locks().map(|lock| (lock, false));
            let all = held.chain(awaited.into_iter().map(|lock| (lock, true)));
            list.extend(all.map(|(lock, waiting)| LockInfo {
                users: (users.get(&(file.key, lock.owner.clone())).cloned()).unwrap_or_default(),
                owner: lock.owner,
                file: FileRef(file.clone()),
                range: lock.range,
                kind: lock.kind,
                waiting,
            }));
        }
        list
    }
}
