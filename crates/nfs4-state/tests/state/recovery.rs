//! Records, grace and reclaim (RFC 8881 sections 8.4.2 and 8.4.3, RFC 7530 section 9.6).

use std::pin::pin;

use crate::fixture::*;

fn exclusive(reclaim: bool) -> LockRequest<'static, Test> {
    LockRequest {
        reclaim,
        ..lock_request(Range::ALL, LockKind::Write)
    }
}

/// The server after a crash at which these clients had `FILE` open.
fn crashed_with(minor: Minor, names: &[&str]) -> Server {
    let server = Server::durable();
    for name in names {
        server.peer(minor, name).open(BOTH).unwrap();
    }
    server.restart()
}

/// Lets the grace period run out, while `peers` keep their leases.
fn outlast_grace(server: &Server, peers: &[&Peer<'_>]) {
    server.pass(LEASE - 1);
    assert!(peers.iter().all(|peer| peer.renew().is_ok()));
    assert!(server.pass(1).contains(&Event::GraceEnded));
}

#[test]
fn a_clients_first_state_waits_for_its_record_and_later_state_does_not() {
    let server = Server::durable();
    let a = server.v41("a");
    server.set_storage(Storage::Stalled);
    let mut first = pin!(a.reserve(1, "first", FILE, READ));
    let mut second = pin!(a.reserve(2, "second", FILE, READ));
    assert!(poll(first.as_mut()).is_pending() && poll(second.as_mut()).is_pending());
    server.set_storage(Storage::Working);
    assert!(ready(first).is_ok() && ready(second).is_ok());
    assert_eq!(server.on_record(), ["a"]);
    server.set_storage(Storage::Failing);
    assert!(a.open("third", READ).is_ok());
}

#[test]
fn no_state_is_granted_while_storage_fails() {
    for minor in MINORS {
        let server = Server::durable();
        let a = server.peer(minor, "a");
        server.set_storage(Storage::Failing);
        assert_eq!(a.open(READ), Err(Error::ServerFault));
        assert_eq!(server.state.clients().counts().opens, 0);
        server.set_storage(Storage::Working);
        assert!(a.open(READ).is_ok());
        assert_eq!(server.on_record(), ["a"]);
    }
}

#[test]
fn no_state_is_taken_until_its_holder_is_off_the_record() {
    for storage in [Storage::Stalled, Storage::Failing] {
        let server = Server::durable();
        let (a, b) = (server.peer(Minor::V41, "a"), server.peer(Minor::V41, "b"));
        a.hold(Range::ALL, LockKind::Write);
        let open = b.open(BOTH).unwrap();
        server.set_storage(storage);
        server.advance(LEASE + 1);
        assert_eq!(b.lock(open, &exclusive(false)), Err(Error::Delay));
        server.pass(1);
        assert_eq!(b.lock(open, &exclusive(false)), Err(Error::Delay));
        server.set_storage(Storage::Working);
        server.pass(1);
        assert!(b.lock(open, &exclusive(false)).unwrap().is_ok());
        assert_eq!(server.on_record(), ["b"]);
    }
}

#[test]
fn a_reclaimed_lock_is_denied_to_whoever_asked_during_grace() {
    for minor in MINORS {
        let server = crashed_with(minor, &["a", "b"]);
        let (a, b) = (server.returning(minor, "a"), server.returning(minor, "b"));
        let theirs = b.reclaim(BOTH).unwrap();
        b.complete().unwrap();
        assert_eq!(b.lock(theirs, &exclusive(false)), Err(Error::Grace));
        let mine = a.reclaim(BOTH).unwrap();
        a.lock(mine, &exclusive(true)).unwrap().unwrap();
        outlast_grace(&server, &[&a, &b]);
        assert!(b.lock(theirs, &exclusive(false)).unwrap().is_err());
        assert_eq!(a.lock(mine, &exclusive(true)), Err(Error::NoGrace));
        assert_eq!(a.reclaim(READ), Err(Error::NoGrace));
    }
}

#[test]
fn grace_refuses_all_that_could_conflict_with_a_reclaim() {
    let server = crashed_with(Minor::V40, &["a"]);
    let b = server.peer(Minor::V41, "b");
    assert_eq!(b.open(READ), Err(Error::Grace));
    assert_eq!(
        b.io(StateId::ANONYMOUS, FILE, Modes::READ),
        Err(Error::Grace)
    );
    assert_eq!(
        b.test_lock("x", FILE, (Range::ALL, LockKind::Read)),
        Err(Error::Grace)
    );
    let removal = server
        .state
        .begin_name_change(Requester::unsequenced(server.now()), FILE);
    assert_eq!(removal.err(), Some(Error::Grace));
}

#[test]
fn only_the_recorded_name_principal_and_version_may_reclaim() {
    let server = crashed_with(Minor::V40, &["a"]);
    for (minor, name, uid) in [
        (Minor::V40, "b", 1),
        (Minor::V40, "a", 2),
        (Minor::V41, "a", 1),
    ] {
        assert_eq!(
            server.connect(minor, named(name, 1), uid).reclaim(READ),
            Err(Error::ReclaimBad)
        );
    }
    assert!(server.returning(Minor::V40, "a").reclaim(READ).is_ok());
}

#[test]
fn reclaims_that_conflict_are_refused() {
    let server = crashed_with(Minor::V41, &["a", "b"]);
    let [a, b] = ["a", "b"].map(|name| server.returning(Minor::V41, name));
    a.lock(a.reclaim(BOTH).unwrap(), &exclusive(true))
        .unwrap()
        .unwrap();
    assert_eq!(b.reclaim(EXCLUSIVE), Err(Error::ReclaimConflict));
    assert_eq!(
        b.lock(b.reclaim(BOTH).unwrap(), &exclusive(true)),
        Err(Error::ReclaimConflict)
    );
}

#[test]
fn a_delegation_is_reclaimed_as_recalled() {
    for minor in MINORS {
        let server = crashed_with(minor, &["a"]);
        let a = server.returning(minor, "a");
        let (_, delegation) = a
            .open_delegated("owner", (FILE, BOTH, Claim::Reclaim), LockKind::Write)
            .unwrap();
        assert_eq!(server.state.delegations().recalled(FILE).len(), 1);
        outlast_grace(&server, &[&a]);
        assert_eq!(a.give_back(delegation.unwrap(), FILE), Ok(()));
    }
}

#[test]
fn grace_ends_at_the_last_reclaim_complete_and_needs_a_client_on_record() {
    assert!(!crashed_with(Minor::V41, &[]).state.in_grace());
    let server = crashed_with(Minor::V41, &["a", "b", "c"]);
    for name in ["stranger", "a", "b", "c"] {
        assert!(server.state.in_grace());
        let peer = server.peer(Minor::V41, name);
        assert_eq!(peer.reclaim(READ), Err(Error::NoGrace));
    }
    assert_eq!(
        (server.state.in_grace(), server.events()),
        (false, vec![Event::GraceEnded])
    );
}

#[test]
fn grace_lasts_the_previous_runs_lease() {
    let server = crashed_with(Minor::V40, &["a"]);
    let server = server.restart_with(|config| config.lease /= 10);
    assert_eq!(server.pass(LEASE - 1), []);
    assert_eq!(server.pass(1), [Event::GraceEnded]);
}

#[test]
fn clients_that_left_or_lapsed_cause_no_grace() {
    let server = Server::durable();
    server.peer(Minor::V41, "lapsed").open(READ).unwrap();
    server.pass(LEASE + 1);
    let (old, new) = (
        server.peer(Minor::V40, "old"),
        server.peer(Minor::V41, "new"),
    );
    for peer in [&old, &new] {
        peer.close(peer.open(READ).unwrap(), FILE).unwrap();
    }
    assert_eq!(server.on_record(), ["new", "old"]);
    server
        .state
        .destroy_session(new.v41.unwrap().session, CONNECTION, None)
        .unwrap();
    server
        .run(server.state.destroy_clientid(new.id, None))
        .unwrap();
    server.pass(1);
    server.pass(5);
    assert!(!server.restart().state.in_grace());
    old.close(old.open(READ).unwrap(), FILE).unwrap();
    assert!(server.restart().state.in_grace());
    server.state.prepare_to_stop();
    server.settle();
    assert!(!server.restart().state.in_grace());
}

/// The first edge condition of RFC 8881 section 8.4.3.
#[test]
fn a_client_whose_lock_went_to_another_cannot_reclaim_it() {
    for minor in MINORS {
        let server = Server::durable();
        server.peer(minor, "a").hold(Range::ALL, LockKind::Write);
        server.pass(LEASE + 1);
        let b = server.peer(minor, "b");
        b.close(b.hold(Range::ALL, LockKind::Write).0, FILE)
            .unwrap();
        let server = server.restart();
        assert_eq!(
            server.returning(minor, "a").reclaim(BOTH),
            Err(Error::ReclaimBad)
        );
    }
}

/// The second edge condition.
#[test]
fn a_client_that_missed_one_grace_period_cannot_reclaim_in_the_next() {
    for (minor, connects) in MINORS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let server = crashed_with(minor, &["a"]);
        let a = connects.then(|| server.returning(minor, "a"));
        outlast_grace(&server, a.as_ref().as_slice());
        let b = server.peer(minor, "b");
        b.close(b.hold(Range::ALL, LockKind::Write).0, FILE)
            .unwrap();
        let server = server.restart();
        assert_eq!(
            server.returning(minor, "a").reclaim(BOTH),
            Err(Error::ReclaimBad)
        );
    }
}

