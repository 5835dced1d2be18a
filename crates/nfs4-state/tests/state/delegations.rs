//! Granting, recalling and revoking delegations (RFC 8881 sections 10.4 and 20.6).

use std::pin::pin;

use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

const RECALLABLE_STATE_REVOKED: u32 = 0x40;

/// Opens and closes a file, so that only the delegation is left.
fn ask(peer: &Peer<'_>, file: FileKey, kind: LockKind) -> std::result::Result<StateId, Withheld> {
    // A 4.0 owner is confirmed first.
    peer.close(peer.claim(file, READ, Claim::New).unwrap(), file)
        .unwrap();
    let share = if kind == Read { READ } else { BOTH };
    let (open, delegation) = peer
        .open_delegated("owner", (file, share, Claim::New), kind)
        .unwrap();
    peer.close(open, file).unwrap();
    delegation
}

fn recalled(events: Vec<Event>) -> Vec<StateId> {
    let stateid = |event| match event {
        Event::Recall(_, stateid, ..) => stateid,
        other => panic!("{other:?} is no recall"),
    };
    events.into_iter().map(stateid).collect()
}

#[test]
fn readers_share_a_file_until_a_writer_recalls_them_all() {
    let server = Server::new();
    let readers = MINORS.map(|minor| server.peer(minor, "reader"));
    let held = readers.each_ref().map(|it| ask(it, FILE, Read).unwrap());
    assert_eq!(readers[0].io(held[0], FILE, Modes::READ), Ok(()));
    assert_eq!(
        readers[0].io(held[0], FILE, Modes::WRITE),
        Err(Error::OpenMode)
    );
    let writer = server.peer(Minor::V41, "writer");
    for (reader, stateid) in readers.iter().zip(held) {
        assert_eq!(writer.open(WRITE), Err(Error::Delay));
        reader.give_back(stateid, FILE).unwrap();
        assert_eq!(reader.give_back(stateid, FILE), Err(Error::BadStateId));
    }
    assert!(writer.open(WRITE).is_ok());
    let recalls = recalled(server.events());
    assert!(recalls.len() == 2 && held.iter().all(|it| recalls.contains(it)));
}

#[test]
fn none_is_offered_against_others_opens_or_locks_or_twice() {
    let server = Server::new();
    let (a, b) = (server.peer(Minor::V41, "a"), server.peer(Minor::V41, "b"));
    b.claim(file(2), WRITE, Claim::New).unwrap();
    assert_eq!(ask(&a, file(2), Read), Err(Withheld::Contention));
    let open = b.open(READ).unwrap();
    assert_eq!(ask(&a, FILE, Write), Err(Withheld::Contention));
    let lock = b
        .lock(open, &lock_request(Range::ALL, Read))
        .unwrap()
        .unwrap();
    assert_eq!(ask(&a, FILE, Read), Err(Withheld::Contention));
    b.unlock(lock, FILE, Range::ALL).unwrap();
    assert!(ask(&a, FILE, Read).is_ok());
    assert_eq!(ask(&a, FILE, Read), Err(Withheld::Contention));
}

#[test]
fn none_is_offered_without_a_callback_or_memory_or_before_confirmation() {
    let server = Server::new();
    let a = server.peer(Minor::V40, "a");
    let first = a.open_delegated("new", (file(2), READ, Claim::New), Read);
    assert_eq!(first.unwrap().1, Err(Withheld::Resource));
    for peer in [a, server.peer(Minor::V41, "b")] {
        let channel = server.state.clients().callback(peer.id).unwrap();
        channel.set(ChannelHealth::Down);
        assert_eq!(ask(&peer, FILE, Read), Err(Withheld::Resource));
        channel.set(ChannelHealth::Up);
        server.state.set_memory_pressure(true);
        assert_eq!(ask(&peer, FILE, Read), Err(Withheld::Resource));
        server.state.set_memory_pressure(false);
        assert!(ask(&peer, FILE, Read).is_ok());
    }
}

