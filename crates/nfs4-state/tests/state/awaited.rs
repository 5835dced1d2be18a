//! Listing and evicting the clients that the grace period waits for.

use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use crate::fixture::*;

/// After a crash and after a planned stop at which "idle" had `FILE` locked, and "absent" an open.
fn restarted(minor: Minor) -> [Server; 2] {
    let server = Server::early();
    server.peer(minor, "idle").hold(Range::ALL, LockKind::Write);
    server.peer(Minor::V41, "absent").open(READ).unwrap();
    [server.restart(), server.planned_restart()]
}

fn awaited(server: &Server) -> Vec<AwaitedClient> {
    let mut all = server.state.clients().awaited(server.now());
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

fn names(server: &Server) -> Vec<String> {
    let all = awaited(server).into_iter();
    all.map(|it| String::from_utf8(it.name).unwrap()).collect()
}

fn evict(server: &Server, name: &str, minor: Minor) -> Result<()> {
    let sessions = matches!(minor, Minor::V41);
    server.run((server.state.clients()).evict_awaited(name.as_bytes(), sessions, server.now()))
}

fn can_lock(peer: &Peer<'_>) -> bool {
    passes(peer.test_lock("x", FILE, WHOLE_FILE))
}

/// A 4.0 client that introduces itself from `address`.
fn connect_from(server: &Server, address: IpAddr) -> ClientId {
    let (principal, now) = (user(1), server.now());
    let sender = Credentials {
        address: Some(address),
        ..(&principal).into()
    };
    let proposed = (server.state).setclientid(named("a", 1), sender, Channel::new("first"), now);
    let proposed = proposed.unwrap();
    server.confirm(proposed, 1).unwrap();
    proposed.0
}

#[test]
fn each_is_listed_with_the_time_left_until_it_has_finished() {
    for server in restarted(Minor::V41) {
        server.pass(30);
        let idle = server.returning(Minor::V41, "idle");
        let found = awaited(&server).into_iter();
        let found = Vec::from_iter(found.map(|it| (it.name, it.sessions, it.time_left, it.client)));
        let left = Duration::from_secs(LEASE - 30);
        assert_eq!(
            found,
            [
                ("absent".into(), true, left, None),
                ("idle".into(), true, left, Some(idle.id))
            ]
        );
        idle.complete().unwrap();
        assert_eq!(names(&server), ["absent"]);
        server.pass(LEASE - 30);
        assert_eq!(names(&server), [""; 0]);
    }
}

#[test]
fn a_4_0_client_is_known_to_have_finished_only_after_a_planned_stop() {
    let found = restarted(Minor::V40).map(|server| {
        let idle = server.returning(Minor::V40, "idle");
        (idle.open_and_lock(FILE, WHOLE_FILE, Claim::Reclaim)).unwrap();
        names(&server)
    });
    assert_eq!(found, [vec!["absent", "idle"], vec!["absent"]]);
}

#[test]
fn the_address_is_the_last_that_the_client_introduced_itself_from() {
    let [old, new]: [IpAddr; 2] = ["192.0.2.1", "2001:db8::1"].map(|it| it.parse().unwrap());
    let server = Server::early();
    let client = connect_from(&server, old);
    let turn = turn(server.begin_open(client, 1));
    (server.run(server.state.admit_open(&turn, b"owner", Claim::New))).unwrap();
    let server = server.restart();
    assert_eq!(awaited(&server)[0].address, Some(old));
    connect_from(&server, new);
    server.pass(1);
    assert_eq!(awaited(&server.restart())[0].address, Some(new));
}

#[test]
fn eviction_frees_what_the_client_held_and_the_last_ends_grace() {
    for minor in MINORS {
        for server in restarted(minor) {
            let other = server.peer(Minor::V41, "other");
            assert!(!can_lock(&other));
            assert_eq!(evict(&server, "idle", minor), Ok(()));
            assert!(can_lock(&other));
            assert_eq!(
                (names(&server), server.on_record()),
                (vec!["absent".into()], vec!["absent".into()])
            );
            for server in [&server.restart(), &server.planned_restart(), &server] {
                assert_eq!(
                    server.returning(minor, "idle").reclaim(BOTH),
                    Err(Error::ReclaimBad)
                );
            }
            assert_eq!(evict(&server, "absent", Minor::V41), Ok(()));
            assert!(server.pass(0).contains(&Event::GraceEnded));
        }
    }
}

#[test]
fn a_client_that_is_halfway_is_evicted_by_name_or_by_id() {
    for (minor, by_id) in MINORS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for server in restarted(minor) {
            let idle = server.returning(minor, "idle");
            idle.reclaim(BOTH).unwrap();
            let evicted = match by_id {
                true => server.run(server.state.clients().evict(idle.id, server.now())),
                false => evict(&server, "idle", minor),
            };
            assert_eq!((evicted, idle.renew().ok()), (Ok(()), None));
            assert_eq!(names(&server), ["absent"]);
            assert!(can_lock(&server.peer(Minor::V41, "other")));
        }
    }
}

