//! What a grace period lets through with `early_grace` (RFC 8881 section 8.4.2.1).

use std::pin::pin;

use crate::fixture::*;

const NEW: FileKey = file(3);
/// Longer than an unused kind stays on record.
const A_WHILE: u64 = 6;

fn lock_of(file: FileKey, reclaim: bool) -> LockRequest<'static, Test> {
    LockRequest {
        file,
        reclaim,
        ..lock_request(Range::ALL, LockKind::Write)
    }
}

fn ask_for_delegation(
    peer: &Peer<'_>,
    claim: Claim,
    kind: LockKind,
) -> std::result::Result<StateId, Withheld> {
    let opened = peer.open_delegated("owner", (FILE, READ, claim), kind);
    opened.unwrap().1
}

/// The first request only starts the write of the kind.
fn obtain_delegation(peer: &Peer<'_>, kind: LockKind) -> StateId {
    ask_for_delegation(peer, Claim::New, kind).unwrap_err();
    peer.server.settle();
    ask_for_delegation(peer, Claim::New, kind).unwrap()
}

/// Opens `FILE`, with state of this one kind.
fn take(peer: &Peer<'_>, kind: Holdings) {
    match kind {
        Holdings::LOCKS => _ = peer.hold(Range::ALL, LockKind::Write),
        Holdings::DENY_MODES => _ = peer.open(DENY_WRITE).unwrap(),
        Holdings::READ_DELEGATIONS => _ = obtain_delegation(peer, LockKind::Read),
        Holdings::WRITE_DELEGATIONS => _ = obtain_delegation(peer, LockKind::Write),
        _ => _ = peer.open(BOTH).unwrap(),
    }
}

/// The server after a crash at which "idle" held this kind of state, and "absent" only an open.
fn crashed_with(minor: Minor, kind: Holdings) -> Server {
    let server = Server::early();
    take(&server.peer(minor, "idle"), kind);
    let absent = server.peer(minor, "absent");
    absent.claim(OTHER, READ, Claim::New).unwrap();
    server.restart()
}

fn create(peer: &Peer<'_>, file: FileKey, share: Share) -> Result<StateId> {
    let (server, state) = (peer.server, &peer.server.state);
    peer.request(Via::Open("creator"), |asker| {
        let mut admission = server.run(state.admit_open(asker, b"creator", Claim::New))?;
        state.note_created(&mut admission, file);
        let reservation = server.run(server.reserve(&admission, file, share))?;
        Ok(reservation.commit().stateid)
    })
}

#[test]
fn each_kind_holds_up_only_what_could_conflict_with_it() {
    for (kind, expected) in [
        (Holdings::NONE, [true, true, true]),
        (Holdings::LOCKS, [true, true, false]),
        (Holdings::DENY_MODES, [false, false, true]),
        (Holdings::READ_DELEGATIONS, [true, false, true]),
        (Holdings::WRITE_DELEGATIONS, [false, false, false]),
    ] {
        for minor in MINORS {
            let server = crashed_with(Minor::V41, kind);
            let other = server.peer(minor, "other");
            assert_eq!(allowed(&other, OTHER), expected, "{kind:?} {minor:?}");
            assert!(server.state.in_grace());
        }
    }
}

#[test]
fn a_read_delegation_holds_up_a_lock_only_for_writing() {
    let server = crashed_with(Minor::V41, Holdings::READ_DELEGATIONS);
    let other = server.peer(Minor::V41, "other");
    let test = |kind| passes(other.test_lock("x", FILE, (Range::ALL, kind)));
    assert_eq!([LockKind::Read, LockKind::Write].map(test), [true, false]);
}

#[test]
fn a_record_without_kinds_holds_up_everything_and_may_reclaim_anything() {
    let server = Server::durable();
    server.peer(Minor::V41, "idle").open(READ).unwrap();
    let server = server.restart_with(|config| config.early_grace = true);
    assert_eq!(server.allowed_after_a_crash(FILE), [false; 3]);
    let idle = server.returning(Minor::V41, "idle");
    let open = idle.reclaim(EXCLUSIVE).unwrap();
    assert!(idle.lock(open, &lock_of(FILE, true)).unwrap().is_ok());
}

