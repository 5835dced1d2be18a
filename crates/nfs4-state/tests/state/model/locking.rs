//! LOCK and LOCKT, where the manager may choose which conflict to report.

use super::World;
use super::actions::next;
use super::reference::{Holder, cells, exclude};
use super::step::{Action, OWNERS, Verb};
use crate::fixture::*;

impl World<'_> {
    pub(super) fn lock(&mut self, open: Holder, action: Action) {
        let Action { range, kind, .. } = action;
        let (client, through, file) = open;
        let holder = (client, action.owner, file);
        let (open, share) = self.reference.opens[&open];
        let before = self
            .reference
            .lock_stateids
            .get(&(holder, through))
            .copied();
        let locker = before.map_or(
            Locker::New {
                open,
                owner: action.owner.as_bytes(),
            },
            Locker::Existing,
        );
        let reclaim = self.is_reclaim(action);
        let blocking = (action.verb == Verb::LockBlocking).then_some(&file.inode);
        let result = self.peers[&client].lock_as(
            locker,
            &LockRequest {
                file,
                range,
                kind,
                reclaim,
                blocking,
            },
        );
        let may = kind == LockKind::Read || share.access.contains(Modes::WRITE);
        if let Err(error) = self
            .reference
            .admit(client, reclaim)
            .and(may.then_some(()).ok_or(Error::OpenMode))
        {
            return assert_eq!(result, Err(error));
        }
        if reclaim && result == Err(Error::ReclaimConflict) {
            return assert!(!self.reference.opponents(holder, range, kind).is_empty());
        }
        let outcome = result.unwrap();
        self.judge(holder, action, outcome.as_ref().err());
        self.seen.note(format_args!(
            "lock reclaim={reclaim} granted={}",
            outcome.is_ok()
        ));
        let Ok(stateid) = outcome else {
            return self.waiters.extend(blocking.map(|_| (holder, range)));
        };
        assert_eq!(
            stateid,
            before.map_or(
                StateId {
                    seqid: 1,
                    ..stateid
                },
                next
            )
        );
        self.reference
            .lock_stateids
            .insert((holder, through), stateid);
        self.reference
            .cells
            .extend(cells(range).map(|at| ((holder, at), kind)));
        self.granted(client, stateid, file);
    }

    /// Checks the answer to a LOCK or a LOCKT, and expires the lapsed clients that it displaced.
    pub(super) fn judge(&mut self, holder: Holder, action: Action, conflict: Option<&Conflict>) {
        let remaining = self.server.state.clients().list(self.server.now());
        for (client, ..) in self.reference.opponents(holder, action.range, action.kind) {
            if self.reference.clients.contains_key(&client)
                && !remaining.iter().any(|it| it.id == self.peers[&client].id)
            {
                assert!(
                    self.reference.has_lapsed(client),
                    "a live client was expired"
                );
                self.reference.remove(client);
                self.seen.note("displaced");
            }
        }
        let opponents = self.reference.opponents(holder, action.range, action.kind);
        let Some(conflict) = conflict else {
            return assert_eq!(opponents, [].into(), "a conflict was missed");
        };
        let owner = conflict.owner.as_ref().unwrap();
        let name = OWNERS
            .into_iter()
            .find(|it| *it.as_bytes() == *owner.name)
            .unwrap();
        let blamed = (self.index_of(owner.client), name, holder.2);
        assert!(exclude(conflict.kind, action.kind) && blamed != holder);
        assert!(
            conflict.range.first() <= action.range.last()
                && action.range.first() <= conflict.range.last()
        );
        if opponents.is_empty() {
            assert!(
                self.waiters.contains(&(blamed, conflict.range)),
                "denied for nothing"
            );
            self.seen.note("gave way to a waiter");
        } else {
            assert!(
                self.reference
                    .locks()
                    .contains(&(blamed, conflict.range, conflict.kind))
            );
            assert!(
                !self.reference.has_lapsed(blamed.0),
                "denied for a lapsed client"
            );
        }
    }
}
