//! The grace period after a planned stop (RFC 8881 section 8.4.2.1, RFC 7530 section 9.6.2).

use crate::fixture::Claim::{New, Reclaim};
use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

/// The server after a planned stop at which "idle" held what `take` gave it.
fn stopped_with<T>(minor: Minor, take: impl FnOnce(&Peer<'_>) -> T) -> Server {
    let server = Server::early();
    take(&server.peer(minor, "idle"));
    server.planned_restart()
}

fn hold_two_ranges(peer: &Peer<'_>) {
    let (_, lock) = peer.hold(bytes(10, 19), Write);
    let second = lock_request(bytes(30, 39), Read);
    (peer.lock_as(Locker::Existing(lock), &second).unwrap()).unwrap();
}

fn can_test(peer: &Peer<'_>, range: Range, kind: LockKind) -> bool {
    passes(peer.test_lock("x", FILE, (range, kind)))
}

#[test]
fn each_piece_of_state_holds_up_only_what_conflicts_with_it_in_its_file() {
    type Take = fn(&Peer<'_>);
    let cases: [(Take, _); 6] = [
        (|it| _ = it.open(BOTH).unwrap(), [true; 3]),
        (|it| _ = it.open(DENY_WRITE).unwrap(), [true, false, true]),
        (|it| _ = it.hold(Range::ALL, Read), [true; 3]),
        (|it| _ = it.hold(Range::ALL, Write), [true, true, false]),
        (
            |it| _ = it.delegation(FILE, Read, New).unwrap(),
            [true, false, true],
        ),
        (
            |it| _ = it.delegation(FILE, Write, New).unwrap(),
            [false; 3],
        ),
    ];
    for (case, (take, expected)) in cases.into_iter().enumerate() {
        for minor in MINORS {
            let server = stopped_with(minor, take);
            for other in MINORS.map(|it| server.peer(it, "other")) {
                assert_eq!(allowed(&other, FILE), expected, "{case} {minor:?}");
                assert_eq!(allowed(&other, OTHER), [true; 3], "{case} {minor:?}");
            }
            assert!(server.state.in_grace());
        }
    }
}

#[test]
fn a_new_deny_mode_waits_only_for_an_open_that_it_would_deny() {
    let server = stopped_with(Minor::V40, |it| it.open(READ).unwrap());
    let other = server.peer(Minor::V41, "other");
    assert_eq!(other.open(EXCLUSIVE), Err(Error::Grace));
    assert!(other.open(DENY_WRITE).is_ok());
    assert!(other.claim(OTHER, EXCLUSIVE, New).is_ok());
    assert!(server.returning(Minor::V40, "idle").reclaim(READ).is_ok());
}

#[test]
fn a_lock_holds_up_only_its_own_bytes() {
    let server = stopped_with(Minor::V41, hold_two_ranges);
    let other = server.peer(Minor::V41, "other");
    for (first, last, expected) in [
        (0, 9, [true, true]),
        (0, 10, [false, false]),
        (19, 19, [false, false]),
        (20, 29, [true, true]),
        (29, 30, [true, false]),
        (39, u64::MAX, [true, false]),
        (40, u64::MAX, [true, true]),
    ] {
        let found = [Read, Write].map(|kind| can_test(&other, bytes(first, last), kind));
        assert_eq!(found, expected, "{first} to {last}");
    }
    assert!((other.open_and_lock(FILE, (bytes(20, 29), Write), New)).is_ok());
}

#[test]
fn a_long_lock_is_found_behind_shorter_ones_that_start_later() {
    let server = Server::early();
    for (name, range) in [("a", bytes(0, 100)), ("b", bytes(1, 2)), ("c", bytes(3, 4))] {
        server.peer(Minor::V41, name).hold(range, Read);
    }
    let server = server.planned_restart();
    let other = server.peer(Minor::V41, "other");
    assert!(!can_test(&other, bytes(100, 100), Write));
    assert!(can_test(&other, bytes(101, 101), Write));
}

#[test]
fn a_file_is_known_by_its_inode_and_generation_whatever_its_file_system_is_numbered() {
    let server = stopped_with(Minor::V41, |it| it.delegation(FILE, Write, New));
    let other = server.peer(Minor::V41, "other");
    let (renumbered, reused) = (
        FileKey { fs: 9, ..FILE },
        FileKey {
            generation: 2,
            ..FILE
        },
    );
    assert_eq!(allowed(&other, renumbered), [false; 3]);
    assert_eq!(allowed(&other, reused), [true; 3]);
    let idle = server.returning(Minor::V41, "idle");
    assert!(idle.delegation(renumbered, Write, Reclaim).is_some());
}

#[test]
fn only_what_is_listed_can_be_reclaimed() {
    for minor in MINORS {
        let server = stopped_with(minor, hold_two_ranges);
        let idle = server.returning(minor, "idle");
        assert_eq!(idle.reclaim(DENY_WRITE), Err(Error::ReclaimBad));
        assert_eq!(idle.delegation(FILE, Read, Reclaim), None);
        for (file, lock) in [
            (FILE, (bytes(9, 19), Write)),
            (FILE, (bytes(10, 39), Read)),
            (FILE, (bytes(30, 39), Write)),
            (OTHER, (bytes(10, 19), Write)),
        ] {
            assert_eq!(
                idle.open_and_lock(file, lock, Reclaim),
                Err(Error::ReclaimBad)
            );
        }
        assert!((idle.open_and_lock(FILE, (bytes(12, 13), Read), Reclaim)).is_ok());
    }
}

#[test]
fn one_client_cannot_reclaim_what_is_listed_for_another() {
    let server = Server::early();
    server.peer(Minor::V41, "a").hold(bytes(0, 0), Write);
    server.peer(Minor::V41, "b").hold(bytes(1, 1), Write);
    let server = server.planned_restart();
    let b = server.returning(Minor::V41, "b");
    let reclaimed = b.open_and_lock(FILE, (bytes(0, 0), Write), Reclaim);
    assert_eq!(reclaimed, Err(Error::ReclaimBad));
}

#[test]
fn a_reclaimed_lock_is_an_ordinary_one_at_once_even_in_4_0() {
    for minor in MINORS {
        let server = stopped_with(minor, hold_two_ranges);
        let (idle, other) = (server.returning(minor, "idle"), server.peer(minor, "other"));
        let first = (bytes(10, 19), Write);
        let lock = idle.open_and_lock(FILE, first, Reclaim).unwrap();
        assert!(other.test_lock("x", FILE, first).unwrap().is_some());
        idle.unlock(lock, FILE, first.0).unwrap();
        assert!(other.open_and_lock(FILE, first, New).is_ok());
        assert!(!can_test(&other, bytes(30, 39), Write));
    }
}

#[test]
fn a_lock_that_is_reclaimed_in_part_holds_up_the_rest() {
    let server = stopped_with(Minor::V41, hold_two_ranges);
    let (idle, other) = (
        server.returning(Minor::V41, "idle"),
        server.peer(Minor::V41, "other"),
    );
    (idle.open_and_lock(FILE, (bytes(10, 14), Write), Reclaim)).unwrap();
    assert!(!can_test(&other, bytes(15, 19), Read));
    assert!((idle.open_and_lock(FILE, (bytes(15, 19), Write), Reclaim)).is_ok());
}

#[test]
fn what_a_client_has_not_reclaimed_by_its_reclaim_complete_is_free() {
    let server = Server::early();
    server.peer(Minor::V41, "absent").open(READ).unwrap();
    hold_two_ranges(&server.peer(Minor::V41, "idle"));
    let server = server.planned_restart();
    server.peer(Minor::V41, "idle");
    assert!(can_test(
        &server.peer(Minor::V41, "other"),
        Range::ALL,
        Write
    ));
    assert!(server.state.in_grace());
}

#[test]
fn a_4_0_client_is_served_before_it_has_reclaimed_everything() {
    let server = stopped_with(Minor::V40, hold_two_ranges);
    let idle = server.returning(Minor::V40, "idle");
    assert!(idle.open_and_lock(OTHER, WHOLE_FILE, New).is_ok());
    assert!((idle.open_and_lock(FILE, (bytes(10, 19), Write), Reclaim)).is_ok());
}

#[test]
fn grace_ends_soon_after_a_4_0_client_has_got_everything_back() {
    let server = stopped_with(Minor::V40, |it| it.hold(Range::ALL, Write));
    let idle = server.returning(Minor::V40, "idle");
    // Linux reclaims an open once for each of its access modes.
    idle.reclaim(READ).unwrap();
    idle.reclaim(WRITE).unwrap();
    assert_eq!(server.pass(20), []);
    idle.open_and_lock(FILE, WHOLE_FILE, Reclaim).unwrap();
    assert_eq!(server.pass(9), []);
    idle.reclaim(BOTH).unwrap();
    assert_eq!(server.pass(9), []);
    assert_eq!(server.pass(1), [Event::GraceEnded]);
    assert_eq!(server.on_record(), ["idle"]);
}

#[test]
fn a_delegation_covers_the_opens_and_locks_that_its_holder_granted_by_itself() {
    let server = stopped_with(Minor::V41, |it| it.delegation(FILE, Write, New));
    let idle = server.returning(Minor::V41, "idle");
    let open = idle.reclaim(EXCLUSIVE).unwrap();
    let request = LockRequest {
        reclaim: true,
        ..lock_request(Range::ALL, Write)
    };
    assert!(idle.lock(open, &request).unwrap().is_ok());
    assert_eq!(
        idle.claim(OTHER, EXCLUSIVE, Reclaim),
        Err(Error::ReclaimBad)
    );

    let server = stopped_with(Minor::V41, |it| it.delegation(FILE, Read, New));
    let idle = server.returning(Minor::V41, "idle");
    assert_eq!(idle.delegation(FILE, Write, Reclaim), None);
    assert_eq!(idle.reclaim(EXCLUSIVE), Err(Error::ReclaimBad));
    assert!(idle.reclaim(DENY_WRITE).is_ok());
}

#[test]
fn a_reclaimed_delegation_makes_others_wait_for_its_return_and_no_longer() {
    let server = stopped_with(Minor::V41, |it| it.delegation(FILE, Write, New));
    let (idle, other) = (
        server.returning(Minor::V41, "idle"),
        server.peer(Minor::V41, "other"),
    );
    let delegation = idle.delegation(FILE, Write, Reclaim).unwrap();
    assert_eq!(other.open(READ), Err(Error::Delay));
    idle.give_back(delegation, FILE).unwrap();
    assert_eq!(allowed(&other, FILE), [true; 3]);
}

#[test]
fn a_4_0_client_that_is_back_holds_up_no_removal_with_a_delegation_that_it_has_dropped() {
    let server = stopped_with(Minor::V40, |it| it.delegation(FILE, Read, New));
    let other = server.peer(Minor::V41, "other");
    assert_eq!(other.remove(FILE), Err(Error::Grace));
    server.returning(Minor::V40, "idle");
    assert_eq!(other.remove(FILE), Ok(()));
    assert_eq!(other.open(WRITE), Err(Error::Grace));
}

#[test]
fn a_dropped_delegation_holds_up_no_removal_after_further_stops_either() {
    let server = stopped_with(Minor::V40, |it| it.delegation(FILE, Read, New));
    server.returning(Minor::V40, "idle");
    let server = server.planned_restart().planned_restart();
    let other = server.peer(Minor::V41, "other");
    assert_eq!(other.remove(FILE), Ok(()));
    assert_eq!(other.take_rights(FILE), Err(Error::Grace));
    assert_eq!(other.open(WRITE), Err(Error::Grace));
    let idle = server.returning(Minor::V40, "idle");
    assert!(idle.delegation(FILE, Read, Reclaim).is_some());
}

#[test]
fn a_delegation_that_is_returned_with_its_old_stateid_covers_no_reclaim() {
    let server = Server::early();
    let idle = server.peer(Minor::V40, "idle");
    let delegation = idle.delegation(FILE, Read, New).unwrap();
    idle.claim(OTHER, READ, New).unwrap();
    let server = server.planned_restart();
    server.state.note_stale_release(delegation, FILE, None);
    assert_eq!(allowed(&server.peer(Minor::V41, "other"), FILE), [true; 3]);
    let idle = server.returning(Minor::V40, "idle");
    assert_eq!(idle.delegation(FILE, Read, Reclaim), None);
    let lock = idle.open_and_lock(FILE, (bytes(0, 9), Read), Reclaim);
    assert_eq!(lock, Err(Error::ReclaimBad));
}

#[test]
fn a_file_is_delegated_in_grace_unless_an_awaited_open_would_conflict() {
    let server = stopped_with(Minor::V40, |it| {
        it.open(READ).unwrap();
        it.claim(OTHER, WRITE, New).unwrap();
    });
    let other = server.peer(Minor::V41, "other");
    let gets = |file, kind| other.delegation(file, kind, New).is_some();
    assert!(!gets(FILE, Write) && !gets(OTHER, Read));
    assert!(gets(FILE, Read) && gets(file(3), Write));
    assert!(server.returning(Minor::V40, "idle").reclaim(READ).is_ok());
}

#[test]
fn a_recall_in_grace_runs_out_only_if_its_holder_could_lock_the_file() {
    let server = Server::early();
    server
        .peer(Minor::V41, "absent")
        .delegation(FILE, Read, New)
        .unwrap();
    let idle = server.peer(Minor::V41, "idle");
    let files = [FILE, OTHER];
    for file in files {
        idle.delegation(file, Read, New).unwrap();
    }
    let server = server.planned_restart();
    let idle = server.returning(Minor::V41, "idle");
    let held = files.map(|it| idle.delegation(it, Read, Reclaim).unwrap());
    idle.complete().unwrap();
    outlast_grace(&server, &idle);
    server.pass(1);
    let outstanding = held.map(|it| server.state.delegations().is_outstanding(it));
    assert_eq!(outstanding, [true, false]);
}

#[test]
fn a_removed_file_need_stay_usable_only_if_it_is_listed() {
    let server = stopped_with(Minor::V41, |it| it.open(READ));
    let reclaimable = [FILE, OTHER].map(|it| server.state.may_be_reclaimed(it));
    assert_eq!(reclaimable, [true, false]);
}

#[test]
fn clients_with_nothing_to_reclaim_cause_no_grace() {
    let server = Server::early();
    server
        .peer(Minor::V41, "lapsed")
        .claim(OTHER, READ, New)
        .unwrap();
    server.pass(LEASE + 1);
    for peer in MINORS.map(|it| server.peer(it, "closed")) {
        peer.close(peer.open(READ).unwrap(), FILE).unwrap();
    }
    let lister = server.peer(Minor::V41, "lister");
    lister.delegate_directory(file(3)).unwrap();
    server.pass(1);
    assert!(server.stop(usize::MAX).is_empty());
    assert!(!server.restart().state.in_grace());
}

#[test]
fn a_server_that_serves_on_after_all_puts_its_clients_back_on_record() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    let (open, _) = a.hold(Range::ALL, Write);
    a.close(open, FILE).unwrap();
    server.stop(usize::MAX);
    a.open_and_lock(OTHER, WHOLE_FILE, New).unwrap();
    let server = server.restart();
    let a = server.returning(Minor::V41, "a");
    assert!(a.open_and_lock(OTHER, WHOLE_FILE, Reclaim).is_ok());
}

#[test]
fn a_second_stop_within_grace_carries_what_is_awaited_and_adds_what_is_new() {
    for minor in MINORS {
        let (first, second, new) = (bytes(10, 19), bytes(30, 39), bytes(50, 59));
        let server = stopped_with(minor, hold_two_ranges);
        let idle = server.returning(minor, "idle");
        let lock = idle.open_and_lock(FILE, (first, Write), Reclaim).unwrap();
        idle.unlock(lock, FILE, first).unwrap();
        server.peer(minor, "new").hold(new, Write);
        // Nobody comes back before the third.
        let server = server.planned_restart().planned_restart();
        let other = server.peer(Minor::V41, "other");
        let free = [first, second, new].map(|it| can_test(&other, it, Write));
        assert_eq!(free, [true, false, false]);
        assert_eq!(allowed(&other, OTHER), [true; 3]);
        for (name, lock) in [("idle", (second, Read)), ("new", (new, Write))] {
            assert!(
                (server
                    .returning(minor, name)
                    .open_and_lock(FILE, lock, Reclaim))
                .is_ok()
            );
        }
    }
}

#[test]
fn a_stop_within_the_grace_of_a_crash_leaves_an_awaited_client_its_whole_record() {
    for (minor, is_back) in MINORS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let server = Server::early();
        hold_two_ranges(&server.peer(minor, "idle"));
        let server = server.restart();
        if is_back {
            server.returning(minor, "idle").reclaim(BOTH).unwrap();
        }
        let server = server.planned_restart();
        assert!(!can_test(&server.peer(minor, "other"), bytes(10, 10), Read));
        let idle = server.returning(minor, "idle");
        assert!((idle.open_and_lock(FILE, (bytes(10, 19), Write), Reclaim)).is_ok());
    }
}