#[test]
fn a_client_that_did_not_finish_reclaiming_stays_off_the_record() {
    let server = crashed_with(Minor::V41, &["a"]);
    let a = server.returning(Minor::V41, "a");
    a.reclaim(BOTH).unwrap();
    outlast_grace(&server, &[&a]);
    server.pass(1);
    assert!(server.on_record().is_empty());
    a.complete().unwrap();
    server.pass(1);
    assert_eq!(server.on_record(), ["a"]);
}

#[test]
fn grace_does_not_end_until_the_absent_are_off_the_record() {
    let server = crashed_with(Minor::V41, &["a"]);
    server.set_storage(Storage::Failing);
    assert_eq!(server.pass(LEASE), []);
    assert_eq!(
        server.returning(Minor::V41, "a").reclaim(READ),
        Err(Error::NoGrace)
    );
    assert_eq!(server.peer(Minor::V40, "b").open(READ), Err(Error::Grace));
    server.set_storage(Storage::Working);
    assert_eq!(server.pass(1), [Event::GraceEnded]);
    assert!(server.on_record().is_empty());
}

#[test]
fn a_second_crash_during_grace_costs_nobody_the_right_to_reclaim() {
    for minor in MINORS {
        let server = crashed_with(minor, &["absent", "finished", "halfway"]);
        let finished = server.returning(minor, "finished");
        finished.reclaim(BOTH).unwrap();
        finished.complete().unwrap();
        server.returning(minor, "halfway").reclaim(BOTH).unwrap();
        server.pass(LEASE / 2);
        let server = server.restart();
        for name in ["absent", "finished", "halfway"] {
            assert!(server.returning(minor, name).reclaim(BOTH).is_ok());
        }
    }
}
