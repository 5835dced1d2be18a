//! Changes that take rights away, and the users whose reclaims need no permission.

use std::pin::pin;

use crate::fixture::Claim::{New, Reclaim};
use crate::fixture::*;

const WRITER: u32 = 7;
const READER: u32 = 8;

fn open_as(peer: &Peer<'_>, user: u32, share: Share) -> StateId {
    peer.user.set(Some(user));
    peer.open(share).unwrap()
}

/// The access that a reclaim by `user` needs no check for. It is then granted.
fn permitted(peer: &Peer<'_>, file: FileKey, user: u32) -> Modes {
    peer.user.set(Some(user));
    let opened = peer.open_with("owner", (file, READ, Reclaim), |open, _| {
        open.permitted_access(file, user)
    });
    opened.unwrap().1
}

fn permitted_after_a_crash(server: &Server, user: u32) -> Modes {
    permitted(&server.restart().returning(Minor::V41, "a"), FILE, user)
}

#[test]
fn after_a_crash_no_rights_are_taken_while_any_client_is_awaited() {
    for server in [Server::durable(), Server::early()] {
        server.peer(Minor::V41, "a").open(READ).unwrap();
        let server = server.restart();
        let others = MINORS.map(|it| server.peer(it, "other"));
        assert!(
            others
                .iter()
                .all(|it| it.take_rights(OTHER) == Err(Error::Grace))
        );
        server.peer(Minor::V41, "a");
        assert!(others.iter().all(|it| it.take_rights(OTHER).is_ok()));
    }
}

#[test]
fn a_file_made_since_the_crash_can_lose_rights_at_once() {
    let server = Server::early();
    server.peer(Minor::V41, "a").open(READ).unwrap();
    let server = server.restart();
    let maker = server.peer(Minor::V41, "maker");
    let slot = maker.slot().unwrap();
    let mut open = server.run(server.state.admit_open(&slot, b"owner", New));
    server.state.note_created(open.as_mut().unwrap(), OTHER);
    drop(open);
    drop(slot);
    assert_eq!(maker.take_rights(OTHER), Ok(()));
}

#[test]
fn after_a_planned_stop_only_a_listed_file_waits_and_only_until_its_reclaim() {
    for minor in MINORS {
        let server = Server::early();
        server.peer(minor, "a").open(BOTH).unwrap();
        let server = server.planned_restart();
        let (a, other) = (server.returning(minor, "a"), server.peer(minor, "other"));
        assert_eq!(other.take_rights(OTHER), Ok(()));
        assert_eq!(other.take_rights(FILE), Err(Error::Grace));
        a.reclaim(READ).unwrap();
        assert_eq!(other.take_rights(FILE), Err(Error::Grace));
        a.reclaim(WRITE).unwrap();
        assert_eq!(other.take_rights(FILE), Ok(()));
    }
}

#[test]
fn after_a_planned_stop_a_change_does_not_wait_for_an_open_of_the_files_owner_alone() {
    for minor in MINORS {
        for (users, expected) in [
            (&[FILE_OWNER][..], Ok(())),
            (&[FILE_OWNER, WRITER], Err(Error::Grace)),
            (&[WRITER], Err(Error::Grace)),
        ] {
            let server = Server::early();
            let a = server.peer(minor, "a");
            for &user in users {
                open_as(&a, user, BOTH);
            }
            let server = server.planned_restart();
            assert_eq!(server.peer(minor, "other").take_rights(FILE), expected);
            assert!(server.state.may_be_reclaimed(FILE));
        }
    }
}

#[test]
fn a_planned_stop_lists_each_user_with_its_own_access_file_and_client() {
    for minor in MINORS {
        let server = Server::early();
        let a = server.peer(minor, "a");
        open_as(&a, WRITER, BOTH);
        open_as(&a, READER, READ);
        open_as(&server.peer(minor, "b"), READER, READ);
        let server = server.planned_restart().planned_restart();
        let [a, b] = ["a", "b"].map(|it| server.returning(minor, it));
        let found = [WRITER, READER, 9].map(|user| permitted(&a, FILE, user));
        assert_eq!(found, [Modes::BOTH, Modes::READ, Modes::NONE]);
        assert_eq!(permitted(&b, FILE, WRITER), Modes::NONE);
        assert_eq!(permitted(&a, OTHER, WRITER), Modes::NONE);
        assert_eq!(
            permitted(&a, FileKey { fs: 2, ..FILE }, WRITER),
            Modes::NONE
        );
    }
}

#[test]
fn a_listed_user_gets_nothing_for_a_new_open() {
    let server = Server::early();
    open_as(&server.peer(Minor::V40, "a"), WRITER, BOTH);
    let server = server.planned_restart();
    let a = server.returning(Minor::V40, "a");
    let opened = a.open_with("owner", (FILE, BOTH, New), |open, _| {
        open.permitted_access(FILE, WRITER)
    });
    assert_eq!(opened.unwrap().1, Modes::NONE);
}

#[test]
fn the_user_of_a_delegation_or_of_a_renamed_owner_is_listed_too() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.user.set(Some(WRITER));
    a.delegation(FILE, LockKind::Write, New).unwrap();
    a.open_with("old", (OTHER, WRITE, New), |_, _| ()).unwrap();
    let server = server.planned_restart();
    let a = server.returning(Minor::V41, "a");
    let found = [FILE, OTHER].map(|file| permitted(&a, file, WRITER));
    assert_eq!(found, [Modes::BOTH, Modes::WRITE]);
}

