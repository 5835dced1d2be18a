//! LOCK against whatever ends or competes with it.

use crate::peer::*;
use crate::server::*;

fn close_against_lock(server: &Server, locker: fn(&Peer, StateId) -> Locker<'static>) {
    let (peer, bystander) = (server.peer("a"), server.peer("b"));
    let (open, other_open) = (peer.open(BOTH).unwrap(), bystander.open(BOTH).unwrap());
    let locker = locker(&peer, open);
    let (_, locked) = server.race(|| peer.close(open).unwrap(), || peer.lock(locker));
    assert!(matches!(locked, Ok(_) | Err(Error::BadStateId)));
    assert_eq!(server.state.clients().counts().lock_stateids, 0);
    bystander.lock(through(other_open)).unwrap();
}

/// Fails without the open's async mutex in `Requester::acquire_open`.
#[test]
fn close_against_a_first_lock() {
    explore(|server| close_against_lock(server, |_, open| through(open)));
}

/// Fails without the check of the stateid under the file's mutex.
#[test]
fn close_against_a_further_lock() {
    explore(|server| {
        close_against_lock(server, |peer, open| Locker::Existing(peer.idle_lock(open)));
    });
}

/// Fails without the open's async mutex in `Requester::acquire_open`.
#[test]
fn lock_against_lock_by_one_owner() {
    explore(|server| {
        let peer = server.peer("a");
        let open = peer.open(BOTH).unwrap();
        let lock = || peer.lock(through(open)).unwrap();
        let (one, other) = server.race(lock, lock);
        assert_eq!((one.other, one.seqid + other.seqid), (other.other, 1 + 2));
    });
}

/// Fails without the offer of a released range to the waiters.
#[test]
fn lock_against_lock_by_two_clients() {
    explore(|server| {
        let take_turn = |name| {
            let peer = server.peer(name);
            let open = peer.open(BOTH).unwrap();
            move || loop {
                match peer.try_lock(through(open)).unwrap() {
                    Locked::Denied(denied) => server.wait(denied.worth_retrying()),
                    Locked::Granted(lock) => {
                        let locks = server.state.clients().list_locks();
                        let held = locks.iter().filter(|it| !it.waiting);
                        assert!(held.map(|it| it.owner.client).eq([peer.id]));
                        break peer.unlock(lock).unwrap();
                    }
                }
            }
        };
        server.race(take_turn("a"), take_turn("b"));
        assert!(server.state.clients().list_locks().is_empty());
    });
}

/// Fails without counting the ranges under the mutex that frees the stateid.
#[test]
fn lock_against_free_stateid() {
    explore(|server| {
        let peer = server.peer("a");
        let open = peer.open(BOTH).unwrap();
        let idle = StateId {
            seqid: 0,
            ..peer.idle_lock(open)
        };
        let (lock, freed) = server.race(
            || peer.lock(through(open)).unwrap(),
            || server.state.free_stateid(&peer.slot().unwrap(), idle),
        );
        let was_reused = lock.other == idle.other;
        assert_eq!(freed.err(), was_reused.then_some(Error::LocksHeld));
        assert_eq!(server.state.clients().list_locks().len(), 1);
        peer.unlock(lock).unwrap();
    });
}

/// Fails without holding the open's mutex while locking.
#[test]
fn write_lock_against_downgrade_and_delegation() {
    explore(|server| {
        let (peer, reader) = (server.peer("a"), server.peer("b"));
        reader.open(READ).unwrap();
        peer.open(READ).unwrap();
        let open = peer.open(BOTH).unwrap();
        let idle = peer.idle_lock(open);
        let (locked, delegation) = server.race(
            || peer.lock(Locker::Existing(idle)),
            || {
                let slot = peer.slot().unwrap();
                server
                    .wait(server.state.open_downgrade(&slot, open, FILE, READ))
                    .unwrap();
                reader.open_delegated()
            },
        );
        assert_eq!(locked.err(), delegation.map(|_| Error::OpenMode));
    });
}

fn user() -> OpenedBy {
    OpenedBy {
        user: 1,
        export: 1,
        address: [127, 0, 0, 1].into(),
    }
}

/// An open that `revoke_unless` will end, and an idle lock stateid under it.
fn revocable(peer: &Peer) -> (StateId, StateId) {
    let open = peer.open_with(Claim::New, BOTH, |_, mut reservation| {
        reservation.permitted_to(user());
        reservation.commit().stateid
    });
    let open = open.unwrap();
    (open, peer.idle_lock(open))
}

