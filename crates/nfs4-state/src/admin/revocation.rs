//! Who made an open, and taking state away from those who have lost the right to it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smallvec::SmallVec;

use crate::client::Client;
use crate::delegations::Delegation;
use crate::open_state::{Open, Phase};
use crate::sync::{Arc, AsyncGuard};
use crate::tables::State;
use crate::{FileKey, FileRef, Host, LockKind, Modes, Slot, StateId, StateManager, Time};

/// An open owner can stand for all of a client's users. Further ones are not noted.
const MOST_USERS: usize = 64;

/// A user whom the server has permitted an OPEN. The manager only keeps it, and gives it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenedBy {
    /// The user.
    pub user: u32,
    /// The export that the file was reached through.
    pub export: u64,
    /// Where the request came from.
    pub address: IpAddr,
}

/// The users of one open or delegation, each with what it was permitted.
#[derive(Clone, Default)]
pub(crate) struct Users {
    each: SmallVec<[(OpenedBy, Modes); 1]>,
    token: Option<std::sync::Arc<()>>,
}

impl Users {
    pub(crate) fn add(&mut self, (by, access): (OpenedBy, Modes)) {
        if let Some((_, known)) = self.each.iter_mut().find(|(it, _)| *it == by) {
            *known = *known | access;
        } else if self.each.len() < MOST_USERS {
            self.each.push((by, access));
        }
    }

    pub(crate) fn keep(&mut self, token: Option<std::sync::Arc<()>>) {
        self.token = token.or(self.token.take());
    }

    pub(crate) fn narrow(&mut self, access: Modes) {
        for (_, permitted) in &mut self.each {
            *permitted = *permitted & access;
        }
    }

    pub(crate) fn access_of(&self, user: u32) -> Modes {
        let own = self.each.iter().filter(|(by, _)| by.user == user);
        own.fold(Modes::NONE, |all, &(_, access)| all | access)
    }

    /// The most that any of them may do now. State that has no users is left alone.
    fn allowed(&self, allowed: impl Fn(&OpenedBy) -> Modes) -> Modes {
        let each = self.each.iter().map(|(by, _)| allowed(by));
        each.reduce(|all, one| all | one).unwrap_or(Modes::BOTH)
    }
}

impl<H: Host> StateManager<H> {
    /// What `user` was permitted when it got the delegation that `stateid` names.
    pub fn delegated_access(
        &self,
        slot: Option<&Slot<H>>,
        stateid: StateId,
        user: u32,
        now: Time,
    ) -> Modes {
        let client = self.requester(slot, stateid, now);
        match client.and_then(|client| client.state(stateid)) {
            Ok(State::Delegation(delegation)) => delegation.users.access_of(user),
            _ => Modes::NONE,
        }
    }

    /// Follows a change of who may use what. `allowed` says what a user may still do with a file.
    ///
    /// State whose users may do nothing is revoked. If they may only read, its write locks are
    /// revoked and a write delegation is recalled, while the open stays. Gives the files concerned.
    /// It visits all state, and waits for operations that are changing an open.
    ///
    /// Before a client loses a lock, a deny mode or a delegation, this waits until it is off the
    /// record, where it stays until it knows of the loss (RFC 8881 section 8.4.3). If the record
    /// cannot be removed, that state stays, and a delegation is only recalled.
    pub async fn revoke_unless(
        &self,
        allowed: impl Fn(&FileRef<H>, &OpenedBy) -> Modes,
        now: Time,
    ) -> Vec<FileKey> {
        let mut files = BTreeSet::new();
        for client in self.clients.values() {
            for open in client.opens() {
                // An OPEN in progress notes its user as it ends.
                let open = AsyncGuard::acquire(open).await;
                let (file, users) = (FileRef(open.file.clone()), open.users.lock().clone());
                let left = users.allowed(|by| allowed(&file, by));
                let access = open.state.lock().share.access;
                if !left.contains(access) && self.revoke_open(&client, &open, left).await {
                    files.insert(file.key());
                }
            }
            for delegation in client.delegations() {
                let file = FileRef(delegation.file.clone());
                let left = delegation.users.allowed(|by| allowed(&file, by));
                if left == Modes::NONE
                    && let Some(_off_record) = self.hold_off_record(&client).await
                {
                    self.revoke_delegation(&client, &delegation, now);
                } else if left == Modes::NONE
                    || (delegation.kind == LockKind::Write && left != Modes::BOTH)
                {
                    self.recall_from(&mut delegation.file.state.lock(), client.id, now);
                } else {
                    continue;
                }
                files.insert(file.key());
            }
        }
        files.into_iter().collect()
    }

    /// Says whether the open is now within what is `left`. The caller holds its gate, so it gets no
    /// new lock stateid or deny mode meanwhile.
    async fn revoke_open(&self, client: &Client<H>, open: &Arc<Open<H>>, left: Modes) -> bool {
        let state = *open.state.lock();
        if matches!(state.phase, Phase::Reserved | Phase::Closed) {
            return true;
        }
        let ends = left == Modes::NONE;
        let ends_deny_mode = ends && state.share.deny != Modes::NONE;
        let mut locks = Vec::from_iter(client.locks_of_open(open.serial));
        locks.retain(|lock| ends || lock.is_writing());
        let _off_record = if ends_deny_mode || !locks.is_empty() {
            let Some(off_record) = self.hold_off_record(client).await else {
                return false;
            };
            Some(off_record)
        } else {
            None
        };
        for lock in locks.iter().filter(|it| self.revoke_lock(client, it)) {
            let origin = Some((open.serial, lock.owner.name.clone()));
            client.change_admin_revoked(|all| all.insert(lock.serial, true, origin));
        }
        if ends {
            self.release_locks(client, open);
            open.destroy(client, false);
            client.change_admin_revoked(|all| all.insert(open.serial, ends_deny_mode, None));
        }
        true
    }

    fn revoke_delegation(&self, client: &Client<H>, delegation: &Arc<Delegation<H>>, now: Time) {
        // A 4.0 client hears of it from RENEW, and is kept off the record, as after a recall.
        let sessions = client.uses_sessions();
        if self.end_delegation(client, delegation, (!sessions).then_some(now)) {
            client.change_admin_revoked(|all| all.insert(delegation.serial, sessions, None));
        }
    }
}