#[test]
fn a_run_without_the_setting_leaves_no_outdated_kinds() {
    let server = crashed_with(Minor::V41, Holdings::NONE);
    let server = server.restart_with(|config| config.early_grace = false);
    assert_eq!(
        allowed(&server.peer(Minor::V41, "other"), OTHER),
        [false; 3]
    );
    let idle = server.returning(Minor::V41, "idle");
    let open = idle.reclaim(BOTH).unwrap();
    idle.complete().unwrap();
    outlast_grace(&server, &idle);
    idle.lock(open, &lock_of(FILE, false)).unwrap().unwrap();
    let server = server.restart_with(|config| config.early_grace = true);
    assert_eq!(server.allowed_after_a_crash(FILE), [false; 3]);
}

#[test]
fn nothing_new_is_granted_before_a_clients_own_reclaim_complete() {
    let server = crashed_with(Minor::V41, Holdings::NONE);
    let idle = server.returning(Minor::V41, "idle");
    assert_eq!(allowed(&idle, OTHER), [false; 3]);
    idle.complete().unwrap();
    assert_eq!(allowed(&idle, OTHER), [true; 3]);
}

#[test]
fn a_new_deny_mode_and_a_new_delegation_wait_for_the_end() {
    let server = crashed_with(Minor::V41, Holdings::READ_DELEGATIONS);
    // Its record lists the kind, so nothing else is in the way of a delegation.
    let idle = server.peer(Minor::V41, "idle");
    assert_eq!(idle.claim(OTHER, DENY_WRITE, Claim::New), Err(Error::Grace));
    let delegation = ask_for_delegation(&idle, Claim::New, LockKind::Read);
    assert_eq!(delegation, Err(Withheld::Resource));
    server.peer(Minor::V41, "absent");
    assert!(ask_for_delegation(&idle, Claim::New, LockKind::Read).is_ok());
    assert!(idle.claim(OTHER, DENY_WRITE, Claim::New).is_ok());
}

#[test]
fn a_file_made_in_this_run_is_free_whatever_the_kinds() {
    let server = crashed_with(Minor::V41, Holdings::WRITE_DELEGATIONS);
    let maker = server.peer(Minor::V41, "maker");
    let open = create(&maker, NEW, EXCLUSIVE).unwrap();
    maker.close(open, NEW).unwrap();
    for minor in MINORS {
        let other = server.peer(minor, "other");
        assert_eq!(allowed(&other, NEW), [true; 3]);
        assert_eq!(allowed(&other, OTHER), [false; 3]);
    }
    let reclaimable = [NEW, OTHER].map(|file| server.state.may_be_reclaimed(file));
    assert_eq!(reclaimable, [false, true]);
    let idle = server.returning(Minor::V41, "idle");
    assert_eq!(
        idle.claim(NEW, READ, Claim::Reclaim),
        Err(Error::ReclaimBad)
    );
}

#[test]
fn a_reclaim_of_a_kind_that_is_not_on_record_is_refused() {
    for minor in MINORS {
        let server = crashed_with(minor, Holdings::NONE);
        let idle = server.returning(minor, "idle");
        assert_eq!(idle.reclaim(DENY_WRITE), Err(Error::ReclaimBad));
        assert!(ask_for_delegation(&idle, Claim::Reclaim, LockKind::Read).is_err());
        let open = idle.reclaim(BOTH).unwrap();
        assert_eq!(
            idle.lock(open, &lock_of(FILE, true)),
            Err(Error::ReclaimBad)
        );
        // Nor has asking put the kind on record.
        assert_eq!(server.allowed_after_a_crash(FILE), [true; 3]);
    }
}

#[test]
fn a_delegation_covers_what_its_holder_granted_by_itself() {
    let server = crashed_with(Minor::V41, Holdings::READ_DELEGATIONS);
    let idle = server.returning(Minor::V41, "idle");
    assert!(ask_for_delegation(&idle, Claim::Reclaim, LockKind::Write).is_err());
    assert!(ask_for_delegation(&idle, Claim::Reclaim, LockKind::Read).is_ok());
    assert_eq!(idle.reclaim(EXCLUSIVE), Err(Error::ReclaimBad));
    server.set_storage(Storage::Failing);
    let open = idle.reclaim(DENY_WRITE).unwrap();
    let request = LockRequest {
        kind: LockKind::Read,
        ..lock_of(FILE, true)
    };
    assert!(idle.lock(open, &request).unwrap().is_ok());
    server.set_storage(Storage::Working);
    idle.complete().unwrap();
    server.pass(1);
    assert_eq!(server.allowed_after_a_crash(FILE), [false; 3]);
}

