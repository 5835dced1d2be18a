//! The files that a client's record lists, and what they hold up after a crash.

use std::pin::pin;

use crate::fixture::Claim::{New, Reclaim};
use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

/// Long enough for every kind to be narrowed.
const A_WHILE: u64 = 6;
const UNUSED: FileKey = file(1 << 20);

/// An OPEN as Linux sends it, which does not wait for a delegation. Says whether it got one.
fn gets_delegation(peer: &Peer<'_>, file: FileKey) -> bool {
    let (open, delegation) = peer
        .open_delegated("owner", (file, READ, New), Read)
        .unwrap();
    peer.close(open, file).unwrap();
    delegation.is_ok()
}

#[test]
fn an_idle_client_holds_up_only_the_files_that_it_holds() {
    for minor in MINORS {
        let server = Server::early();
        let idle = server.peer(minor, "idle");
        idle.expects_delegations.set(true);
        idle.hold(bytes(0, 0), Write);
        let delegated = (2..=101).map(file);
        assert!((delegated.clone()).all(|it| idle.delegation(it, Read, New).is_some()));
        assert_eq!(server.allowed_after_a_crash(UNUSED)[1..], [false; 2]);
        server.pass(A_WHILE);

        let server = server.restart();
        let other = server.peer(minor, "other");
        assert_eq!(allowed(&other, FILE), [true, true, false]);
        assert_eq!(allowed(&other, OTHER), [true, false, true]);
        let is_held_up = |&it: &FileKey| !passes(other.io(StateId::ANONYMOUS, it, Modes::WRITE));
        assert!(
            (1..=10_000)
                .map(file)
                .filter(is_held_up)
                .eq(delegated.clone())
        );
        let idle = server.returning(minor, "idle");
        assert!((idle.open_and_lock(FILE, (bytes(0, 0), Write), Reclaim)).is_ok());
        assert!((delegated.clone()).all(|it| idle.delegation(it, Read, Reclaim).is_some()));
    }
}

#[test]
fn nothing_but_a_plain_open_can_be_reclaimed_in_another_file() {
    let server = Server::early();
    let idle = server.peer(Minor::V41, "idle");
    idle.hold(Range::ALL, Write);
    idle.delegation(OTHER, Write, New).unwrap();
    server.pass(A_WHILE);
    let server = server.restart();
    let idle = server.returning(Minor::V41, "idle");
    assert_eq!(
        idle.open_and_lock(UNUSED, WHOLE_FILE, Reclaim),
        Err(Error::ReclaimBad)
    );
    assert_eq!(
        idle.claim(UNUSED, DENY_WRITE, Reclaim),
        Err(Error::ReclaimBad)
    );
    assert_eq!(idle.delegation(FILE, Write, Reclaim), None);
    assert!(idle.open_and_lock(OTHER, WHOLE_FILE, Reclaim).is_ok());
}

#[test]
fn a_file_leaves_the_record_once_its_state_has_ended() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    let (_, lock) = a.hold(Range::ALL, Write);
    let delegation = a.delegation(OTHER, Write, New).unwrap();
    server.pass(A_WHILE);
    let found = || [FILE, OTHER].map(|it| server.allowed_after_a_crash(it));
    assert_eq!(found(), [[true, true, false], [false; 3]]);
    a.unlock(lock, FILE, Range::ALL).unwrap();
    a.give_back(delegation, OTHER).unwrap();
    server.pass(A_WHILE);
    assert_eq!(found(), [[true; 3]; 2]);
}

#[test]
fn an_idle_client_causes_no_writes() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.hold(Range::ALL, Write);
    a.delegation(OTHER, Read, New).unwrap();
    server.pass(A_WHILE);
    server.set_storage(Storage::Stalled);
    (0..20).for_each(|_| drop(server.pass(1)));
    assert_eq!(server.store(usize::MAX), 0);
}

