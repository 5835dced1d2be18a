//! Refusals that only a rare order of requests meets.

use std::pin::pin;

use crate::fixture::*;

#[test]
fn a_session_needs_room_for_one_operation() {
    let server = Server::new();
    let id = server.exchange(named("a", 1), 1, false).unwrap().client;
    let mut request = creation(id, 1);
    request.fore.max_operations = 0;
    assert_eq!(server.create(request, 1), Err(Error::TooSmall));
}

#[test]
fn sequence_binds_no_connection_for_a_protected_client() {
    let (server, principal) = (Server::new(), user(1));
    let (state, now, other) = (&server.state, server.now(), ConnectionId(2));
    let id = server.exchange(named("a", 1), 1, false).unwrap().client;
    assert!(state.protect(id, true));
    let sender = Credentials {
        principal: &principal,
        address: None,
        has_integrity: true,
    };
    let session = state
        .create_session(creation(id, 1), sender, now)
        .unwrap()
        .session;
    let request = Sequence {
        session,
        connection: other,
        ..server.v41("b").request(0, 1)
    };
    assert_eq!(
        state.sequence(request, now).err(),
        Some(Error::ConnNotBoundToSession)
    );
    state
        .bind_conn_to_session(session, other, Some(&principal), now)
        .unwrap();
    assert!(state.sequence(request, now).is_ok());
}

#[test]
fn an_evicted_client_binds_no_connection_while_its_last_request_runs() {
    let server = Server::new();
    let (state, now, client) = (&server.state, server.now(), server.v41("a"));
    let _running = client.slot(0);
    ready(state.clients().evict(client.id, now)).unwrap();
    let bound = state.bind_conn_to_session(client.session, CONNECTION, None, now);
    assert_eq!(bound.err(), Some(Error::BadSession));
}

#[test]
fn a_lock_owner_must_be_of_the_open_s_client() {
    let server = Server::new();
    let (a, b) = (server.v40("a"), server.v40("b"));
    let open = server.open_confirmed(a, BOTH);
    for (client, error) in [(b, Error::BadStateId), (ClientId(0), Error::StaleClientId)] {
        let (mut guard, name) = (turn(server.begin(open, 3)), b"locker"[..].into());
        let owner = LockOwner { client, name };
        assert_eq!(
            ready(server.state.join_lock_owner(&mut guard, &owner, 1)),
            Err(error)
        );
    }
}

#[test]
fn at_the_limit_on_ranges_an_unlock_may_shorten_one_but_not_split_it() {
    let server = Server::new().restart_with(|config| config.limits.locks = 1);
    let peer = server.peer(Minor::V41, "a");
    let (_, lock) = peer.hold(bytes(0, 9), LockKind::Write);
    assert_eq!(peer.unlock(lock, FILE, bytes(4, 5)), Err(Error::Resource));
    assert!(peer.unlock(lock, FILE, bytes(4, 9)).is_ok());
}

#[test]
fn an_open_that_prepares_twice_to_create_counts_once() {
    let server = Server::new().restart_with(|config| config.limits.opens = 1);
    let (state, client) = (&server.state, server.v41("a"));
    let slot = client.slot(0);
    let mut open = server
        .run(state.admit_open(&slot, b"owner", Claim::New))
        .unwrap();
    for _ in 0..2 {
        assert_eq!(ready(state.prepare_to_create(&mut open, BOTH)), Ok(()));
    }
    assert!(ready(server.reserve(&open, FILE, BOTH)).is_ok());
}

#[test]
fn a_reclaim_that_reclaim_complete_overtakes_is_refused() {
    let server = Server::early();
    for name in ["a", "absent"] {
        server.peer(Minor::V41, name).open(READ).unwrap();
    }
    let server = server.restart();
    let peer = server.returning(Minor::V41, "a");
    let slot = peer.v41.as_ref().unwrap().slot(1);
    let open = server.run(server.state.admit_open(&slot, b"owner", Claim::Reclaim));
    peer.complete().unwrap();
    let reserved = ready(server.reserve(&open.unwrap(), FILE, READ));
    assert_eq!(reserved.err(), Some(Error::NoGrace));
    assert!(server.state.in_grace());
}

#[test]
fn a_request_that_waited_for_an_owner_that_was_removed_makes_it_anew() {
    let server = Server::new();
    let (state, now, id) = (&server.state, server.now(), server.v40("a"));
    let first = turn(server.begin_open(id, 1));
    let mut second = pin!(state.begin_open(id, b"owner", 1, now));
    assert!(poll(second.as_mut()).is_pending());
    drop(first);
    let second = turn(ready(second));

    let mut guards = [second, turn(ready(state.begin_open(id, b"other", 1, now)))];
    let (client, name) = (id, b"locker"[..].into());
    let locker = LockOwner { client, name };
    ready(state.join_lock_owner(&mut guards[0], &locker, 1)).unwrap();
    let [first, mut second] = guards;
    let mut joining = pin!(state.join_lock_owner(&mut second, &locker, 1));
    assert!(poll(joining.as_mut()).is_pending());
    drop(first);
    assert_eq!(ready(joining), Ok(()));
}

#[test]
fn a_request_that_waited_behind_release_lockowner_finds_its_stateid_gone() {
    let server = Server::new();
    let (state, now, peer) = (&server.state, server.now(), server.peer(Minor::V40, "a"));
    let (_, lock) = peer.hold(Range::ALL, LockKind::Write);
    let lock = peer.unlock(lock, FILE, Range::ALL).unwrap();
    let (seqid, owner) = (peer.next_seqid(lock), peer.owner("locker"));
    let first = turn(server.begin(lock, seqid));
    let mut release = pin!(state.release_lock_owner(Requester::unsequenced(now), &owner));
    let mut last = pin!(state.begin_stateid(lock, seqid, now));
    assert!(poll(release.as_mut()).is_pending() && poll(last.as_mut()).is_pending());
    drop(first);
    assert_eq!(ready(release), Ok(()));
    assert_eq!(ready(last).err(), Some(Error::BadStateId));
}

#[test]
fn a_request_of_no_known_client_puts_no_delegation_on_record() {
    let server = Server::early();
    server.v40("a");
    (server.state).expect_delegation(Requester::unsequenced(server.now()));
    server.settle();
    assert_eq!(server.records(), []);
}
