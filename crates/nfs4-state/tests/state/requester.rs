//! Who is asking: requesters of the wrong kind, and the credentials that protect a client.

use crate::fixture::*;

#[test]
fn an_operation_with_a_seqid_refuses_a_requester_without_one() {
    let server = Server::new();
    let client = server.v40("a");
    let open = server.open_confirmed(client, BOTH);
    let unsequenced = Requester::unsequenced(server.now());
    let closed = ready(server.state.close(unsequenced, open, FILE));
    assert_eq!(closed, Err(Error::BadSeqId));

    let guard = turn(server.begin_open(client, 3));
    let admit = |owner| ready(server.state.admit_open(&guard, owner, Claim::New)).err();
    assert_eq!(admit(b"other"), Some(Error::BadSeqId));
    assert_eq!(admit(b"owner"), None);
}

#[test]
fn would_block_is_sent_as_delay() {
    assert_eq!(Error::WouldBlock.code(), Error::Delay.code());
}

#[test]
fn the_stateid_of_a_4_0_setattr_spares_its_clients_delegation() {
    let server = Server::new();
    let peer = server.peer(Minor::V40, "a");
    peer.claim(file(2), READ, Claim::New).unwrap();
    let opened = peer.open_delegated("owner", (FILE, BOTH, Claim::New), LockKind::Write);
    let change = |stateid| {
        let requester = Requester::unsequenced(server.now());
        (server.state)
            .begin_attribute_change(requester, FILE, Some(stateid))
            .err()
    };
    assert_eq!(change(opened.unwrap().1.unwrap()), None);
    assert_eq!(change(StateId::ANONYMOUS), Some(Error::Delay));
}

#[test]
fn a_4_0_stateid_renews_its_clients_lease() {
    let server = Server::new();
    let client = server.v40("a");
    let open = server.open_confirmed(client, BOTH);
    let later = server.now() + 2 * server.state.config().lease;
    assert!(!server.state.clients().is_alive(client, later));
    server.state.renew_by_stateid(open, later);
    assert!(server.state.clients().is_alive(client, later));
}

#[test]
fn only_the_machine_credential_manages_a_protected_client() {
    let server = Server::new();
    let (state, now, principal) = (&server.state, server.now(), &user(1));
    let machine = Credentials {
        principal,
        address: None,
        has_integrity: true,
    };
    let client = server.exchange(named("a", 1), 1, false).unwrap().client;
    assert!(state.protect(client, true));
    assert_eq!(server.create(creation(client, 1), 1), Err(Error::WrongCred));
    let check = |sender| state.check_client_protection(client, sender);
    assert_eq!(check(None), Err(Error::WrongCred));
    assert_eq!(check(Some(principal)), Ok(()));
    let created = state.create_session(creation(client, 1), machine, now);
    let session = created.unwrap().session;

    for boot in [1, 2] {
        assert_eq!(
            server.exchange(named("a", boot), 1, false),
            Err(Error::Perm)
        );
    }
    assert!(
        state
            .exchange_id(named("a", 1), machine, false, now)
            .is_ok()
    );
    for (sender, error) in [
        (None, Some(Error::WrongCred)),
        (Some(&user(2)), Some(Error::WrongCred)),
        (Some(principal), None),
    ] {
        assert_eq!(
            state
                .bind_conn_to_session(session, CONNECTION, sender, now)
                .err(),
            error
        );
        assert_eq!(
            state.destroy_session(session, CONNECTION, sender).err(),
            error
        );
        assert_eq!(ready(state.destroy_clientid(client, sender)).err(), error);
    }
}
