//! What an open's users were permitted, and the revocation of state that they have lost the right to.

use std::pin::pin;
use std::sync::Arc;

use crate::fixture::*;

const ADMIN_STATE_REVOKED: u32 = 0x20;

/// A request with the stateid of an open or of its lock.
type Request = fn(&Peer, StateId, StateId) -> Result<()>;

fn by(user: u32) -> OpenedBy {
    OpenedBy {
        user,
        export: 1,
        address: [127, 0, 0, 1].into(),
    }
}

fn open_as(peer: &Peer, user: u32, share: Share) -> StateId {
    let opened = peer.open_with("owner", (FILE, share, Claim::New), |_, reservation| {
        reservation.permitted_to(by(user));
    });
    opened.unwrap().0
}

/// Gives the open and the delegation, which keep `token`.
fn delegated(peer: &Peer, kind: LockKind, token: Option<Arc<()>>) -> (StateId, StateId) {
    let server = peer.server;
    let share = if kind == LockKind::Read { READ } else { BOTH };
    let opened = peer.open_with("owner", (FILE, share, Claim::New), |admission, it| {
        it.permitted_to(by(1));
        it.keep(token);
        let offer = server.state.offer_delegation(admission, it, kind, &1);
        offer.unwrap().grant(server.token.clone()).unwrap()
    });
    opened.unwrap()
}

/// A client with a write lock under user 1's open, and an open of another file that stays.
fn holder(server: &Server, minor: Minor) -> (Peer<'_>, StateId, StateId) {
    let peer = server.peer(minor, "a");
    peer.claim(file(2), READ, Claim::New).unwrap();
    let open = open_as(&peer, 1, BOTH);
    let lock = peer.lock(open, &lock_request(Range::ALL, LockKind::Write));
    (peer, open, lock.unwrap().unwrap())
}

fn leave(server: &Server, left: Modes) -> Vec<FileKey> {
    server.run(
        server
            .state
            .clients()
            .revoke_unless(|_, _| left, server.now()),
    )
}

fn is_on_record(server: &Server) -> bool {
    server.pass(0);
    server.on_record() == ["a"]
}

fn renew_for_a_lease(peer: &Peer) {
    for _ in 0..3 {
        peer.server.pass(LEASE / 3);
        peer.renew().unwrap();
    }
    peer.server.pass(0);
}

#[test]
fn each_user_has_the_access_that_it_was_permitted() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    open_as(&peer, 1, READ);
    let open = open_as(&peer, 2, BOTH);
    let lock = peer.lock(open, &lock_request(Range::ALL, LockKind::Read));
    let access = |stateid| {
        let slot = peer.slot();
        let permit = (server.state).check_io(
            requester_of(slot.as_ref(), server.now()),
            stateid,
            FILE,
            Modes::READ,
        );
        let permit = permit.unwrap();
        [1, 2, 3].map(|user| permit.access_of(user))
    };
    for stateid in [open, lock.unwrap().unwrap()] {
        assert_eq!(access(stateid), [Modes::READ, Modes::BOTH, Modes::NONE]);
    }
    assert_eq!(access(StateId::ANONYMOUS), [Modes::NONE; 3]);
    let open = peer.v41.as_ref().unwrap().downgrade(open, READ).unwrap();
    assert_eq!(access(open), [Modes::READ, Modes::READ, Modes::NONE]);
}

