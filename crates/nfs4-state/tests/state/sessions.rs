//! SEQUENCE, connections and RECLAIM_COMPLETE.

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
        server.state.destroy_session(client.session, connection),
        Err(Error::ConnNotBoundToSession)
    );
    drop(client.send(Sequence {
        connection,
        ..client.request(0, 1)
    }));
    assert_eq!(
        server.state.destroy_session(client.session, connection),
        Ok(())
    );
    assert_eq!(
        server.state.destroy_session(client.session, connection),
        Err(Error::BadSession)
    );
}

#[test]
fn a_lost_back_channel_is_reported_until_another_is_bound() {
    let server = Server::new();
    let client = server.v41("a");
    let bind = |id, channel| {
        server.state.bind_conn_to_session(
            client.session,
            ConnectionId(id),
            Some(channel),
            server.now(),
        )
    };
    let seen = || {
        (
            server.state.callback(client.id),
            client.slot(0).result().status_flags,
        )
    };
    bind(2, "first").unwrap();
    assert_eq!(seen(), (Some("first"), 0));
    server.state.connection_closed(ConnectionId(2));
    server.pass(1);
    assert_eq!(seen(), (None, 0x200));
    bind(3, "second").unwrap();
    assert_eq!(seen(), (Some("second"), 0));
}

#[test]
fn many_connections_push_out_the_oldest_but_not_the_back_channel() {
    let server = Server::new();
    let client = server.v41("a");
    for id in 2..200 {
        let channel = (id == 2).then_some("back");
        server
            .state
            .bind_conn_to_session(client.session, ConnectionId(id), channel, server.now())
            .unwrap();
    }
    assert_eq!(server.state.callback(client.id), Some("back"));
    assert_eq!(
        server.state.destroy_session(client.session, CONNECTION),
        Err(Error::ConnNotBoundToSession)
    );
}

#[test]
fn new_opens_wait_for_reclaim_complete() {
    let server = Server::new();
    let slot = server.reclaiming("a").slot(0);
    assert_eq!(
        server.state.admit_open(&slot, Claim::New),
        Err(Error::Grace)
    );
    assert_eq!(server.state.reclaim_complete(&slot), Ok(()));
    assert_eq!(
        server.state.reclaim_complete(&slot),
        Err(Error::CompleteAlready)
    );
    assert_eq!(server.state.admit_open(&slot, Claim::New), Ok(()));
    assert_eq!(
        server.state.admit_open(&slot, Claim::Reclaim),
        Err(Error::NoGrace)
    );
}
