//! Limits: what they refuse, and how the server-wide ones are shared.

use std::net::IpAddr;

use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

fn address(host: u8) -> Option<IpAddr> {
    Some([127, 0, 0, host].into())
}

fn limited(set: impl FnOnce(&mut StateLimits)) -> Server {
    let mut config = Config::new(1, [7; 16]);
    set(&mut config.limits);
    Server::around(StateManager::new(config))
}

fn propose(server: &Server, host: u8, index: usize) -> ClientId {
    let (name, now) = (format!("{host} {index}"), server.now());
    let sender = Credentials {
        principal: &user(1),
        address: address(host),
        has_integrity: false,
    };
    let exchanged = (server.state).exchange_id(named(&name, 1), sender, false, now);
    exchanged.unwrap().client
}

#[test]
fn one_address_cannot_take_every_client() {
    let server = Server::new().restart_with(|config| config.limits.clients = 64);
    let join = |host, index| server.create(creation(propose(&server, host, index), 1), 1);
    assert_eq!((0..64).filter(|&index| join(1, index).is_ok()).count(), 60);
    join(2, 0).unwrap();
    let report = Event::Notice(Notice::TooManyClients(address(1), 60));
    assert_eq!(server.pass(1), [report]);
}

#[test]
fn a_flood_of_unconfirmed_clients_displaces_only_itself() {
    let server = Server::new().restart_with(|config| config.limits.unconfirmed_clients = 8);
    let modest = propose(&server, 2, 0);
    (0..100).for_each(|index| _ = propose(&server, 1, index));
    let report = Event::Notice(Notice::TooManyUnconfirmedClients(address(1), 7));
    assert_eq!(server.pass(1), [report]);
    server.create(creation(modest, 1), 1).unwrap();
}

#[test]
fn one_client_cannot_take_every_delegation() {
    let server = Server::new().restart_with(|config| config.max_delegations = 16);
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V41, name));
    let ask = |peer: &Peer<'_>, inode| {
        let opened = peer.open_delegated("owner", (file(inode), READ, Claim::New), Read);
        opened.unwrap().1.ok()
    };
    let held = Vec::from_iter((0..16).filter_map(|inode| ask(&a, inode)));
    assert_eq!(held.len(), 14);
    assert_eq!((20..30).filter_map(|inode| ask(&b, inode)).count(), 2);

    let events = server.pass(1);
    assert!(events.contains(&Event::Notice(Notice::TooManyDelegations(a.id, 14))));
    let recalled = events.iter().filter_map(|event| match event {
        Event::Recall(_, stateid, ..) => Some(*stateid),
        _ => None,
    });
    assert_eq!(Vec::from_iter(recalled), held[..2]);
    a.give_back(held[0], file(0)).unwrap();
    assert_eq!((ask(&a, 40), ask(&b, 41).is_some()), (None, true));
}

#[test]
fn at_the_limit_a_lock_is_refused_exactly_if_it_adds_a_range() {
    let held = [(0, 1, Read), (2, 4, Write), (5, 5, Read), (8, 9, Write)];
    let outcome = |limit, range, kind| {
        let server = limited(|it| it.locks = limit);
        let peer = server.peer(Minor::V41, "a");
        let open = peer.open(BOTH).unwrap();
        for (first, last, kind) in held {
            peer.lock(open, &lock_request(bytes(first, last), kind))
                .unwrap()
                .unwrap();
        }
        peer.lock(open, &lock_request(range, kind))
            .map(|_| server.state.clients().list_locks().len())
    };
    let ends = [
        (0, 0),
        (0, 11),
        (1, 2),
        (2, 4),
        (3, 3),
        (3, 8),
        (4, 4),
        (6, 6),
        (6, 7),
        (7, 7),
        (11, 11),
    ];
    for (range, kind) in ends
        .into_iter()
        .flat_map(|(a, b)| [Read, Write].map(|it| (bytes(a, b), it)))
    {
        let count = outcome(100, range, kind).unwrap();
        let expected = (count <= held.len())
            .then_some(count)
            .ok_or(Error::Resource);
        assert_eq!(
            outcome(held.len(), range, kind),
            expected,
            "{range:?} {kind:?}"
        );
    }
}

