//! Revoking state whose users have lost the right to it, as after a change of the exports.

use super::Clients;
use crate::client::Client;
use crate::file::{Delegation, FileRef};
use crate::stateid::{LockOrigin, Open, OpenEnd};
use crate::sync::{Arc, AsyncGuard};
use crate::types::{FileKey, Host, LockKind, Modes, OpenedBy, Time};

impl<H: Host> Clients<'_, H> {
    /// Call this after a change of who may use what. `allowed` gives the access that a user still
    /// has to a file. Another task must be carrying out effects meanwhile.
    ///
    /// State whose users may do nothing is revoked. If they may only read, its write locks are
    /// revoked and a write delegation is recalled, while the open stays. Gives the files concerned.
    /// It visits all state, and waits for operations that are changing an open.
    ///
    /// Before a client loses a lock, a deny mode or a delegation, this waits until it is off the
    /// record, where it stays until it knows of the loss (RFC 8881 section 8.4.3). If the record
    /// cannot be removed, that state stays, and a delegation is only recalled.
    pub async fn revoke_unless(
        self,
        allowed: impl Fn(&FileRef<H>, &OpenedBy) -> Modes,
        now: Time,
    ) -> Vec<FileKey> {
        let mut files = std::collections::BTreeSet::new();
        for client in self.0.clients.values() {
            for open in client.stateids.opens() {
                // An OPEN in progress notes its user as it ends.
                let open = AsyncGuard::acquire(open).await;
                let (file, users) = (FileRef(open.file.clone()), open.with_users(|it| it.clone()));
                let left = users.allowed(|by| allowed(&file, by));
                let access = open.state().share.access;
                // A write lock outlasts an OPEN_DOWNGRADE, and counts under each open of its owner.
                let is_excess = !left.contains(access)
                    || (left != Modes::BOTH
                        && (client.stateids.locks_of_open(open.serial))
                            .any(|it| it.holds_write_lock()));
                if is_excess && self.revoke_open(&client, &open, left).await {
                    files.insert(file.key());
                }
            }
            for delegation in client.stateids.delegations() {
                let file = FileRef(delegation.file.clone());
                let left = delegation.users.allowed(|by| allowed(&file, by));
                if left == Modes::NONE
                    && let Some(_off_record) = client.hold_off_record().await
                {
                    self.revoke_delegation(&client, &delegation, now);
                } else if left == Modes::NONE
                    || (delegation.kind == LockKind::Write && left != Modes::BOTH)
                {
                    delegation.recall(&self.0.delegations.recalls, now);
                } else {
                    continue;
                }
                files.insert(file.key());
            }
        }
        files.into_iter().collect()
    }

    /// Says whether the open's state is now within the access that is `left`. The open gets no new
    /// lock stateid or deny mode meanwhile, since its async mutex is held.
    async fn revoke_open(
        &self,
        client: &Client<H>,
        open: &AsyncGuard<Open<H>>,
        left: Modes,
    ) -> bool {
        let (state, stateids) = (open.state(), &client.stateids);
        if !state.is_granted() {
            return true;
        }
        let ends = left == Modes::NONE;
        let ends_deny_mode = ends && state.share.deny != Modes::NONE;
        let mut locks = Vec::from_iter(stateids.locks_of_open(open.serial));
        locks.retain(|lock| ends || lock.holds_write_lock());
        let mut _off_record = None;
        if ends_deny_mode || !locks.is_empty() {
            _off_record = client.hold_off_record().await;
            if _off_record.is_none() {
                return false;
            }
        }
        for lock in (locks.iter()).filter(|it| stateids.end_lock(it, &self.0.locks)) {
            let (open, owner) = (open.serial, lock.owner.name.clone());
            let origin = Some(LockOrigin { open, owner });
            stateids.edit_admin_revoked(|all| all.insert(lock.serial, true, origin));
        }
        if ends {
            stateids.end_locks_of(open, &self.0.locks);
            stateids.remove_open(open, OpenEnd::Discard);
            stateids.edit_admin_revoked(|all| all.insert(open.serial, ends_deny_mode, None));
        }
        true
    }

    fn revoke_delegation(&self, client: &Client<H>, delegation: &Arc<Delegation<H>>, now: Time) {
        // A 4.0 client hears of the loss from RENEW, and is kept off the record, as after a recall.
        let (uses_sessions, serial) = (client.uses_sessions(), delegation.serial);
        if (self.0.delegations).end(client, delegation, (!uses_sessions).then_some(now)) {
            (client.stateids).edit_admin_revoked(|all| all.insert(serial, uses_sessions, None));
        }
    }
}