#[test]
fn after_a_pause_only_a_lock_in_a_new_file_waits_for_storage() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.hold(bytes(0, 0), Write);
    server.pass(A_WHILE);
    server.set_storage(Storage::Failing);
    assert!(a.open_and_lock(FILE, WHOLE_FILE, New).is_ok());
    assert_eq!(
        a.open_and_lock(OTHER, WHOLE_FILE, New),
        Err(Error::ServerFault)
    );
    server.set_storage(Storage::Working);
    assert!(a.open_and_lock(OTHER, WHOLE_FILE, New).is_ok());
    server.set_storage(Storage::Failing);
    assert!(a.open_and_lock(file(3), WHOLE_FILE, New).is_ok());
    assert!(!server.allowed_after_a_crash(file(3))[2]);
}

#[test]
fn a_lock_does_not_rely_on_a_wide_record_that_is_being_narrowed() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.hold(Range::ALL, Write);
    let open = a.claim(OTHER, BOTH, New).unwrap();
    server.set_storage(Storage::Stalled);
    server.pass(A_WHILE);
    let (slot, owner) = (a.slot().unwrap(), b"locker");
    let request = LockRequest {
        file: OTHER,
        ..lock_request(Range::ALL, Write)
    };
    let mut lock = pin!(
        server
            .state
            .lock(&slot, Locker::New { open, owner }, &request)
    );
    assert!(poll(lock.as_mut()).is_pending());
    assert_eq!(server.store(1), 1);
    assert!(poll(lock.as_mut()).is_pending());
    assert_eq!(server.store(1), 1);
    assert!(matches!(ready(lock), Ok(Locked::Granted(_))));
    assert!(!server.allowed_after_a_crash(OTHER)[2]);
}

#[test]
fn an_open_after_a_pause_goes_without_a_delegation_rather_than_wait() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.expects_delegations.set(true);
    assert!(gets_delegation(&a, FILE));
    server.pass(A_WHILE);
    server.set_storage(Storage::Stalled);
    assert!(!gets_delegation(&a, OTHER) && !gets_delegation(&a, file(3)));
    server.set_storage(Storage::Working);
    assert!(gets_delegation(&a, file(4)));
    assert!(!server.allowed_after_a_crash(file(4))[1]);
}

#[test]
fn a_file_that_went_without_a_delegation_stays_listed_for_a_minute() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    assert!(!gets_delegation(&a, FILE) && !gets_delegation(&a, OTHER));
    server.pass(A_WHILE);
    assert_eq!(server.allowed_after_a_crash(UNUSED), [true; 3]);
    assert!(gets_delegation(&a, FILE));
    assert!(!server.allowed_after_a_crash(OTHER)[1]);
    server.pass(60);
    assert!(server.allowed_after_a_crash(OTHER)[1]);
}

#[test]
fn an_open_that_waits_for_its_delegation_adds_only_its_file() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.delegation(FILE, Write, New).unwrap();
    assert_eq!(server.allowed_after_a_crash(FILE), [false; 3]);
    assert_eq!(server.allowed_after_a_crash(OTHER), [true; 3]);
    server.set_storage(Storage::Failing);
    let (_, delegation) = a.open_wanting("owner", (OTHER, READ, New), Read).unwrap();
    assert_eq!(delegation, Err(Withheld::Resource));
}

#[test]
fn a_client_with_too_many_files_for_its_record_holds_up_any_file() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    let lock = |inode| a.open_and_lock(file(inode), WHOLE_FILE, New).unwrap();
    (1..=4096).for_each(|it| _ = lock(it));
    let last = lock(4097);
    // A long list is written less often.
    let pause = || {
        for _ in 0..17 {
            server.pass(A_WHILE);
            a.renew().unwrap();
        }
    };
    pause();
    assert!(!server.allowed_after_a_crash(UNUSED)[2]);
    a.unlock(last, file(4097), Range::ALL).unwrap();
    server.pass(A_WHILE);
    assert!(!server.allowed_after_a_crash(UNUSED)[2]);
    pause();
    let server = server.restart();
    let other = server.peer(Minor::V41, "other");
    let is_held_up = |&it: &u64| !passes(other.test_lock("x", file(it), WHOLE_FILE));
    assert!((1..5000).filter(is_held_up).eq(1..=4096));
}