#[test]
fn only_an_awaited_name_and_version_can_be_evicted() {
    let [server, _] = restarted(Minor::V41);
    assert_eq!(
        evict(&server, "idle", Minor::V40),
        Err(Error::StaleClientId)
    );
    assert_eq!(evict(&server, "idl", Minor::V41), Err(Error::StaleClientId));
    let idle = server.peer(Minor::V41, "idle");
    assert_eq!(
        evict(&server, "idle", Minor::V41),
        Err(Error::StaleClientId)
    );
    assert_eq!(idle.renew(), Ok(0));
}

#[test]
fn nothing_is_freed_until_the_evicted_clients_record_is_gone() {
    for server in restarted(Minor::V41) {
        let other = server.peer(Minor::V41, "other");
        server.set_storage(Storage::Stalled);
        let mut eviction =
            pin!((server.state.clients()).evict_awaited(b"idle", true, server.now()));
        assert!(poll(eviction.as_mut()).is_pending());
        server.pass(1);
        assert!(!can_lock(&other));
        server.set_storage(Storage::Working);
        assert_eq!(ready(eviction), Ok(()));
        assert!(can_lock(&other));
    }
}

#[test]
fn an_eviction_that_storage_fails_frees_nothing_and_can_be_repeated() {
    for is_back in [false, true] {
        for server in restarted(Minor::V41) {
            let other = server.peer(Minor::V41, "other");
            is_back.then(|| server.returning(Minor::V41, "idle"));
            server.set_storage(Storage::Failing);
            assert_eq!(evict(&server, "idle", Minor::V41), Err(Error::ServerFault));
            server.pass(1);
            assert!(!can_lock(&other));
            assert_eq!(names(&server), ["absent", "idle"]);
            server.set_storage(Storage::Working);
            assert_eq!(evict(&server, "idle", Minor::V41), Ok(()));
            assert!(can_lock(&other));
        }
    }
}

#[test]
fn evicting_an_awaited_client_spares_another_principals_client_of_that_name() {
    let [server, _] = restarted(Minor::V40);
    let namesake = server.connect(Minor::V40, named("idle", 1), 2);
    assert_eq!(awaited(&server)[1].client, None);
    assert_eq!(namesake.open(READ), Err(Error::Grace));
    assert_eq!(evict(&server, "idle", Minor::V40), Ok(()));
    assert_eq!(server.on_record(), ["absent"]);
    assert!(namesake.open(READ).is_ok());
    server.pass(LEASE - 1);
    namesake.renew().unwrap();
    server.pass(1);
    assert_eq!(server.records()[0].principal, user(2));
}

#[test]
fn the_clients_that_had_not_finished_in_time_are_listed_afterwards() {
    for server in restarted(Minor::V41) {
        let late = server.returning(Minor::V41, "idle");
        assert_eq!(server.state.clients().missed_grace(), []);
        outlast_grace(&server, &late);
        let missed = server.state.clients().missed_grace().into_iter();
        let mut missed = Vec::from_iter(missed.map(|it| (it.name, it.client)));
        missed.sort();
        assert_eq!(
            missed,
            [("absent".into(), None), ("idle".into(), Some(late.id))]
        );
    }
}