#[test]
fn a_kind_is_awaited_until_its_last_holder_has_finished_reclaiming() {
    let server = Server::early();
    server.peer(Minor::V41, "absent").open(READ).unwrap();
    for (name, byte) in [("a", 0), ("b", 1)] {
        let peer = server.peer(Minor::V41, name);
        peer.hold(bytes(byte, byte), LockKind::Write);
    }
    let server = server.restart();
    server.peer(Minor::V41, "a");
    let (b, other) = (
        server.returning(Minor::V41, "b"),
        server.peer(Minor::V41, "other"),
    );
    let open = other.open(BOTH).unwrap();
    let reclaimed = b.lock(b.reclaim(BOTH).unwrap(), &lock_of(FILE, true));
    assert!(reclaimed.unwrap().is_ok());
    assert_eq!(other.lock(open, &lock_of(FILE, false)), Err(Error::Grace));
    b.complete().unwrap();
    assert!(other.lock(open, &lock_of(FILE, false)).unwrap().is_err());
    assert!(server.state.in_grace());
}

#[test]
fn the_kinds_of_a_client_that_is_evicted_halfway_stay_awaited() {
    let server = crashed_with(Minor::V41, Holdings::LOCKS);
    let (idle, other) = (
        server.returning(Minor::V41, "idle"),
        server.peer(Minor::V41, "other"),
    );
    other.open(READ).unwrap();
    server.set_storage(Storage::Stalled);
    assert!(poll(pin!(server.state.clients().evict(idle.id, server.now()))).is_pending());
    server.pass(1);
    assert_eq!(idle.renew().ok(), None);
    assert_eq!(allowed(&other, OTHER), [true, true, false]);
}

#[test]
fn a_4_0_clients_kinds_are_awaited_to_the_end() {
    let server = crashed_with(Minor::V40, Holdings::LOCKS);
    let idle = server.returning(Minor::V40, "idle");
    idle.reclaim(BOTH).unwrap();
    let other = server.peer(Minor::V41, "other");
    assert_eq!(allowed(&other, OTHER), [true, true, false]);
    outlast_grace(&server, &idle);
    assert_eq!(allowed(&idle, OTHER), [true; 3]);
}

/// The second edge condition of RFC 8881 section 8.4.3.
#[test]
fn grace_does_not_end_until_a_4_0_client_has_forfeited_the_kinds_it_did_not_reclaim() {
    let server = Server::early();
    let idle = server.peer(Minor::V40, "idle");
    idle.claim(OTHER, DENY_WRITE, Claim::New).unwrap();
    take(&idle, Holdings::READ_DELEGATIONS);
    let server = server.restart();
    let idle = server.returning(Minor::V40, "idle");
    ask_for_delegation(&idle, Claim::Reclaim, LockKind::Read).unwrap();
    server.set_storage(Storage::Failing);
    assert_eq!(server.pass(LEASE), []);
    server.set_storage(Storage::Working);
    assert_eq!(server.pass(0), [Event::GraceEnded]);
    assert_eq!(server.allowed_after_a_crash(FILE), [true, false, true]);
}

#[test]
fn a_second_crash_costs_a_slow_client_none_of_its_kinds() {
    for minor in MINORS {
        let server = crashed_with(minor, Holdings::LOCKS);
        server.returning(minor, "idle").reclaim(BOTH).unwrap();
        server.pass(A_WHILE);
        let server = server.restart();
        let idle = server.returning(minor, "idle");
        let open = idle.reclaim(BOTH).unwrap();
        assert!(idle.lock(open, &lock_of(FILE, true)).unwrap().is_ok());
    }
}

#[test]
fn state_granted_during_grace_survives_a_second_crash_before_or_after_its_end() {
    for (minor, ends) in MINORS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let server = crashed_with(minor, Holdings::NONE);
        let newcomer = server.peer(minor, "newcomer");
        newcomer.hold(Range::ALL, LockKind::Write);
        if ends {
            outlast_grace(&server, &newcomer);
            assert_eq!(server.on_record(), ["newcomer"]);
        }
        let server = server.restart();
        let newcomer = server.returning(minor, "newcomer");
        let open = newcomer.reclaim(BOTH).unwrap();
        assert!(newcomer.lock(open, &lock_of(FILE, true)).unwrap().is_ok());
    }
}

