//! Listings of opens and locks.

use nfs4_state::{LockKind, Modes};

use super::report::{Lock, Open};
use super::{Admin, paths, show_id};
use crate::runtime::Escaped;

impl Admin {
    pub fn opens(&self) -> Vec<Open> {
        let opens = self.backend().state.clients().list_opens();
        let clients = self.clients_by_id();
        let paths = paths::find(self.backend(), opens.iter().map(|open| &open.file));
        let opens = opens.iter().map(|open| Open {
            path: paths.get(&open.file.key()).cloned(),
            inode: open.file.key().inode,
            client: show_id(open.client),
            address: clients.get(&open.client).and_then(|it| it.address),
            owner: Escaped(&open.owner).to_string(),
            access: show_modes(open.share.access).into(),
            deny: show_modes(open.share.deny).into(),
        });
        let mut opens: Vec<_> = opens.collect();
        opens.sort_by(|a, b| (&a.path, &a.client, &a.owner).cmp(&(&b.path, &b.client, &b.owner)));
        opens
    }

    /// For each file, the held locks and then the waiting requests in their order.
    pub fn locks(&self) -> Vec<Lock> {
        let locks = self.backend().state.clients().list_locks();
        let clients = self.clients_by_id();
        let paths = paths::find(self.backend(), locks.iter().map(|lock| &lock.file));
        let locks = locks.iter().map(|lock| Lock {
            path: paths.get(&lock.file.key()).cloned(),
            inode: lock.file.key().inode,
            client: show_id(lock.owner.client),
            address: clients.get(&lock.owner.client).and_then(|it| it.address),
            owner: Escaped(&lock.owner.name).to_string(),
            kind: match lock.kind {
                LockKind::Read => "read".into(),
                LockKind::Write => "write".into(),
            },
            first: lock.range.first(),
            last: Some(lock.range.last()).filter(|&last| last != u64::MAX),
            waiting: lock.waiting,
        });
        let mut locks: Vec<_> = locks.collect();
        locks.sort_by(|a, b| a.path.cmp(&b.path));
        locks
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
