//! Clients whose leases have run out (RFC 8881 section 8.4.3), and eviction.

use crate::fixture::*;

/// A client that holds all of `FILE` by courtesy, with its lock stateid.
fn lapsed(server: &Server, minor: Minor) -> (Peer<'_>, StateId) {
    let peer = server.peer(minor, "lapsed");
    let (_, lock) = peer.hold(Range::ALL, LockKind::Write);
    assert_eq!(server.pass(LEASE + 1), [Event::Lapsed(peer.id, vec![FILE])]);
    assert!(server.on_record().is_empty());
    (peer, lock)
}

fn is_gone(peer: &Peer<'_>) -> bool {
    matches!(peer.renew(), Err(Error::Expired | Error::BadSession))
}

#[test]
fn a_client_that_comes_back_has_its_state_and_goes_back_on_record() {
    for minor in MINORS {
        let server = Server::durable();
        let (a, lock) = lapsed(&server, minor);
        let b = server.peer(minor, "other");
        let open = b.open(BOTH).unwrap();
        assert_eq!(a.io(lock, FILE, Modes::WRITE), Ok(()));
        assert!(
            b.lock(open, &lock_request(Range::ALL, LockKind::Read))
                .unwrap()
                .is_err()
        );
        assert_eq!(server.pass(1), []);
        assert_eq!(server.on_record(), ["lapsed", "other"]);
    }
}

#[test]
fn any_conflict_ends_courtesy_at_once() {
    for (minor, way) in MINORS
        .into_iter()
        .flat_map(|minor| ["lock", "test", "share", "local"].map(|way| (minor, way)))
    {
        let server = Server::durable();
        let (a, _) = lapsed(&server, minor);
        let b = server.peer(minor, "other");
        match way {
            "lock" => drop(b.hold(bytes(5, 5), LockKind::Read)),
            "test" => assert_eq!(
                b.test_lock("x", FILE, (Range::ALL, LockKind::Read)),
                Ok(None)
            ),
            "share" => assert!(b.open(EXCLUSIVE).is_ok()),
            _ => server.state.recall(FILE, server.now()),
        }
        assert_eq!(server.events(), [Event::Expired(a.id)], "{way}");
        assert!(is_gone(&a));
    }
}

#[test]
fn a_lapsed_holder_loses_its_delegation_without_a_wait() {
    let server = Server::durable();
    let a = server.peer(Minor::V41, "a");
    let (_, delegation) = a
        .open_delegated("owner", (FILE, BOTH, Claim::New), LockKind::Write)
        .unwrap();
    server.pass(LEASE + 1);
    assert!(
        server
            .state
            .delegations()
            .is_outstanding(delegation.unwrap())
    );
    assert!(server.peer(Minor::V41, "b").open(READ).is_ok());
    assert!(is_gone(&a));
}

#[test]
fn a_request_that_fails_anyway_ends_no_courtesy() {
    let server = Server::durable();
    let (a, _) = lapsed(&server, Minor::V41);
    server.peer(Minor::V41, "live").open(READ).unwrap();
    assert_eq!(
        server.peer(Minor::V41, "c").open(EXCLUSIVE),
        Err(Error::ShareDenied)
    );
    assert_eq!(a.renew(), Ok(0));
}

#[test]
fn memory_pressure_ends_courtesy() {
    let server = Server::durable();
    let (a, _) = lapsed(&server, Minor::V40);
    server.peer(Minor::V41, "live").open(READ).unwrap();
    server.state.set_memory_pressure(true);
    assert_eq!(server.pass(1), [Event::Expired(a.id)]);
    assert_eq!(server.state.clients().counts().opens, 1);
}

#[test]
fn courtesy_lasts_a_day() {
    let server = Server::durable();
    let (a, _) = lapsed(&server, Minor::V41);
    assert_eq!(server.pass(DAY - 1), []);
    assert_eq!(server.pass(1), [Event::Expired(a.id)]);
    server.assert_empty();
}

#[test]
fn eviction_ends_a_live_client_and_its_record() {
    for minor in MINORS {
        let server = Server::durable();
        let a = server.peer(minor, "a");
        a.hold(Range::ALL, LockKind::Write);
        let evict = || server.run(server.state.clients().evict(a.id, server.now()));
        assert_eq!((evict(), evict()), (Ok(()), Err(Error::StaleClientId)));
        assert!(is_gone(&a) && server.on_record().is_empty());
        server.assert_empty();
    }
}

#[test]
fn eviction_refuses_new_requests_and_lets_a_running_one_end() {
    let server = Server::durable();
    let a = server.peer(Minor::V40, "a");
    let open = a.open(EXCLUSIVE).unwrap();
    let running = server
        .state
        .check_io(
            Requester::unsequenced(server.now()),
            open,
            FILE,
            Modes::WRITE,
        )
        .unwrap();
    server
        .run(server.state.clients().evict(a.id, server.now()))
        .unwrap();
    assert!(is_gone(&a));
    assert_eq!(server.pass(1), []);
    let b = server.peer(Minor::V41, "b");
    assert_eq!(b.open(READ), Err(Error::Delay));
    drop(running);
    assert_eq!(server.pass(1), [Event::Expired(a.id)]);
    assert!(b.open(READ).is_ok());
}
