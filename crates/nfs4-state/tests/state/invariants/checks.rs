//! What must hold whatever has been asked.

use super::step::{BYTES, FILES};
use super::{Args, World};
use crate::fixture::*;

fn pairs<T>(all: &[T]) -> impl Iterator<Item = (&T, &T)> {
    let with_later = move |(index, one)| all[index + 1..].iter().map(move |other| (one, other));
    (0_usize..).zip(all).flat_map(with_later)
}

impl World<'_> {
    pub(super) fn check_state(&self) {
        let clients = self.server.state.clients();
        let (opens, delegations) = (clients.list_opens(), clients.list_delegations());
        let mut locks = clients.list_locks();
        locks.retain(|it| !it.waiting);
        for (a, b) in pairs(&opens).filter(|(a, b)| a.file.key() == b.file.key()) {
            let denied = (a.share.access & b.share.deny) | (a.share.deny & b.share.access);
            assert_eq!(denied, Modes::NONE, "an open is denied by another");
            assert!((a.client, &a.owner) != (b.client, &b.owner));
        }
        for (a, b) in pairs(&locks).filter(|(a, b)| a.file.key() == b.file.key()) {
            let overlap = a.range.first() <= b.range.last() && b.range.first() <= a.range.last();
            let may_overlap = a.owner != b.owner && a.kind.max(b.kind) == LockKind::Read;
            assert!(may_overlap || !overlap, "two locks conflict");
        }
        for held in &delegations {
            let opens = opens.iter().map(|it| {
                let writes = it.share.access.contains(Modes::WRITE);
                let excludes_readers = writes || it.share.deny.contains(Modes::READ);
                (it.client, it.file.key(), excludes_readers)
            });
            let others = (delegations.iter())
                .map(|it| (it.client, it.file.key(), it.kind == LockKind::Write));
            let locks = (locks.iter())
                .map(|it| (it.owner.client, it.file.key(), it.kind == LockKind::Write));
            for (client, file, excludes_readers) in opens.chain(others).chain(locks) {
                let conflicts = excludes_readers || held.kind == LockKind::Write;
                let is_other = client != held.client && file == held.file.key();
                assert!(!(is_other && conflicts), "a delegation is in conflict");
            }
        }
        if self.server.state.config().mirror_locks {
            self.check_mirror(&locks);
        }
    }

    /// The mirror has at least the clients' locks, and no others once its updates are made.
    fn check_mirror(&self, locks: &[LockInfo<Test>]) {
        let is_current = self.mirror_guard.is_none() && self.background.backlog.borrow().is_empty();
        for file in FILES.iter().filter_map(|&it| self.server.state.file(it)) {
            let mut held = [None; BYTES as usize];
            for lock in locks.iter().filter(|it| it.file.key() == file.key()) {
                held[lock.range.first() as usize..=lock.range.last() as usize]
                    .fill(Some(lock.kind));
            }
            for (offset, held) in (0..).zip(held) {
                let mirrored = file.mirrored(offset);
                assert!(
                    mirrored == held || (mirrored > held && !is_current),
                    "byte {offset} is mirrored as {mirrored:?}, and held as {held:?}"
                );
            }
        }
    }

    /// After a change of the exports, `allowed` gives what some users may still do to a file.
    pub(super) fn check_rights(&self, allowed: impl Fn(FileKey, &[u32]) -> Modes) {
        let clients = self.server.state.clients();
        for it in clients.list_opens() {
            assert_ne!(allowed(it.file.key(), &it.users), Modes::NONE);
        }
        for it in clients.list_locks() {
            let writes = it.kind == LockKind::Write && !it.waiting;
            let may_write = allowed(it.file.key(), &it.users) == Modes::BOTH;
            assert!(may_write || !writes, "a reader keeps a write lock");
        }
        let is_there = |client| clients.info(client, self.server.now()).is_some();
        for it in (clients.list_delegations().iter()).filter(|it| is_there(it.client)) {
            match allowed(it.file.key(), &it.users) {
                Modes::NONE => panic!("a user who is shut out keeps a delegation"),
                Modes::READ => assert!(it.kind == LockKind::Read || it.is_recalled),
                _ => {}
            }
        }
    }

    /// The questions about one file or client must agree with the listings.
    pub(super) fn check_queries(&self, args: Args) {
        let (state, now) = (&self.server.state, self.server.now());
        let (clients, delegations) = (state.clients(), state.delegations());
        let mut listed = clients.list_delegations();
        listed.retain(|it| it.file.key() == args.file);
        assert_eq!(delegations.is_delegated(args.file), !listed.is_empty());
        let id = self.clients[args.who].id;
        assert_eq!(
            delegations.is_delegated_to_others(args.file, id),
            listed.iter().any(|it| Some(it.client) != id)
        );
        let writer = listed.iter().find(|it| it.kind == LockKind::Write);
        let found = delegations.write_delegation(args.file);
        assert_eq!(found.map(|it| it.client_id()), writer.map(|it| it.client));
        let answered = self
            .background
            .wait(delegations.recalls_answered(args.file));
        assert!(answered.is_ok() || listed.iter().any(|it| it.is_recalled));

        let opens = clients.list_opens();
        for open in &opens {
            assert!(open.file.access().contains(open.share.access));
            assert!(open.file.clients(usize::MAX).contains(&open.client));
        }
        for client in clients.list(now) {
            let listed = opens.iter().filter(|it| it.client == client.id);
            assert!(listed.count() <= client.counts.opens);
        }
        let awaited = clients.awaited(now);
        assert!(state.in_grace() || (awaited.is_empty() && !state.may_be_reclaimed(args.file)));
    }

    pub(super) fn check_that_nothing_is_left(mut self) {
        let server = self.server;
        self.in_flight.clear();
        self.permits.clear();
        self.mirror_guard = None;
        self.background.is_paused.set(false);
        server.set_storage(Storage::Working);
        server.advance(DAY + LEASE + 1);
        // The grace period ends, the clients go off the record, and they expire.
        for _ in 0..3 {
            server.state.tick(server.now());
            self.background.work();
        }
        server.assert_empty();
        assert!(!server.state.in_grace());
        assert!(self.has_storage_failed || server.on_record().is_empty());
    }
}