#[test]
fn a_delegation_has_the_user_and_the_token_of_its_open() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    let token = Arc::new(());
    let (open, delegation) = delegated(&peer, LockKind::Write, Some(token.clone()));
    peer.close(open, FILE).unwrap();
    let access = |user| {
        let slot = peer.slot().unwrap();
        let open = (server.state).admit_open(&slot, b"owner", Claim::Delegated(delegation));
        ready(open).unwrap().permitted_access(file(1), user)
    };
    assert_eq!([1, 2].map(access), [Modes::BOTH, Modes::NONE]);
    let access_for_io = |user| {
        let slot = peer.slot().unwrap();
        let permit = (server.state).check_io(&slot, delegation, FILE, Modes::READ);
        permit.unwrap().access_of(user)
    };
    assert_eq!([1, 2].map(access_for_io), [Modes::BOTH, Modes::NONE]);
    assert_eq!(Arc::strong_count(&token), 2);
    peer.give_back(delegation, FILE).unwrap();
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn an_open_stays_while_one_of_its_users_may_use_it() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    open_as(&peer, 1, READ);
    let open = open_as(&peer, 2, READ);
    let only_2 = |_: &_, by: &OpenedBy| [Modes::NONE, Modes::READ][usize::from(by.user == 2)];
    assert_eq!(
        ready(server.state.clients().revoke_unless(only_2, server.now())),
        []
    );
    assert_eq!(peer.io(open, FILE, Modes::READ), Ok(()));
}

#[test]
fn a_plain_open_is_revoked_without_touching_the_record() {
    for minor in MINORS {
        let server = Server::durable();
        let peer = server.peer(minor, "a");
        let open = open_as(&peer, 1, BOTH);
        server.set_storage(Storage::Stalled);
        assert_eq!(leave(&server, Modes::NONE), [FILE]);
        server.set_storage(Storage::Working);
        assert_eq!(peer.io(open, FILE, Modes::READ), Err(Error::AdminRevoked));
        assert!(is_on_record(&server));
    }
}

#[test]
fn read_only_takes_write_locks_and_leaves_the_rest() {
    let server = Server::new();
    let (peer, open, lock) = holder(&server, Minor::V41);
    assert_eq!(leave(&server, Modes::READ), [FILE]);
    assert_eq!(peer.io(lock, FILE, Modes::READ), Err(Error::AdminRevoked));
    let read_lock = peer.lock(open, &lock_request(Range::ALL, LockKind::Read));
    leave(&server, Modes::READ);
    assert_eq!(
        peer.io(read_lock.unwrap().unwrap(), FILE, Modes::READ),
        Ok(())
    );
}

#[test]
fn what_kept_others_out_ends_only_once_its_client_is_off_the_record() {
    let takes: [fn(&Peer) -> StateId; 3] = [
        |peer| open_as(peer, 1, EXCLUSIVE),
        |peer| delegated(peer, LockKind::Read, None).1,
        |peer| {
            let lock = peer.lock(
                open_as(peer, 1, READ),
                &lock_request(Range::ALL, LockKind::Read),
            );
            lock.unwrap().unwrap()
        },
    ];
    for (minor, take) in MINORS
        .into_iter()
        .flat_map(|it| takes.map(|take| (it, take)))
    {
        let server = Server::durable();
        let peer = server.peer(minor, "a");
        peer.claim(file(3), READ, Claim::New).unwrap();
        let stateid = take(&peer);
        server.set_storage(Storage::Stalled);
        let mut revoking = pin!(
            server
                .state
                .clients()
                .revoke_unless(|_, _| Modes::NONE, server.now())
        );
        assert!(poll(revoking.as_mut()).is_pending());
        server.pass(1);
        assert_eq!(peer.io(stateid, FILE, Modes::READ), Ok(()));
        server.set_storage(Storage::Working);
        assert_eq!(ready(revoking), [FILE]);
        assert_eq!(
            peer.io(stateid, FILE, Modes::READ),
            Err(Error::AdminRevoked)
        );
        peer.claim(file(2), READ, Claim::New).unwrap();
        assert!(!is_on_record(&server));
    }
}

#[test]
fn a_lock_stays_if_the_record_cannot_be_removed() {
    let server = Server::durable();
    let (peer, _, lock) = holder(&server, Minor::V41);
    server.set_storage(Storage::Failing);
    assert_eq!(leave(&server, Modes::NONE), []);
    assert_eq!(peer.io(lock, FILE, Modes::WRITE), Ok(()));
}