#[test]
fn a_stop_after_grace_carries_nothing_of_a_client_that_missed_it() {
    let server = stopped_with(Minor::V41, hold_two_ranges);
    server.pass(LEASE);
    let server = server.planned_restart();
    assert!(!server.state.in_grace());
}

#[test]
fn a_crash_after_a_planned_stop_loses_neither_old_state_nor_new() {
    for minor in MINORS {
        let server = stopped_with(minor, hold_two_ranges);
        let new = (bytes(20, 29), Write);
        server
            .peer(minor, "new")
            .open_and_lock(FILE, new, New)
            .unwrap();
        let server = server.restart();
        assert!(!can_test(&server.peer(minor, "other"), new.0, Read));
        for (name, lock) in [("idle", (bytes(10, 19), Write)), ("new", new)] {
            assert!(
                (server
                    .returning(minor, name)
                    .open_and_lock(FILE, lock, Reclaim))
                .is_ok()
            );
        }
    }
}

#[test]
fn a_listed_client_without_a_record_of_the_same_principal_gets_nothing_from_the_list() {
    let server = Server::early();
    server
        .peer(Minor::V41, "absent")
        .claim(OTHER, READ, New)
        .unwrap();
    server.peer(Minor::V41, "idle").hold(Range::ALL, Write);
    let (stop, mut records) = (server.stop(usize::MAX), server.records());
    records.retain(|it| it.name == b"absent");
    let namesake = ClientRecord::new("idle".into(), true, user(2));
    let with_namesake = [
        records.clone(),
        vec![namesake.with_holdings(Some(Holdings::NONE))],
    ];
    for (records, uid) in [(records, 1), (with_namesake.concat(), 2)] {
        let server = server.restart_from(records, stop.clone());
        assert_eq!(allowed(&server.peer(Minor::V41, "other"), FILE), [true; 3]);
        let idle = server.connect(Minor::V41, named("idle", 1), uid);
        assert_eq!(
            idle.open_and_lock(FILE, WHOLE_FILE, Reclaim),
            Err(Error::ReclaimBad)
        );
    }
}

