//! Listings of opens, locks and delegations.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use nfs4_state::{ClientId, FileRef, LockKind, Modes};

use super::report::{Client, Delegation, File, Holder, Lock, Open, RunningCopy};
use super::selection::Selection;
use super::{Admin, PathFilter, show_id};
use crate::runtime::Escaped;
use crate::state::{ServerHost, UncheckedOpen, convert};

/// Makes listings that agree on each file's name.
pub(super) struct Listings<'a> {
    admin: &'a Admin,
    clients: BTreeMap<ClientId, Client>,
    pub(super) files: Selection<'a>,
}

impl<'a> Listings<'a> {
    pub(super) fn new(admin: &'a Admin, filter: Option<&'a PathFilter>) -> Self {
        Self {
            admin,
            clients: BTreeMap::new(),
            files: Selection::new(admin, filter),
        }
    }

    pub(super) fn opens(&mut self) -> Vec<Open> {
        let opens = self.admin.backend().state.clients().list_opens();
        self.prepare(opens.iter().map(|it| &it.file));
        let opens = opens.into_iter().filter_map(|open| {
            Some(Open {
                file: self.file(&open.file)?,
                holder: self.holder(open.client, open.users),
                owner: Escaped(&open.owner).to_string(),
                access: show_modes(open.share.access).into(),
                deny: show_modes(open.share.deny).into(),
            })
        });
        let mut opens = Vec::from_iter(opens);
        opens.sort_by(|a, b| (&a.file, &a.holder, &a.owner).cmp(&(&b.file, &b.holder, &b.owner)));
        opens
    }

    /// For each file, the held locks and then the waiting requests in their order.
    pub(super) fn locks(&mut self) -> Vec<Lock> {
        let locks = self.admin.backend().state.clients().list_locks();
        self.prepare(locks.iter().map(|it| &it.file));
        let locks = locks.into_iter().filter_map(|lock| {
            Some(Lock {
                file: self.file(&lock.file)?,
                holder: self.holder(lock.owner.client, lock.users),
                owner: Escaped(&lock.owner.name).to_string(),
                kind: show_kind(lock.kind).into(),
                first: lock.range.first(),
                last: Some(lock.range.last()).filter(|&last| last != u64::MAX),
                waiting: lock.waiting,
            })
        });
        let mut locks = Vec::from_iter(locks);
        locks.sort_by(|a, b| a.file.cmp(&b.file));
        locks
    }

    pub(super) fn delegations(&mut self) -> Vec<Delegation> {
        let all = self.admin.backend().state.clients().list_delegations();
        self.prepare(all.iter().map(|it| &it.file));
        let all = all.into_iter().filter_map(|it| {
            Some(Delegation {
                file: self.file(&it.file)?,
                holder: self.holder(it.client, it.users),
                kind: show_kind(it.kind).into(),
                directory: it.is_directory,
                recalled: it.is_recalled,
            })
        });
        let mut all = Vec::from_iter(all);
        all.sort_by(|a, b| (&a.file, &a.holder).cmp(&(&b.file, &b.holder)));
        all
    }

    pub(super) fn copies(&mut self) -> Vec<RunningCopy> {
        let all = self.admin.service.running_copies();
        self.files.add(all.iter().flat_map(|(_, files)| files));
        let all = all.into_iter().filter_map(|(client, files)| {
            let [source, target] = files.map(|it| it.key());
            self.files.get(source).or(self.files.get(target))?;
            Some(RunningCopy {
                client: show_id(client),
                address: self.address_of(client),
                source: self.files.describe(source),
                target: self.files.describe(target),
            })
        });
        all.collect()
    }

    /// The IDs of the clients that have state. A lock implies an open.
    pub(super) fn holders(&mut self) -> BTreeSet<String> {
        let opens = self.opens().into_iter().map(|it| it.holder);
        let delegations = self.delegations().into_iter().map(|it| it.holder);
        opens.chain(delegations).map(|it| it.client).collect()
    }

    fn prepare<'f>(&mut self, files: impl Iterator<Item = &'f FileRef<ServerHost>>) {
        self.clients = self.admin.clients_by_id();
        self.files.add(files.filter_map(|it| it.handle.get()));
    }

    fn file(&self, file: &FileRef<ServerHost>) -> Option<File> {
        self.files.get(convert::export_key(file.key()))
    }

    fn holder(&self, client: ClientId, mut uids: Vec<u32>) -> Holder {
        uids.retain(|&uid| uid != UncheckedOpen::NO_USER);
        Holder {
            client: show_id(client),
            address: self.address_of(client),
            uids,
        }
    }

    fn address_of(&self, client: ClientId) -> Option<IpAddr> {
        self.clients.get(&client)?.address
    }
}

fn show_kind(kind: LockKind) -> &'static str {
    match kind {
        LockKind::Read => "read",
        LockKind::Write => "write",
    }
}

fn show_modes(modes: Modes) -> &'static str {
    match modes {
        Modes::NONE => "none",
        Modes::READ => "read",
        Modes::WRITE => "write",
        _ => "both",
    }
}
