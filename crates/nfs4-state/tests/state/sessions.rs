//! SEQUENCE, connections, slot targets and RECLAIM_COMPLETE.

use crate::fixture::*;

#[test]
fn a_retry_is_delayed_and_then_replayed() {
    let server = Server::new();
    let client = server.v41("a");
    let slot = client.slot(0);
    assert_eq!(client.send(client.request(0, 1)).err(), Some(Error::Delay));
    assert_eq!(
        client.send(client.request(0, 2)).err(),
        Some(Error::SeqMisordered)
    );
    slot.finish(Some("reply"));
    assert!(matches!(
        client.send(client.request(0, 1)),
        Ok(Sequenced::Replay("reply"))
    ));
}

#[test]
fn a_dropped_slot_is_answered_with_nothing_cached() {
    let server = Server::new();
    let client = server.v41("a");
    client.slot(0).finish(Some("earlier"));
    let result = client.slot(0).result();
    assert_eq!((result.sequence, result.highest_slot), (2, 7));
    assert!(
        matches!(client.send(client.request(0, 2)), Ok(Sequenced::Uncached(again)) if again == result)
    );
}

#[test]
fn an_unused_slot_has_nothing_to_retry() {
    let server = Server::new();
    let client = server.v41("a");
    assert_eq!(
        client.send(client.request(0, 0)).err(),
        Some(Error::SeqMisordered)
    );
}

#[test]
fn errors_leave_the_slot_untouched() {
    let server = Server::new();
    let client = server.v41("a");
    client.slot(0).finish(Some("reply"));
    let next = client.request(0, 2);
    for (request, error) in [
        (
            Sequence {
                session: SessionId([0; 16]),
                ..next
            },
            Error::BadSession,
        ),
        (Sequence { slot: 8, ..next }, Error::BadSlot),
        (
            Sequence {
                operations: 17,
                ..next
            },
            Error::TooManyOps,
        ),
        (
            Sequence {
                request_size: 8193,
                ..next
            },
            Error::ReqTooBig,
        ),
        (
            Sequence {
                sequence: 3,
                ..next
            },
            Error::SeqMisordered,
        ),
        (
            Sequence {
                sequence: 1,
                digest: 6,
                ..next
            },
            Error::SeqFalseRetry,
        ),
    ] {
        assert_eq!(client.send(request).err(), Some(error));
        assert!(matches!(
            client.send(client.request(0, 1)),
            Ok(Sequenced::Replay("reply"))
        ));
    }
}

#[test]
fn a_cache_too_small_for_sequence_refuses_to_cache() {
    let server = Server::new();
    let client = server.v41("a");
    let fore = ChannelAttrs {
        max_response_size_cached: 10,
        ..ATTRS
    };
    let session = server
        .create(
            CreateSession {
                fore,
                ..creation(client.id, 2)
            },
            1,
        )
        .unwrap()
        .session;
    let request = Sequence {
        session,
        ..client.request(0, 1)
    };
    assert_eq!(client.send(request).err(), Some(Error::RepTooBigToCache));
    assert!(
        client
            .send(Sequence {
                cache_this: false,
                ..request
            })
            .is_ok()
    );
}

#[test]
fn sequence_binds_a_connection_which_may_then_destroy_the_session() {
    let server = Server::new();
    let (client, connection) = (server.v41("a"), ConnectionId(2));
    assert_eq!(
        server
            .state
            .destroy_session(client.session, connection, None),
        Err(Error::ConnNotBoundToSession)
    );
    drop(client.send(Sequence {
        connection,
        ..client.request(0, 1)
    }));
    assert_eq!(
        server
            .state
            .destroy_session(client.session, connection, None),
        Ok(())
    );
    assert_eq!(
        server
            .state
            .destroy_session(client.session, connection, None),
        Err(Error::BadSession)
    );
}