#[test]
fn a_run_without_early_grace_ignores_the_list() {
    let server = Server::early();
    server.peer(Minor::V41, "idle").open(READ).unwrap();
    let stop = server.stop(usize::MAX);
    let server = server.start(server.records(), stop, |it| it.early_grace = false);
    assert_eq!(
        allowed(&server.peer(Minor::V41, "other"), OTHER),
        [false; 3]
    );
}

#[test]
fn a_lock_that_is_reclaimed_in_pieces_is_an_ordinary_one_piece_by_piece() {
    let server = stopped_with(Minor::V40, |it| it.hold(bytes(0, 9), Write));
    let (idle, other) = (
        server.returning(Minor::V40, "idle"),
        server.peer(Minor::V41, "other"),
    );
    let lock = (idle.open_and_lock(FILE, (bytes(4, 5), Write), Reclaim)).unwrap();
    let found = || [3, 4, 6].map(|it| can_test(&other, bytes(it, it), Read));
    assert_eq!(found(), [false, true, false]);
    let rest = [bytes(0, 3), bytes(6, 9)].into_iter();
    rest.fold(lock, |lock, range| {
        let request = LockRequest {
            reclaim: true,
            ..lock_request(range, Write)
        };
        (idle.lock_as(Locker::Existing(lock), &request).unwrap()).unwrap()
    });
    assert_eq!(found(), [true; 3]);
    assert_eq!(server.pass(10), [Event::GraceEnded]);
}

