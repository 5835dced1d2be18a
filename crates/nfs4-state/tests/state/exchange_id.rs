//! EXCHANGE_ID, CREATE_SESSION and DESTROY_CLIENTID.

use crate::fixture::*;

#[test]
fn an_unconfirmed_record_is_replaced() {
    let server = Server::new();
    let first = server.exchange(named("a", 1), 1, false).unwrap();
    let second = server.exchange(named("a", 1), 1, false).unwrap();
    assert_eq!((second.confirmed, second.sequence), (false, 1));
    assert_eq!(
        server.create(creation(first.client, 1), 1),
        Err(Error::StaleClientId)
    );
}

#[test]
fn a_confirmed_client_is_recognised() {
    let server = Server::new();
    let client = server.v41("a");
    for update in [false, true] {
        let again = server.exchange(named("a", 1), 1, update).unwrap();
        assert_eq!(
            (again.client, again.confirmed, again.sequence),
            (client.id, true, 2)
        );
    }
}

#[test]
fn an_update_needs_a_matching_confirmed_record() {
    let server = Server::new();
    server.exchange(named("a", 1), 1, false).unwrap();
    assert_eq!(server.exchange(named("a", 1), 1, true), Err(Error::NoEnt));
    server.v41("a");
    assert_eq!(server.exchange(named("a", 1), 2, true), Err(Error::Perm));
    assert_eq!(server.exchange(named("a", 2), 1, true), Err(Error::NotSame));
}

#[test]
fn another_principal_takes_a_name_only_if_it_has_no_state() {
    let server = Server::new();
    let client = server.v41("a");
    assert_eq!(
        server.exchange(named("a", 1), 2, false),
        Err(Error::ClientIdInUse)
    );
    server
        .state
        .destroy_session(client.session, CONNECTION, None)
        .unwrap();
    assert!(!server.exchange(named("a", 1), 2, false).unwrap().confirmed);
    assert_eq!(
        server.create(creation(client.id, 2), 1),
        Err(Error::StaleClientId)
    );
}

#[test]
fn a_restarted_clients_first_session_ends_the_old_incarnation() {
    let server = Server::new();
    let old = server.v41("a");
    let stateid = old.open("owner", EXCLUSIVE).unwrap();
    let new = server.exchange(named("a", 2), 1, false).unwrap().client;
    assert_eq!(old.io(stateid, Modes::READ), Ok(()));
    let running = old.slot(1);
    assert_eq!(server.create(creation(new, 1), 1), Err(Error::Delay));
    drop(running);
    server.create(creation(new, 1), 1).unwrap();
    assert_eq!(old.send(old.request(2, 1)).err(), Some(Error::BadSession));
    assert_eq!(server.attachments(), 0);
}

#[test]
fn create_session_is_ordered_and_replayed() {
    let server = Server::new();
    let client = server.exchange(named("a", 1), 1, false).unwrap().client;
    assert_eq!(
        server.create(creation(client, 0), 1),
        Err(Error::SeqMisordered)
    );
    let created = server.create(creation(client, 1), 1).unwrap();
    assert_eq!(server.create(creation(client, 1), 1), Ok(created));
    assert_eq!(
        server.create(creation(client, 3), 1),
        Err(Error::SeqMisordered)
    );
    assert_eq!(server.state.clients().counts().sessions, 1);
}

#[test]
fn only_the_first_session_needs_the_same_principal() {
    let server = Server::new();
    let client = server.exchange(named("a", 1), 1, false).unwrap().client;
    assert_eq!(
        server.create(creation(client, 1), 2),
        Err(Error::ClientIdInUse)
    );
    let first = server.create(creation(client, 1), 1).unwrap();
    assert_ne!(
        server.create(creation(client, 2), 2).unwrap().session,
        first.session
    );
}

#[test]
fn channels_are_granted_what_they_ask_up_to_the_limits() {
    let server = Server::new();
    let client = server.exchange(named("a", 1), 1, false).unwrap().client;
    let fore = ChannelAttrs {
        max_requests: u32::MAX,
        ..ATTRS
    };
    let created = server
        .create(
            CreateSession {
                fore,
                ..creation(client, 1)
            },
            1,
        )
        .unwrap();
    assert_eq!(
        created.fore,
        ChannelAttrs {
            max_requests: 1024,
            ..ATTRS
        }
    );
    let last_slot = Sequence {
        session: created.session,
        ..server.v41("b").request(1023, 1)
    };
    assert!(matches!(
        server.state.sequence(last_slot, server.now()),
        Ok(Sequenced::New(_))
    ));
}

#[test]
fn a_useless_channel_is_too_small() {
    let server = Server::new();
    let client = server.exchange(named("a", 1), 1, false).unwrap().client;
    let fore = ChannelAttrs {
        max_response_size: 0,
        ..ATTRS
    };
    let back = ChannelAttrs {
        max_request_size: 10,
        ..ATTRS
    };
    assert_eq!(
        server.create(
            CreateSession {
                fore,
                ..creation(client, 1)
            },
            1
        ),
        Err(Error::TooSmall)
    );
    assert_eq!(
        server.create(
            CreateSession {
                back,
                ..creation(client, 1)
            },
            1
        ),
        Err(Error::TooSmall)
    );
    assert!(server.create(creation(client, 1), 1).is_ok());
}

#[test]
fn a_client_with_an_open_is_busy() {
    let server = Server::new();
    let client = server.v41("a");
    client.open("owner", READ).unwrap();
    server
        .state
        .destroy_session(client.session, CONNECTION, None)
        .unwrap();
    assert_eq!(
        server.run(server.state.destroy_clientid(client.id, None)),
        Err(Error::ClientIdBusy)
    );
}

#[test]
fn a_client_is_destroyed_after_its_sessions_and_requests() {
    let server = Server::new();
    let client = server.v41("a");
    assert_eq!(
        server.run(server.state.destroy_clientid(client.id, None)),
        Err(Error::ClientIdBusy)
    );
    let running = client.slot(0);
    server
        .state
        .destroy_session(client.session, CONNECTION, None)
        .unwrap();
    assert_eq!(
        server.run(server.state.destroy_clientid(client.id, None)),
        Err(Error::ClientIdBusy)
    );
    drop(running);
    assert_eq!(
        server.run(server.state.destroy_clientid(client.id, None)),
        Ok(())
    );
    assert_eq!(
        server.run(server.state.destroy_clientid(client.id, None)),
        Err(Error::StaleClientId)
    );
    server.assert_empty();
}
