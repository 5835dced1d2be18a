//! The seqids of 4.0 open owners.

use crate::fixture::*;

#[test]
fn only_a_new_owner_needs_confirming() {
    let server = Server::new();
    let client = server.v40("a");
    let first = server.open40(client, 1, FILE, READ);
    assert!(first.needs_confirm);
    assert_eq!(
        server.io40(first.stateid, Modes::READ),
        Err(Error::BadStateId)
    );
    assert_eq!(
        server.close40(first.stateid, 2, FILE),
        Err(Error::BadStateId)
    );
    let confirming = turn(server.begin(first.stateid, 2));
    let stateid = ready(server.state.open_confirm(&confirming, first.stateid, FILE)).unwrap();
    assert_eq!(
        ready(server.state.open_confirm(&confirming, stateid, FILE)),
        Err(Error::BadStateId)
    );
    confirming.finish(0, "confirmed");
    assert!(!server.open40(client, 3, file(2), READ).needs_confirm);
}

#[test]
fn an_unconfirmed_owner_is_replayed_or_starts_afresh() {
    let server = Server::new();
    let client = server.v40("a");
    let first = server.open40(client, 1, FILE, EXCLUSIVE).stateid;
    assert!(matches!(
        server.begin_open(client, 1),
        Ok(SeqidOutcome::Replay("opened"))
    ));
    assert!(server.open40(client, 50, FILE, EXCLUSIVE).needs_confirm);
    assert_eq!(server.begin(first, 51).err(), Some(Error::BadStateId));
}

#[test]
fn a_seqid_out_of_order_or_reused_for_another_operation_is_bad() {
    let server = Server::new();
    let client = server.v40("a");
    let stateid = server.open_confirmed(client, READ);
    assert_eq!(server.begin(stateid, 50).err(), Some(Error::BadSeqId));
    assert_eq!(server.begin_open(client, 1).err(), Some(Error::BadSeqId));
    assert_eq!(server.begin_open(client, 2).err(), Some(Error::BadSeqId));
}

#[test]
fn most_errors_use_up_the_seqid_and_a_dropped_turn_does_not() {
    let server = Server::new();
    let client = server.v40("a");
    server.open_confirmed(client, READ);
    drop(turn(server.begin_open(client, 3)));
    for status in [10018, 10019, 10020, 10022, 10023, 10025, 10026, 10036] {
        turn(server.begin_open(client, 3)).finish(status, "not kept");
    }
    turn(server.begin_open(client, 3)).finish(Error::ShareDenied.code(), "denied");
    assert!(matches!(
        server.begin_open(client, 3),
        Ok(SeqidOutcome::Replay("denied"))
    ));
}

#[test]
fn seqids_wrap_to_zero_or_one() {
    let server = Server::new();
    let stateid = server.open40(server.v40("a"), u32::MAX, FILE, READ).stateid;
    assert!(matches!(server.begin(stateid, 0), Ok(SeqidOutcome::New(_))));
    assert!(matches!(server.begin(stateid, 1), Ok(SeqidOutcome::New(_))));
    assert_eq!(server.begin(stateid, 2).err(), Some(Error::BadSeqId));
}

#[test]
fn close_is_replayed_until_the_owners_next_request() {
    let server = Server::new();
    let client = server.v40("a");
    let stateid = server.open_confirmed(client, READ);
    let other = server.open40(client, 3, file(2), READ).stateid;
    assert_eq!(
        server.close40(stateid, 4, FILE).unwrap().seqid,
        stateid.seqid + 1
    );
    assert!(matches!(
        server.begin(stateid, 4),
        Ok(SeqidOutcome::Replay("closed"))
    ));
    assert_eq!(server.close40(stateid, 5, FILE), Err(Error::BadStateId));
    server.close40(other, 5, file(2)).unwrap();
    assert_eq!(server.begin(stateid, 4).err(), Some(Error::BadStateId));
    assert_eq!(
        (
            server.state.clients().counts().stateids,
            server.attachments()
        ),
        (1, 0)
    );
    server.open40(client, 6, FILE, READ);
    assert_eq!(server.state.clients().counts().stateids, 1);
}

#[test]
fn a_turn_cannot_close_another_owners_open() {
    let server = Server::new();
    let client = server.v40("a");
    let stateid = server.open_confirmed(client, READ);
    let other = turn(ready(server.state.begin_open(
        client,
        b"other",
        1,
        server.now(),
    )));
    assert_eq!(
        ready(server.state.close(&other, stateid, FILE)),
        Err(Error::BadStateId)
    );
}

#[test]
fn only_the_same_request_is_replayed() {
    let server = Server::new();
    let client = server.v40("a");
    server.open_confirmed(client, READ);
    let begin = |digest| {
        let seqid = Seqid {
            number: 3,
            digest,
            xid: 0,
        };
        ready(
            server
                .state
                .begin_open(client, b"owner", seqid, server.now()),
        )
    };
    turn(begin(1)).finish(Error::ShareDenied.code(), "denied");
    assert!(matches!(begin(1), Ok(SeqidOutcome::Replay("denied"))));
    turn(begin(2)).finish_without_reply();
    assert!(matches!(
        server.begin_open(client, 4),
        Ok(SeqidOutcome::New(_))
    ));
    turn(begin(2)).finish(0, "opened");
    assert!(matches!(begin(2), Ok(SeqidOutcome::Replay("opened"))));
    assert_eq!(begin(1).err(), Some(Error::BadSeqId));
}

#[test]
fn a_failure_of_libnfs_is_replayed_only_to_its_own_xid() {
    let server = Server::new();
    let client = server.v40("Libnfs pid:1 2");
    server.open_confirmed(client, READ);
    let begin = |xid| {
        let seqid = Seqid { xid, ..3.into() };
        ready((server.state).begin_open(client, b"owner", seqid, server.now()))
    };
    turn(begin(1)).finish(Error::ShareDenied.code(), "denied");
    assert!(matches!(begin(1), Ok(SeqidOutcome::Replay("denied"))));
    turn(begin(2)).finish(0, "opened");
    assert!(matches!(begin(3), Ok(SeqidOutcome::Replay("opened"))));
}
