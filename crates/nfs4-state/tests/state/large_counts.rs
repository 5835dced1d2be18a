//! State that is past the size of a batch or a queue, which short random runs never build up.

use crate::fixture::*;

fn locker(open: StateId, number: u64) -> Locker<'static> {
    let owner = number.to_string().leak().as_bytes();
    Locker::New { open, owner }
}

#[test]
fn every_lock_owner_of_an_open_loses_its_write_lock() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    peer.user.set(Some(1));
    let open = peer.open(BOTH).unwrap();
    for at in 0..150 {
        let request = lock_request(bytes(at, at), LockKind::Write);
        peer.lock_as(locker(open, at), &request).unwrap().unwrap();
    }
    let clients = server.state.clients();
    ready(clients.revoke_unless(|_, _| Modes::READ, server.now()));
    assert_eq!(
        (clients.list_locks().len(), clients.list_opens().len()),
        (0, 1)
    );
}

#[test]
fn the_queue_for_a_lock_is_bounded() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    let (open, _) = peer.hold(Range::ALL, LockKind::Write);
    let request = LockRequest {
        blocking: Some(&FILE.inode),
        ..lock_request(Range::ALL, LockKind::Write)
    };
    for number in 0..1025 {
        peer.lock_as(locker(open, number), &request)
            .unwrap()
            .unwrap_err();
    }
    let locks = server.state.clients().list_locks();
    assert_eq!(locks.iter().filter(|it| it.waiting).count(), 1024);
}

#[test]
fn a_client_with_many_opens_leaves_nothing() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    for inode in 0..600 {
        peer.claim(file(inode), READ, Claim::New).unwrap();
    }
    ready(server.state.clients().evict(peer.id, server.now())).unwrap();
    server.assert_empty();
}

#[test]
fn with_many_clients_on_record_only_the_tick_ends_the_grace_period() {
    let record = |it: u32| ClientRecord::new(it.to_string().into(), true, user(1));
    let records = Vec::from_iter((0..257).map(record));
    let server = Server::new().start(records, PlannedStop::default(), |config| {
        config.defer_long_work = true;
    });
    server.advance(LEASE);
    let peer = server.peer(Minor::V41, "newcomer");
    assert_eq!(peer.open(READ), Err(Error::Grace));
    server.pass(0);
    assert!(peer.open(READ).is_ok());
}