#[test]
fn a_conflict_withdraws_an_offer_without_waiting() {
    let server = Server::new();
    let (a, b) = (server.peer(Minor::V41, "a"), server.peer(Minor::V41, "b"));
    let opened = a.open_with(
        "owner",
        (FILE, READ, Claim::New),
        |admission, reservation| {
            let offer = server
                .state
                .offer_delegation(admission, reservation, Read, &1)
                .unwrap();
            b.close(b.open(WRITE).unwrap(), FILE).unwrap();
            offer.grant(server.token.clone())
        },
    );
    let (open, delegation) = opened.unwrap();
    assert_eq!((delegation, server.events()), (None, vec![]));
    a.close(open, FILE).unwrap();
    assert_eq!(
        (server.state.clients().counts().files, server.attachments()),
        (0, 0)
    );
}

#[test]
fn a_recall_names_the_request_that_granted_it() {
    let server = Server::new();
    let a = server.peer(Minor::V41, "a");
    let (_, stateid) = a
        .open_delegated("owner", (FILE, BOTH, Claim::New), Write)
        .unwrap();
    let mut call = a.slot().unwrap().result();
    (call.slot, call.sequence) = (0, call.sequence - 1);
    assert_eq!(
        server
            .state
            .delegations()
            .write_delegation(FILE)
            .unwrap()
            .client_id(),
        a.id
    );
    assert_eq!(server.peer(Minor::V40, "b").open(READ), Err(Error::Delay));
    assert_eq!(
        server.events(),
        [Event::Recall(
            a.id,
            stateid.unwrap(),
            FILE.inode,
            Some(call)
        )]
    );
}

#[test]
fn changes_and_io_without_an_open_recall_except_the_holders_own() {
    for way in ["rename", "write", "local"] {
        let server = Server::new();
        let (a, now) = (server.peer(Minor::V41, "a"), server.now());
        let stateid = ask(&a, FILE, Read).unwrap();
        let change = |slot: Option<Slot<Test>>| {
            server
                .state
                .begin_name_change(requester_of(slot.as_ref(), now), FILE)
                .err()
        };
        assert_eq!(
            (
                change(a.slot()),
                server.io40(StateId::ANONYMOUS, Modes::READ)
            ),
            (None, Ok(()))
        );
        assert_eq!(server.events(), []);
        match way {
            "rename" => assert_eq!(change(None), Some(Error::Delay)),
            "write" => assert_eq!(
                server.io40(StateId::ANONYMOUS, Modes::WRITE),
                Err(Error::Delay)
            ),
            _ => server.state.recall(FILE, now),
        }
        assert_eq!(recalled(server.events()), [stateid]);
    }
}

#[test]
fn a_recalled_holder_puts_its_state_on_the_server_and_the_file_cools_off() {
    for minor in MINORS {
        let server = Server::new();
        let a = server.peer(minor, "a");
        let stateid = ask(&a, FILE, Write).unwrap();
        server.state.recall(FILE, server.now());
        let mut answered = pin!(server.state.delegations().recalls_answered(FILE));
        assert!(poll(answered.as_mut()).is_pending());
        assert_eq!(
            a.claim(file(2), BOTH, Claim::Delegated(stateid)),
            Err(Error::BadStateId)
        );
        let open = a.claim(FILE, BOTH, Claim::Delegated(stateid)).unwrap();
        a.lock(open, &lock_request(Range::ALL, Write))
            .unwrap()
            .unwrap();
        a.give_back(stateid, FILE).unwrap();
        assert!(ready(answered));
        a.close(open, FILE).unwrap();
        assert_eq!(ask(&a, FILE, Write), Err(Withheld::Contention));
        server.pass(60);
        assert!(ask(&a, FILE, Write).is_ok());
    }
}

/// A delegation of a live client, revoked a lease after its recall.
fn revoked(server: &Server, minor: Minor) -> (Peer<'_>, StateId) {
    let (a, b) = (server.peer(minor, "a"), server.peer(minor, "b"));
    let stateid = ask(&a, FILE, Write).unwrap();
    assert_eq!(b.open(READ), Err(Error::Delay));
    server.pass(LEASE);
    assert_eq!((a.renew(), b.open(READ)), (Ok(0), Err(Error::Delay)));
    server.pass(1);
    assert!(b.open(READ).is_ok());
    assert_eq!(server.on_record(), ["b"]);
    (a, stateid)
}