#[test]
fn a_change_puts_the_files_users_on_record_until_it_is_closed() {
    let server = Server::early();
    let (a, other) = (
        server.peer(Minor::V41, "a"),
        server.peer(Minor::V40, "other"),
    );
    let open = open_as(&a, WRITER, BOTH);
    assert_eq!(permitted_after_a_crash(&server, WRITER), Modes::NONE);
    other.take_rights(FILE).unwrap();
    assert_eq!(permitted_after_a_crash(&server, WRITER), Modes::BOTH);
    server.pass(10);
    assert_eq!(permitted_after_a_crash(&server, WRITER), Modes::BOTH);
    assert_eq!(permitted_after_a_crash(&server, READER), Modes::NONE);
    a.close(open, FILE).unwrap();
    server.pass(1);
    assert_eq!(permitted_after_a_crash(&server, WRITER), Modes::NONE);
}

#[test]
fn closed_files_take_no_room_in_the_record_of_a_busy_client() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.user.set(Some(WRITER));
    for inode in 10_000..11_100 {
        let file = FileKey { inode, ..FILE };
        let (open, ()) = a.open_with("owner", (file, BOTH, New), |_, _| ()).unwrap();
        a.take_rights(file).unwrap();
        a.close(open, file).unwrap();
    }
    open_as(&a, WRITER, BOTH);
    a.take_rights(FILE).unwrap();
    assert_eq!(permitted_after_a_crash(&server, WRITER), Modes::BOTH);
}

#[test]
fn recorded_users_outlast_one_crash_after_another() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    open_as(&a, WRITER, BOTH);
    a.take_rights(FILE).unwrap();
    let server = server.restart();
    let a = server.returning(Minor::V41, "a");
    server.pass(10);
    permitted(&a, FILE, WRITER);
    a.complete().unwrap();
    server.pass(10);
    assert_eq!(permitted_after_a_crash(&server, WRITER), Modes::BOTH);
}

#[test]
fn a_change_waits_for_storage_and_fails_with_it() {
    let server = Server::early();
    open_as(&server.peer(Minor::V41, "a"), WRITER, BOTH);
    let other = server.peer(Minor::V40, "other");
    server.set_storage(Storage::Failing);
    assert_eq!(other.take_rights(FILE), Err(Error::ServerFault));
    assert_eq!(other.take_rights(FILE), Err(Error::ServerFault));
    server.set_storage(Storage::Stalled);
    let asker = Requester::unsequenced(server.now());
    let change = || server.state.prepare_to_take_rights(asker, FILE, |_| false);
    let (mut first, mut second) = (pin!(change()), pin!(change()));
    assert!(poll(first.as_mut()).is_pending() && poll(second.as_mut()).is_pending());
    server.set_storage(Storage::Working);
    assert_eq!((ready(first), ready(second)), (Ok(()), Ok(())));
    assert_eq!(permitted_after_a_crash(&server, WRITER), Modes::BOTH);
}

#[test]
fn a_change_needs_no_storage_for_the_files_owner_or_a_user_on_record() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    open_as(&a, WRITER, BOTH);
    a.take_rights(FILE).unwrap();
    server.set_storage(Storage::Failing);
    open_as(&a, FILE_OWNER, BOTH);
    assert_eq!(a.take_rights(FILE), Ok(()));
}

#[test]
fn a_reclaimed_delegation_permits_every_listed_user_and_an_open_under_it_ends_its_claim() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.user.set(Some(READER));
    a.delegation(FILE, LockKind::Write, New).unwrap();
    open_as(&a, WRITER, WRITE);
    let server = server.planned_restart();
    let a = server.returning(Minor::V41, "a");
    a.user.set(Some(READER));
    let delegation = a.delegation(FILE, LockKind::Write, Reclaim).unwrap();
    assert!(server.state.may_be_reclaimed(FILE));
    let opened = a.open_with(
        "owner",
        (FILE, WRITE, Claim::Delegated(delegation)),
        |open, _| [WRITER, 9].map(|user| open.permitted_access(FILE, user)),
    );
    assert_eq!(opened.unwrap().1, [Modes::WRITE, Modes::NONE]);
    assert!(!server.state.may_be_reclaimed(FILE));
}

#[test]
fn a_4_0_clients_delegation_holds_up_a_change_until_its_reclaims_have_stopped() {
    let server = Server::early();
    let a = server.peer(Minor::V40, "a");
    a.delegation(FILE, LockKind::Read, New).unwrap();
    let server = server.planned_restart();
    let other = server.peer(Minor::V41, "other");
    let tick = || server.state.tick(server.now());
    (0..3).for_each(|_| tick());
    let a = server.returning(Minor::V40, "a");
    for _ in 0..3 {
        assert_eq!(other.take_rights(FILE), Err(Error::Grace));
        a.claim(OTHER, READ, Reclaim).unwrap();
        tick();
    }
    (0..2).for_each(|_| tick());
    assert_eq!(other.take_rights(FILE), Ok(()));
    assert!(server.state.may_be_reclaimed(FILE));
}