#[test]
fn a_lost_back_channel_is_reported_for_the_session_and_then_the_client() {
    let server = Server::new();
    let client = server.v41("a");
    let flags = || client.slot(0).result().status_flags;
    let first = server
        .state
        .clients()
        .session_channel(client.session)
        .unwrap();
    first.set(ChannelHealth::Unused);
    assert_eq!(flags(), 0);
    first.set(ChannelHealth::Down);
    assert_eq!(flags(), 0x201);
    let channel = Channel::new("second");
    server
        .create(
            CreateSession {
                channel,
                ..creation(client.id, 2)
            },
            1,
        )
        .unwrap();
    assert_eq!(flags(), 0x200);
    assert_eq!(
        server.state.clients().callback(client.id).unwrap().name,
        "second"
    );
    first.set(ChannelHealth::Up);
    assert_eq!(flags(), 0);
}

#[test]
fn a_connection_is_unbound_when_it_closes_or_many_others_join() {
    let server = Server::new();
    let client = server.v41("a");
    for id in 2..200 {
        server
            .state
            .bind_conn_to_session(client.session, ConnectionId(id), None, server.now())
            .unwrap();
    }
    server.state.connection_closed(ConnectionId(199));
    server.pass(1);
    let destroy = |id| {
        server
            .state
            .destroy_session(client.session, ConnectionId(id), None)
    };
    assert_eq!(destroy(1), Err(Error::ConnNotBoundToSession));
    assert_eq!(destroy(199), Err(Error::ConnNotBoundToSession));
    assert_eq!(destroy(198), Ok(()));
}

#[test]
fn a_slot_binds_its_connection_again_after_many_others_have_joined() {
    let server = Server::new();
    let client = server.v41("a");
    drop(client.slot(0));
    for other in (100..200).map(ConnectionId) {
        let bound = (server.state).bind_conn_to_session(client.session, other, None, server.now());
        assert!(bound.is_ok());
    }
    let destroy = || (server.state).destroy_session(client.session, CONNECTION, None);
    assert_eq!(destroy(), Err(Error::ConnNotBoundToSession));
    drop(client.slot(0));
    assert_eq!(destroy(), Ok(()));
}

#[test]
fn the_slot_target_shrinks_under_memory_pressure_and_grows_back() {
    let server = Server::new();
    let client = server.v41("a");
    for (is_short, target) in [(false, 7), (true, 3), (false, 7)] {
        server.state.set_memory_pressure(is_short);
        (0..10).for_each(|_| drop(server.pass(1)));
        let result = client.slot(0).result();
        assert_eq!(
            (result.highest_slot, result.target_highest_slot),
            (7, target)
        );
    }
}

#[test]
fn replies_beyond_the_target_go_only_once_the_client_keeps_to_it() {
    let server = Server::new();
    let client = server.v41("a");
    client.slot(3).finish(Some("within"));
    client.slot(6).finish(Some("beyond"));
    server.state.set_memory_pressure(true);
    (0..10).for_each(|_| drop(server.pass(1)));
    let retry = |slot| client.send(client.request(slot, 1)).unwrap();
    drop(client.send(Sequence {
        highest_slot: 6,
        ..client.request(1, 1)
    }));
    assert!(matches!(retry(6), Sequenced::Replay("beyond")));
    drop(client.slot(0));
    assert!(matches!(retry(6), Sequenced::Uncached(_)));
    assert!(matches!(retry(3), Sequenced::Replay("within")));
}

#[test]
fn new_opens_wait_for_reclaim_complete() {
    let server = Server::new();
    let client = server.returning(Minor::V41, "a");
    assert_eq!(client.open(READ), Err(Error::Grace));
    assert_eq!(client.complete(), Ok(()));
    assert_eq!(client.complete(), Err(Error::CompleteAlready));
    assert!(client.open(READ).is_ok());
    assert_eq!(client.reclaim(READ), Err(Error::NoGrace));
}
