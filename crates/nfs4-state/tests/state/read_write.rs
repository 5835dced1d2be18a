//! Stateids in I/O, TEST_STATEID and FREE_STATEID.

use crate::fixture::*;

#[test]
fn special_stateids_meet_deny_shares() {
    let server = Server::new();
    assert_eq!(server.io40(StateId::ANONYMOUS, Modes::WRITE), Ok(()));
    server.v41("a").open("owner", EXCLUSIVE).unwrap();
    assert_eq!(
        server.io40(StateId::ANONYMOUS, Modes::READ),
        Err(Error::Locked)
    );
    assert_eq!(
        server.io40(StateId::BYPASS, Modes::WRITE),
        Err(Error::Locked)
    );
    assert_eq!(server.io40(StateId::BYPASS, Modes::READ), Ok(()));
}

#[test]
fn other_special_stateids_are_bad() {
    let server = Server::new();
    let client = server.v41("a");
    for stateid in [
        StateId::INVALID,
        StateId::CURRENT,
        StateId {
            seqid: 0,
            ..StateId::BYPASS
        },
    ] {
        assert_eq!(server.io40(stateid, Modes::READ), Err(Error::BadStateId));
        assert_eq!(client.io(stateid, Modes::READ), Err(Error::BadStateId));
    }
    assert_eq!(client.close(StateId::ANONYMOUS), Err(Error::BadStateId));
}

#[test]
fn a_write_only_open_reads_unless_someone_else_denies_it() {
    let server = Server::new();
    let client = server.v41("a");
    let deny_read = Share::new(Modes::WRITE, Modes::READ);
    let stateid = client.open("owner", deny_read).unwrap();
    assert_eq!(client.io(stateid, Modes::READ), Ok(()));
    client.open("other", deny_read).unwrap();
    assert_eq!(client.io(stateid, Modes::READ), Err(Error::Locked));
}

#[test]
fn seqid_zero_is_current_only_with_sessions() {
    let server = Server::new();
    let client = server.v41("a");
    let new = client.open("owner", READ).unwrap();
    let old = server.open_confirmed(server.v40("b"), READ);
    assert_eq!(client.io(StateId { seqid: 0, ..new }, Modes::READ), Ok(()));
    assert_eq!(
        client.io(StateId { seqid: 2, ..new }, Modes::READ),
        Err(Error::BadStateId)
    );
    assert_eq!(
        server.io40(StateId { seqid: 0, ..old }, Modes::READ),
        Err(Error::OldStateId)
    );
}

#[test]
fn a_stateid_serves_only_its_client_and_file() {
    let server = Server::new();
    let (client, other) = (server.v41("a"), server.v41("b"));
    let stateid = client.open("owner", READ).unwrap();
    other.open("owner", READ).unwrap();
    assert_eq!(other.io(stateid, Modes::READ), Err(Error::BadStateId));
    assert_eq!(other.close(stateid), Err(Error::BadStateId));
    assert_eq!(server.io40(stateid, Modes::READ), Err(Error::BadStateId));
    let slot = client.slot(0);
    assert_eq!(
        server
            .state
            .check_io(&slot, stateid, file(2), Modes::READ)
            .err(),
        Some(Error::BadStateId)
    );
    assert_eq!(
        ready(server.state.close(&slot, stateid, file(2))),
        Err(Error::BadStateId)
    );
}

#[test]
fn ids_from_before_a_restart_are_stale() {
    let server = Server::new();
    let client = server.v40("a");
    let stateid = server.open_confirmed(client, READ);
    let restarted = server.restart();
    assert_eq!(
        restarted.io40(stateid, Modes::READ),
        Err(Error::StaleStateId)
    );
    assert_eq!(
        restarted.state.renew(client, server.now()),
        Err(Error::StaleClientId)
    );
    assert_eq!(
        restarted.v41("a").io(stateid, Modes::READ),
        Err(Error::BadStateId)
    );
}

#[test]
fn an_invented_stateid_is_bad_rather_than_expired() {
    let server = Server::new();
    let mut stateid = server.open_confirmed(server.v40("a"), READ);
    stateid.other[4..].fill(7);
    assert_eq!(server.io40(stateid, Modes::READ), Err(Error::BadStateId));
}

#[test]
fn an_open_can_be_tested_but_not_freed() {
    let server = Server::new();
    let client = server.v41("a");
    let (stateid, slot) = (client.open("owner", READ).unwrap(), client.slot(1));
    assert_eq!(server.state.test_stateid(&slot, stateid), Ok(()));
    assert_eq!(
        server.state.free_stateid(&slot, stateid),
        Err(Error::LocksHeld)
    );
    client.close(stateid).unwrap();
    assert_eq!(
        server.state.test_stateid(&slot, stateid),
        Err(Error::BadStateId)
    );
    assert_eq!(
        server.state.free_stateid(&slot, stateid),
        Err(Error::BadStateId)
    );
}

#[test]
fn background_io_needs_the_access_of_its_open_whatever_the_seqid() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    let first = peer.open(WRITE).unwrap();
    let check = |io| {
        let permit = (server.state).check_background_io(peer.id, first, FILE, io, server.now());
        permit.map(|it| it.is_some())
    };
    assert_eq!(check(Modes::WRITE), Ok(false));
    assert_eq!(check(Modes::READ), Err(Error::OpenMode));
    let second = peer.open(READ).unwrap();
    assert_eq!(check(Modes::READ), Ok(false));
    peer.close(second, FILE).unwrap();
    assert_eq!(check(Modes::WRITE), Err(Error::BadStateId));
}