#[test]
fn a_4_0_client_is_served_in_grace_but_keeps_no_kind_by_that() {
    let server = crashed_with(Minor::V40, Holdings::LOCKS);
    let idle = server.returning(Minor::V40, "idle");
    create(&idle, NEW, BOTH).unwrap();
    outlast_grace(&server, &idle);
    let server = server.restart();
    let idle = server.returning(Minor::V40, "idle");
    assert!(idle.claim(NEW, BOTH, Claim::Reclaim).is_ok());
    let open = idle.reclaim(BOTH).unwrap();
    assert_eq!(
        idle.lock(open, &lock_of(FILE, true)),
        Err(Error::ReclaimBad)
    );
}

#[test]
fn the_end_of_grace_keeps_the_record_of_a_client_that_rebooted_within_it() {
    let server = crashed_with(Minor::V41, Holdings::NONE);
    server.returning(Minor::V41, "idle");
    let rebooted = server.connect(Minor::V41, named("idle", 2), 1);
    rebooted.complete().unwrap();
    rebooted.open(BOTH).unwrap();
    outlast_grace(&server, &rebooted);
    assert_eq!(server.on_record(), ["idle"]);
}

#[test]
fn another_principal_cannot_replace_the_record_of_an_awaited_client() {
    let server = crashed_with(Minor::V40, Holdings::LOCKS);
    let namesake = server.connect(Minor::V40, named("idle", 1), 2);
    assert_eq!(namesake.open(READ), Err(Error::Grace));
    let again = server.restart();
    assert!(again.returning(Minor::V40, "idle").reclaim(BOTH).is_ok());
    outlast_grace(&server, &namesake);
    assert!(namesake.open(READ).is_ok());
}

#[test]
fn a_first_lock_waits_for_its_kind_and_nothing_else_does() {
    let server = Server::early();
    let a = server.v41("a");
    let open = server.run(a.reserve(0, "owner", FILE, BOTH));
    let open = open.unwrap().commit().stateid;
    let (slot, request) = (a.slot(1), lock_of(FILE, false));
    let through = |owner| Locker::New { open, owner };
    server.set_storage(Storage::Stalled);
    let mut first = pin!(server.state.lock(&slot, through(b"locker"), &request));
    assert!(poll(first.as_mut()).is_pending());
    assert!(a.open("second", READ).is_ok());
    server.set_storage(Storage::Working);
    assert!(matches!(ready(first), Ok(Locked::Granted(_))));
    server.set_storage(Storage::Failing);
    let second = ready(server.state.lock(&slot, through(b"locker"), &request));
    assert!(matches!(second, Ok(Locked::Granted(_))));
}

#[test]
fn no_lock_or_deny_mode_is_granted_while_its_kind_cannot_be_stored() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    let open = a.open(BOTH).unwrap();
    server.set_storage(Storage::Failing);
    assert_eq!(a.lock(open, &lock_of(FILE, false)), Err(Error::ServerFault));
    assert_eq!(
        a.claim(OTHER, DENY_WRITE, Claim::New),
        Err(Error::ServerFault)
    );
    server.set_storage(Storage::Working);
    assert!(a.lock(open, &lock_of(FILE, false)).unwrap().is_ok());
    assert!(!server.allowed_after_a_crash(FILE)[2]);
}

#[test]
fn a_delegation_is_withheld_until_its_kind_is_stored() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.open(READ).unwrap();
    for storage in [Storage::Stalled, Storage::Stalled, Storage::Failing] {
        server.set_storage(storage);
        let delegation = ask_for_delegation(&a, Claim::New, LockKind::Read);
        assert_eq!(delegation, Err(Withheld::Resource));
    }
    server.set_storage(Storage::Working);
    assert!(ask_for_delegation(&a, Claim::New, LockKind::Read).is_ok());
}

#[test]
fn a_directory_delegation_keeps_no_kind_on_record() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    let delegation = obtain_delegation(&a, LockKind::Read);
    a.delegate_directory(NEW).unwrap();
    a.give_back(delegation, FILE).unwrap();
    server.pass(A_WHILE);
    server.pass(A_WHILE);
    assert_eq!(server.allowed_after_a_crash(NEW), [true; 3]);
}

