//! Expiry.

use crate::fixture::*;

#[test]
fn silent_clients_expire_and_leave_nothing() {
    let server = Server::new();
    let (old, new) = (server.v40("a"), server.v41("b"));
    let stateid = server.open_confirmed(old, READ);
    new.open("owner", READ).unwrap();
    server.propose(named("c", 1), 1, "first");
    server.exchange(named("d", 1), 1, false).unwrap();
    assert_eq!(server.pass(LEASE), []);
    assert_eq!(server.state.clients().counts().unconfirmed_clients, 2);
    assert_eq!(server.pass(1).len(), 2);
    assert_eq!(
        (
            server.state.clients().counts().unconfirmed_clients,
            server.state.clients().counts().opens
        ),
        (0, 2)
    );
    let events = server.pass(DAY);
    assert!(events.contains(&Event::Expired(old)) && events.contains(&Event::Expired(new.id)));
    server.assert_empty();
    assert_eq!(server.state.renew(old, server.now()), Err(Error::Expired));
    assert_eq!(server.begin(stateid, 3).err(), Some(Error::Expired));
    assert_eq!(new.send(new.request(1, 1)).err(), Some(Error::BadSession));
}

#[test]
fn renew_io_and_sequence_each_renew() {
    let server = Server::new();
    let (renewing, new) = (server.v40("a"), server.v41("b"));
    let stateid = server.open_confirmed(server.v40("c"), READ);
    for _ in 0..3 {
        assert_eq!(server.pass(LEASE), []);
        server.state.renew(renewing, server.now()).unwrap();
        server.io40(stateid, Modes::READ).unwrap();
        drop(new.slot(0));
    }
}

#[test]
fn every_guard_keeps_its_client_and_a_whole_lease_follows() {
    let server = Server::new();
    let stateid = server.open_confirmed(server.v40("a"), READ);
    let guards = (
        server
            .state
            .check_io(
                Requester::unsequenced(server.now()),
                stateid,
                FILE,
                Modes::READ,
            )
            .unwrap(),
        turn(server.begin_open(server.v40("b"), 1)),
        server.v41("c").slot(0),
        ready(server.v41("d").reserve(0, "owner", FILE, READ)).unwrap(),
    );
    assert_eq!(server.pass(10 * LEASE), []);
    std::thread::scope(|scope| {
        scope.spawn(|| drop(guards));
    });
    assert_eq!(server.pass(LEASE), []);
    assert_eq!(server.pass(1).len(), 4);
    assert_eq!(server.pass(DAY).len(), 1);
    server.assert_empty();
}

#[test]
fn idle_and_unconfirmed_owners_of_a_live_client_are_reaped() {
    let server = Server::new();
    let clients = ["closed", "unconfirmed", "open"].map(|name| server.v40(name));
    server
        .close40(server.open_confirmed(clients[0], READ), 3, FILE)
        .unwrap();
    server.open40(clients[1], 1, file(2), READ);
    server.open_confirmed(clients[2], READ);
    server.pass(LEASE);
    assert_eq!(server.state.clients().counts().owners, 3);
    for client in clients {
        server.state.renew(client, server.now()).unwrap();
    }
    server.pass(LEASE / 2);
    let counts = server.state.clients().counts();
    assert_eq!(
        (counts.clients, counts.owners, counts.stateids, counts.files),
        (3, 1, 1, 1)
    );
}