#[test]
fn a_new_lock_takes_the_place_of_its_own_owners_claim_and_of_no_other() {
    let server = stopped_with(Minor::V40, |it| it.hold(bytes(0, 9), Write));
    let (idle, other) = (
        server.returning(Minor::V40, "idle"),
        server.peer(Minor::V40, "other"),
    );
    let wanted = (bytes(0, 4), Read);
    assert_eq!(other.open_and_lock(FILE, wanted, New), Err(Error::Grace));
    assert!(!can_test(&idle, wanted.0, Read));
    idle.open_and_lock(FILE, wanted, New).unwrap();
    assert!(other.open_and_lock(FILE, wanted, New).is_ok());
    assert!(!can_test(&other, bytes(5, 5), Read));
}

#[test]
fn a_4_0_client_gives_up_state_with_its_old_stateids_even_after_a_second_stop() {
    let server = Server::early();
    let idle = server.peer(Minor::V40, "idle");
    let (_, lock) = idle.hold(bytes(0, 9), Write);
    let open = idle.claim(OTHER, EXCLUSIVE, New).unwrap();
    let server = server.planned_restart().planned_restart();
    let (state, other) = (&server.state, server.peer(Minor::V41, "other"));
    let found = || {
        let locks = [4, 5].map(|it| can_test(&other, bytes(it, it), Read));
        (locks, allowed(&other, OTHER)[0])
    };
    // None of these names the state.
    state.note_stale_release(open, FILE, Some(Range::ALL));
    state.note_stale_release(lock, OTHER, None);
    state.note_stale_release(StateId::ANONYMOUS, OTHER, None);
    assert_eq!(found(), ([false, false], false));
    state.note_stale_release(lock, FILE, Some(bytes(0, 4)));
    assert_eq!(found(), ([true, false], false));
    state.note_stale_release(open, OTHER, None);
    assert_eq!(found(), ([true, false], true));
    let idle = server.returning(Minor::V40, "idle");
    assert!((idle.open_and_lock(FILE, (bytes(5, 9), Write), Reclaim)).is_ok());
}