#[test]
fn sequence_reports_a_revocation_until_the_stateid_is_freed() {
    let server = Server::durable();
    let (a, stateid) = revoked(&server, Minor::V41);
    assert_eq!(a.io(stateid, FILE, Modes::WRITE), Err(Error::DelegRevoked));
    assert_eq!(a.give_back(stateid, FILE), Err(Error::DelegRevoked));
    assert_eq!(a.renew(), Ok(RECALLABLE_STATE_REVOKED));
    assert_eq!(ask(&a, file(2), Read), Err(Withheld::Resource));
    assert_eq!(server.on_record(), ["b"]);
    a.free(stateid, "").unwrap();
    assert_eq!(a.renew(), Ok(0));
    assert_eq!(a.io(stateid, FILE, Modes::WRITE), Err(Error::BadStateId));
}

#[test]
fn renew_reports_a_revocation_until_the_delegation_is_returned() {
    let server = Server::durable();
    let (a, stateid) = revoked(&server, Minor::V40);
    assert_eq!(a.io(stateid, FILE, Modes::WRITE), Err(Error::BadStateId));
    assert_eq!(a.renew(), Err(Error::CbPathDown));
    assert_eq!(a.give_back(stateid, FILE), Err(Error::BadStateId));
    assert_eq!(a.renew(), Ok(0));
}

#[test]
fn state_granted_after_a_revocation_is_acknowledged_is_on_record() {
    for minor in MINORS {
        let server = Server::durable();
        let (a, stateid) = revoked(&server, minor);
        match minor {
            Minor::V40 => assert_eq!(a.give_back(stateid, FILE), Err(Error::BadStateId)),
            Minor::V41 => a.free(stateid, "").unwrap(),
        }
        a.open(READ).unwrap();
        assert_eq!(server.on_record(), ["a", "b"]);
    }
}

#[test]
fn renew_reports_a_broken_callback_only_to_a_holder() {
    let server = Server::new();
    let a = server.peer(Minor::V40, "a");
    let stateid = ask(&a, FILE, Read).unwrap();
    server
        .state
        .clients()
        .callback(a.id)
        .unwrap()
        .set(ChannelHealth::Down);
    assert_eq!(a.renew(), Err(Error::CbPathDown));
    a.give_back(stateid, FILE).unwrap();
    assert_eq!(a.renew(), Ok(0));
}

#[test]
fn at_the_limit_half_are_asked_back() {
    for minor in MINORS {
        let server = Server::new().restart_with(|config| config.max_delegations = 4);
        let a = server.peer(minor, "a");
        let held = [1, 2, 3, 4].map(|inode| ask(&a, file(inode), Read).unwrap());
        assert_eq!(ask(&a, file(5), Read), Err(Withheld::Resource));
        let mut events = server.pass(1);
        assert_eq!(
            events.remove(0),
            Event::Notice(Notice::TooManyDelegations(a.id, 4))
        );
        match minor {
            Minor::V40 => assert_eq!(recalled(events), held[..2]),
            Minor::V41 => assert_eq!(events, [Event::RecallAny(a.id, 2)]),
        }
    }
}

#[test]
fn a_holder_that_is_slow_to_return_one_has_all_recalled_and_gets_no_more() {
    let server = Server::new();
    let a = server.peer(Minor::V41, "a");
    let held = [1, 2, 3].map(|inode| ask(&a, file(inode), Write).unwrap());
    server.state.recall(file(1), server.now());
    assert_eq!(recalled(server.pass(LEASE / 4)), held[..1]);
    assert_eq!(recalled(server.pass(1)), held[1..]);
    assert_eq!(ask(&a, file(4), Read), Err(Withheld::Resource));
    server.advance(LEASE);
    a.renew().unwrap();
    server.pass(1);
    assert_eq!(server.state.clients().counts().delegations, 0);
}