#[test]
fn a_record_is_not_narrowed_while_its_client_may_have_more_to_reclaim() {
    for minor in MINORS {
        let server = Server::early();
        let idle = server.peer(minor, "idle");
        for file in [FILE, OTHER] {
            idle.open_and_lock(file, WHOLE_FILE, New).unwrap();
        }
        let server = server.restart();
        let idle = server.returning(minor, "idle");
        idle.open_and_lock(FILE, WHOLE_FILE, Reclaim).unwrap();
        server.pass(A_WHILE);
        let server = server.restart();
        let idle = server.returning(minor, "idle");
        assert!(idle.open_and_lock(OTHER, WHOLE_FILE, Reclaim).is_ok());
    }
}

#[test]
fn a_clients_own_delegations_hold_up_only_others() {
    let server = Server::early();
    let idle = server.peer(Minor::V40, "idle");
    idle.expects_delegations.set(true);
    idle.delegation(FILE, Read, New).unwrap();
    let server = server.restart();
    let (idle, other) = (
        server.returning(Minor::V40, "idle"),
        server.peer(Minor::V40, "other"),
    );
    assert_eq!(other.claim(OTHER, WRITE, New), Err(Error::Grace));
    assert!(idle.claim(OTHER, WRITE, New).is_ok());
}

/// The second edge condition of RFC 8881 section 8.4.3.
#[test]
fn grace_does_not_end_until_a_4_0_client_has_forfeited_the_files_it_did_not_reclaim() {
    let server = Server::early();
    let idle = server.peer(Minor::V40, "idle");
    for file in [FILE, OTHER] {
        idle.open_and_lock(file, WHOLE_FILE, New).unwrap();
    }
    server.pass(A_WHILE);
    let server = server.restart();
    let idle = server.returning(Minor::V40, "idle");
    server.pass(LEASE - 1);
    idle.open_and_lock(FILE, WHOLE_FILE, Reclaim).unwrap();
    server.set_storage(Storage::Stalled);
    assert_eq!(server.pass(1), []);
    server.set_storage(Storage::Working);
    assert_eq!(server.pass(0), [Event::GraceEnded]);
    let server = server.restart();
    let idle = server.returning(Minor::V40, "idle");
    let reclaim = |file| idle.open_and_lock(file, WHOLE_FILE, Reclaim).err();
    assert_eq!([FILE, OTHER].map(reclaim), [None, Some(Error::ReclaimBad)]);
}

#[test]
fn a_4_0_client_forfeits_none_of_more_files_than_a_record_can_list() {
    let files = || (1..=4100).map(file);
    let mut server = Server::early();
    for claim in [New, Reclaim, Reclaim] {
        let busy = server.returning(Minor::V40, "busy");
        assert!(files().all(|it| busy.open_and_lock(it, WHOLE_FILE, claim).is_ok()));
        server.pass(LEASE);
        server = server.restart();
    }
}

#[test]
fn a_4_0_open_that_is_in_flight_as_grace_ends_keeps_its_client_on_record() {
    let server = Server::early();
    server.peer(Minor::V40, "idle").open(READ).unwrap();
    let server = server.restart();
    server.pass(LEASE - 1);
    let idle = server.returning(Minor::V40, "idle");
    let opened = idle.open_with("owner", (OTHER, BOTH, New), |_, _| server.pass(1));
    assert_eq!(opened.unwrap().1, [Event::GraceEnded]);
    assert_eq!(server.on_record(), ["idle"]);
}