#[test]
fn a_kind_stays_on_record_while_it_is_held() {
    for kind in [
        Holdings::LOCKS,
        Holdings::DENY_MODES,
        Holdings::READ_DELEGATIONS,
        Holdings::WRITE_DELEGATIONS,
    ] {
        let server = Server::early();
        take(&server.peer(Minor::V41, "a"), kind);
        let before = server.allowed_after_a_crash(FILE);
        server.pass(A_WHILE);
        server.pass(A_WHILE);
        assert_eq!(server.allowed_after_a_crash(FILE), before, "{kind:?}");
    }
}

#[test]
fn a_kind_goes_off_the_record_some_seconds_after_its_last_use() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.give_back(obtain_delegation(&a, LockKind::Write), FILE)
        .unwrap();
    // No tick sees these locks.
    for _ in 0..A_WHILE {
        let (_, lock) = a.hold(Range::ALL, LockKind::Write);
        a.unlock(lock, FILE, Range::ALL).unwrap();
        server.pass(1);
    }
    assert_eq!(server.allowed_after_a_crash(OTHER), [true, true, false]);
    server.set_storage(Storage::Failing);
    server.pass(A_WHILE);
    server.set_storage(Storage::Working);
    server.pass(1);
    assert_eq!(server.allowed_after_a_crash(OTHER), [true; 3]);
}

#[test]
fn only_a_client_s_first_deny_mode_waits_for_storage() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.close(a.open(DENY_WRITE).unwrap(), FILE).unwrap();
    server.pass(A_WHILE);
    server.pass(A_WHILE);
    server.set_storage(Storage::Failing);
    assert!(a.open(DENY_WRITE).is_ok());
    assert_eq!(server.allowed_after_a_crash(FILE), [false, false, true]);
}

#[test]
fn a_read_through_an_open_for_writing_waits_for_a_deny_mode_that_may_be_reclaimed() {
    for (early_grace, denied, expected) in [
        (false, Modes::READ, Err(Error::Grace)),
        (true, Modes::READ, Err(Error::Grace)),
        (true, Modes::NONE, Ok(())),
    ] {
        let server = Server::new().restart_with(|config| config.early_grace = early_grace);
        server.peer(Minor::V41, "writer").open(WRITE).unwrap();
        let idle = server.peer(Minor::V41, "idle");
        idle.open(Share::new(Modes::READ, denied)).unwrap();
        let server = server.restart();
        let writer = server.returning(Minor::V41, "writer");
        let open = writer.reclaim(WRITE).unwrap();
        assert_eq!(writer.io(open, FILE, Modes::WRITE), Ok(()));
        assert_eq!(writer.io(open, FILE, Modes::READ), expected);
    }
}

#[test]
fn a_read_in_flight_costs_no_client_its_delegation() {
    let server = crashed_with(Minor::V41, Holdings::READ_DELEGATIONS);
    let reading = (server.state).check_io(
        Requester::unsequenced(server.now()),
        StateId::ANONYMOUS,
        FILE,
        Modes::READ,
    );
    assert!(reading.is_ok());
    let idle = server.returning(Minor::V41, "idle");
    assert!(ask_for_delegation(&idle, Claim::Reclaim, LockKind::Read).is_ok());
}

#[test]
fn a_read_delegation_is_no_way_to_open_for_writing_ahead_of_other_reclaims() {
    for early_grace in [false, true] {
        let server = Server::early();
        obtain_delegation(&server.peer(Minor::V41, "a"), LockKind::Read);
        obtain_delegation(&server.peer(Minor::V41, "b"), LockKind::Read);
        let server = server.restart_with(|config| config.early_grace = early_grace);
        let a = server.returning(Minor::V41, "a");
        let held = ask_for_delegation(&a, Claim::Reclaim, LockKind::Read).unwrap();
        a.complete().unwrap();
        let under_it = |share| a.claim(FILE, share, Claim::Delegated(held)).map(drop);
        assert_eq!(under_it(WRITE), Err(Error::Grace));
        assert_eq!(under_it(READ), Ok(()));
        let b = server.returning(Minor::V41, "b");
        assert!(ask_for_delegation(&b, Claim::Reclaim, LockKind::Read).is_ok());
    }
}