#[test]
fn free_stateid_puts_the_client_back_on_record_at_once() {
    let server = Server::durable();
    let (peer, _, lock) = holder(&server, Minor::V41);
    leave(&server, Modes::READ);
    assert_eq!(peer.renew(), Ok(ADMIN_STATE_REVOKED));
    assert!(!is_on_record(&server));
    peer.free(lock, "locker").unwrap();
    server.settle();
    assert_eq!(server.on_record(), ["a"]);
    assert_eq!(peer.renew(), Ok(0));
}

#[test]
fn the_flag_lasts_for_a_lease_of_replies_that_carry_it() {
    let server = Server::durable();
    let (peer, ..) = holder(&server, Minor::V41);
    leave(&server, Modes::READ);
    // The reply in between may have been lost.
    for _ in 0..2 {
        server.pass(3 * LEASE);
        assert_eq!(peer.renew(), Ok(ADMIN_STATE_REVOKED));
        assert!(!is_on_record(&server));
    }
    renew_for_a_lease(&peer);
    assert_eq!(peer.renew(), Ok(0));
    assert!(is_on_record(&server));
}

#[test]
fn a_4_0_client_stays_off_the_record_until_a_lease_after_a_refusal() {
    let refusals: [Request; 3] = [
        |peer, _, lock| peer.io(lock, FILE, Modes::WRITE),
        |peer, _, lock| peer.unlock(lock, FILE, Range::ALL).map(drop),
        |peer, open, _| peer.close(open, FILE),
    ];
    for refuse in refusals {
        let server = Server::durable();
        let (peer, open, lock) = holder(&server, Minor::V40);
        leave(&server, Modes::NONE);
        (0..2).for_each(|_| renew_for_a_lease(&peer));
        refuse(&peer, open, lock).unwrap_err();
        assert!(!is_on_record(&server));
        renew_for_a_lease(&peer);
        assert!(is_on_record(&server));
    }
}

#[test]
fn a_4_0_client_acknowledges_by_giving_the_state_up() {
    let ways: [Request; 2] = [
        |peer, _, lock| peer.free(lock, "locker"),
        |peer, open, _| peer.close(open, FILE),
    ];
    for give_up in ways {
        let server = Server::durable();
        let (peer, open, lock) = holder(&server, Minor::V40);
        leave(&server, Modes::READ);
        assert!(!is_on_record(&server));
        give_up(&peer, open, lock).unwrap();
        assert!(is_on_record(&server));
    }

    let server = Server::durable();
    let peer = server.peer(Minor::V40, "a");
    peer.claim(file(2), READ, Claim::New).unwrap();
    let (_, delegation) = delegated(&peer, LockKind::Read, None);
    leave(&server, Modes::NONE);
    assert_eq!(peer.renew(), Err(Error::CbPathDown));
    assert_eq!(peer.give_back(delegation, FILE), Err(Error::AdminRevoked));
    assert!(is_on_record(&server));
}

#[test]
fn a_reader_loses_a_write_lock_that_has_outlasted_a_downgrade() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    open_as(&peer, 1, READ);
    let open = open_as(&peer, 1, BOTH);
    let lock = peer.lock(open, &lock_request(Range::ALL, LockKind::Write));
    let lock = lock.unwrap().unwrap();
    let open = peer.v41.as_ref().unwrap().downgrade(open, READ).unwrap();
    assert_eq!(leave(&server, Modes::READ), [FILE]);
    assert_eq!(peer.io(lock, FILE, Modes::READ), Err(Error::AdminRevoked));
    assert_eq!(peer.io(open, FILE, Modes::READ), Ok(()));
    assert!(server.state.clients().list_locks().is_empty());
}

#[test]
fn a_reader_loses_a_write_lock_whose_owner_also_locks_through_an_open_for_reading() {
    let server = Server::new();
    let (peer, ..) = holder(&server, Minor::V41);
    let opened = peer.open_with("reader", (FILE, READ, Claim::New), |_, it| {
        it.permitted_to(by(1));
    });
    let lock = peer.lock(
        opened.unwrap().0,
        &lock_request(bytes(0, 0), LockKind::Read),
    );
    lock.unwrap().unwrap();
    assert_eq!(leave(&server, Modes::READ), [FILE]);
    assert!(server.state.clients().list_locks().is_empty());
}