fn revoke_all(server: &Server) {
    server.wait(
        server
            .state
            .clients()
            .revoke_unless(|_, _| Modes::NONE, server.now()),
    );
}

#[test]
fn revocation_against_lock_and_close() {
    explore(|server| {
        let peer = server.peer("a");
        let (open, idle) = revocable(&peer);
        let ((), closed) = server.race(
            || revoke_all(server),
            || {
                let _ = peer.lock(Locker::Existing(idle));
                server.state.tick(server.now());
                peer.close(open)
            },
        );
        let counts = server.state.clients().counts();
        assert_eq!((counts.opens, counts.lock_stateids), (0, 0));
        assert_eq!(server.is_on_disk("a"), closed.is_ok());
        assert!(server.state.clients().list_locks().is_empty());
    });
}

#[test]
fn revocation_against_revocation() {
    explore(|server| {
        let peer = server.peer("a");
        let (open, idle) = revocable(&peer);
        peer.lock(Locker::Existing(idle)).unwrap();
        server.race(|| revoke_all(server), || revoke_all(server));
        let counts = server.state.clients().counts();
        assert_eq!((counts.opens, counts.lock_stateids), (0, 0));
        assert!(server.state.clients().list_locks().is_empty() && !server.is_on_disk("a"));
        assert_eq!(peer.write(open), Err(Error::AdminRevoked));
    });
}

#[test]
fn revocation_of_a_delegation_against_its_return() {
    explore(|server| {
        let (peer, state) = (server.peer("a"), &server.state);
        let delegation = peer.open_with(Claim::New, READ, |admission, mut reservation| {
            reservation.permitted_to(user());
            let offer = state.offer_delegation(admission, &reservation, LockKind::Read, &());
            offer.unwrap().grant(()).unwrap()
        });
        let delegation = delegation.unwrap();
        // This open stays, and needs the client's record.
        let mut elsewhere = peer.same_client();
        elsewhere.file = OTHER;
        elsewhere.open(READ).unwrap();
        let (_, returned) = server.race(
            || revoke_all(server),
            || state.return_delegation(&peer.slot().unwrap(), delegation, FILE),
        );
        assert_eq!(state.clients().counts().delegations, 0);
        server.tick();
        assert_eq!(server.is_on_disk("a"), returned.is_ok());
    });
}

/// An unlock of more ranges than one batch lets go of the file in between.
#[test]
fn a_long_unlock_against_close() {
    explore(|server| {
        let peer = server.peer("a");
        let open = peer.open(BOTH).unwrap();
        let lock = peer.lock_ranges(open, 65);
        let (_, unlocked) = server.race(|| peer.close(open).unwrap(), || peer.unlock(lock));
        assert!(matches!(unlocked, Ok(_) | Err(Error::BadStateId)));
        assert!(server.state.clients().list_locks().is_empty());
    });
}

#[test]
fn revocation_against_expiry() {
    explore(|server| {
        let peer = server.peer("a");
        peer.lock(Locker::Existing(revocable(&peer).1)).unwrap();
        server.pass(LEASE + 1);
        server.tick();
        server.race(
            || revoke_all(server),
            || server.state.clients().expire(peer.id, server.now()),
        );
        assert!(server.state.clients().list_locks().is_empty() && !server.is_on_disk("a"));
    });
}

fn assert_mirror_is_in_step(server: &Server) {
    let is_held = server
        .state
        .clients()
        .list_locks()
        .iter()
        .any(|it| !it.waiting);
    let file = server.state.file(FILE).unwrap();
    assert_eq!(file.load(std::sync::atomic::Ordering::Relaxed), is_held);
}

#[test]
fn a_slow_lock_against_its_close() {
    explore_deferring(|server| {
        let peer = server.peer("a");
        server.peer("b").open(BOTH).unwrap();
        let open = peer.open(BOTH).unwrap();
        let idle = Locker::Existing(peer.idle_lock(open));
        let _ = server.race(|| peer.close(open).unwrap(), || peer.lock(idle));
        assert!(server.state.clients().list_locks().is_empty());
        assert_mirror_is_in_step(server);
    });
}

#[test]
fn a_slow_lock_against_anothers_release() {
    explore_deferring(|server| {
        let (holder, peer) = (server.peer("a"), server.peer("b"));
        let held = holder.lock(through(holder.open(BOTH).unwrap())).unwrap();
        let open = peer.open(BOTH).unwrap();
        let _ = server.race(|| holder.unlock(held).unwrap(), || peer.lock(through(open)));
        assert_mirror_is_in_step(server);
    });
}