#[test]
fn room_for_a_create_is_set_aside_until_it_is_used_or_given_up() {
    let server = Server::new().restart_with(|config| config.limits.opens = 1);
    let (state, client) = (&server.state, server.v41("a"));
    let slot = client.slot(1);
    let prepare = || {
        let mut admission = server.run(state.admit_open(&slot, b"o", Claim::New))?;
        ready(state.prepare_to_create(&mut admission, READ)).map(|()| admission)
    };
    drop(prepare().unwrap());
    let admission = prepare().unwrap();
    assert_eq!(prepare().err(), Some(Error::Resource));
    assert_eq!(client.open("other", READ), Err(Error::Resource));
    let opened = ready(state.reserve(&admission, FILE, READ))
        .unwrap()
        .commit();
    client.close(opened.stateid).unwrap();
    client.open("other", READ).unwrap();
}

/// The limit is high enough that most of the opens are admitted without an exact count.
#[test]
fn the_limit_on_opens_is_exact_over_all_slots() {
    let server = limited(|it| it.opens = 2500);
    let (client, peer) = (server.v41("a"), server.peer(Minor::V41, "b"));
    peer.open(READ).unwrap();
    let open = |inode: u64| {
        let reserved = ready(client.reserve(inode as u32 % 8, "owner", file(inode), READ));
        reserved.map(|it| it.commit().stateid)
    };
    let held = Vec::from_iter((1..3000).map_while(|inode| open(inode).ok()));
    assert_eq!((held.len(), open(5000)), (2500, Err(Error::Resource)));
    assert_eq!(open(7).map(|it| it.other), Ok(held[6].other));
    client.close(held[0]).unwrap();
    assert_eq!([5000, 5001].map(|it| open(it).is_ok()), [true, false]);
}

#[test]
fn the_limit_on_owners_is_exact() {
    let server = limited(|it| it.owners = 100);
    let (client, now) = (server.v40("a"), server.now());
    let begin = |name: u8| ready(server.state.begin_open(client, &[name], 1, now));
    let mut running = Vec::from_iter((0..200).map_while(|name| begin(name).ok()));
    assert_eq!(
        (running.len(), begin(200).err()),
        (100, Some(Error::Resource))
    );
    running.pop();
    let more = [201, 202].map(begin);
    assert_eq!(more.map(|it| it.is_ok()), [true, false]);
}

#[test]
fn a_range_that_is_unlocked_through_another_open_leaves_the_count() {
    let server = limited(|it| it.locks = 3);
    let peer = server.peer(Minor::V41, "a");
    let opens = ["one", "other"].map(|it| peer.v41.as_ref().unwrap().open(it, BOTH).unwrap());
    let lock = |open, at| peer.lock(open, &lock_request(bytes(at, at), Write));
    for _ in 0..40 {
        lock(opens[0], 0).unwrap().unwrap();
        lock(opens[0], 2).unwrap().unwrap();
        let other = lock(opens[1], 4).unwrap().unwrap();
        assert_eq!(lock(opens[0], 6), Err(Error::Resource));
        peer.unlock(other, FILE, Range::ALL).unwrap();
    }
}

#[test]
fn a_refused_first_request_leaves_no_owner() {
    let server = Server::new();
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V40, name));
    a.hold(Range::ALL, Write);
    let open = b.open(BOTH).unwrap();
    let before = server.state.clients().counts();
    assert!(
        b.lock(open, &lock_request(Range::ALL, Write))
            .unwrap()
            .is_err()
    );
    let refused = b.open_with("new", (FILE, EXCLUSIVE, Claim::New), |_, _| ());
    assert_eq!(refused.err(), Some(Error::ShareDenied));
    assert_eq!(server.state.clients().counts(), before);
}