#[test]
fn a_read_delegation_covers_only_locks_for_reading() {
    let server = Server::early();
    (server.peer(Minor::V41, "idle").delegation(FILE, Read, New)).unwrap();
    for server in [server.restart(), server.planned_restart()] {
        let idle = server.returning(Minor::V41, "idle");
        let reclaim = |kind| idle.open_and_lock(FILE, (Range::ALL, kind), Reclaim).err();
        assert_eq!([Write, Read].map(reclaim), [Some(Error::ReclaimBad), None]);
    }
}

#[test]
fn many_locks_under_one_of_the_whole_file_are_all_reclaimed() {
    let count = crate::seeded::sized(1000, 100_000);
    let lock_all = |peer: &Peer<'_>, claim| {
        let first = peer
            .open_and_lock(FILE, (bytes(0, 0), Read), claim)
            .unwrap();
        (1..u64::from(count)).fold(first, |lock, it| {
            let request = LockRequest {
                reclaim: claim == Reclaim,
                ..lock_request(bytes(2 * it, 2 * it), Read)
            };
            (peer.lock_as(Locker::Existing(lock), &request).unwrap()).unwrap()
        })
    };
    let server = Server::early().restart_with(|it| it.mirror_locks = false);
    server.peer(Minor::V41, "absent").hold(Range::ALL, Read);
    lock_all(&server.peer(Minor::V40, "idle"), New);
    let server = server.planned_restart();
    lock_all(&server.returning(Minor::V40, "idle"), Reclaim);
    assert_eq!(server.state.clients().awaited(server.now()).len(), 1);
}
