//! Random runs of the three checkers that the fuzz target `state` drives too.

use std::cell::RefCell;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::fixture::{Encoded, Outcomes};
use crate::restarts::{Fault, Violation};
use crate::{invariants, model, restarts, seeded};

const RESTART_STEPS: Range<usize> = 20..200;

fn check_all(
    mut runner: TestRunner,
    steps: Range<usize>,
    check: fn(&[Encoded], &mut Outcomes),
) -> Outcomes {
    let seen = RefCell::default();
    let result = runner.run(&vec(any::<Encoded>(), steps), |input| {
        check(&input, &mut seen.borrow_mut());
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    seen.into_inner()
}

#[test]
fn random_runs_agree_with_the_reference_and_leave_nothing() {
    let seen = check_all(seeded::runner(3, 100, 2000), 0..160, |input, seen| {
        model::check(input, seen);
    });
    seen.assert_reached(&[
        "open New Err(Delay)",
        "open New Err(ShareDenied)",
        "open Reclaim Ok(())",
        "open Reclaim Err(ReclaimBad)",
        "lock reclaim=true granted=true",
        "lock reclaim=false granted=false",
        "delegated New",
        "delegated Reclaim",
        "delegated a directory",
        "change a directory Err(Delay)",
        "recalled an idle delegation",
        "displaced",
        "gave way to a waiter",
        "revoked",
    ]);
}

/// Here the delegation's stateid and an open's differ only in one bit of their shard's number.
#[test]
fn a_made_up_stateid_is_never_one_that_the_client_holds() {
    let steps = [
        [0, 1, 0, 0, 0, 0],
        [8, 5, 0, 0, 0, 0],
        [0, 13, 0, 0, 0, 0],
        [50, 9, 33, 0, 0, 2],
    ];
    let issued = model::check(&steps, &mut Outcomes::default()).issued;
    let mut changed = issued[2].1;
    changed.other[8] ^= 0x40;
    assert_eq!(changed, issued[1].1);
}

#[test]
fn no_restart_costs_a_client_its_state_or_holds_up_more_than_it_must() {
    let seen = check_all(
        seeded::runner(5, 300, 6000),
        RESTART_STEPS,
        |input, seen| {
            restarts::check(input, None, seen).unwrap();
        },
    );
    seen.assert_reached(&[
        "evicted",
        "shut a client out",
        "delegated a directory in grace",
        "change a directory Err(Delay)",
        "released with an old stateid",
        "refused a client that came too late",
        "kept its rights through a crash",
        "granted Delegation after a stop",
        "granted TakeRights after a stop",
    ]);
    for (outcome, requests) in [
        ("reclaimed", "Open Lock Delegation"),
        ("reclaimed a local", "Open Lock"),
        ("granted", "Open Lock TestLock Remove"),
        ("held up", "Open Lock TestLock Remove TakeRights"),
    ] {
        for request in requests.split(' ') {
            let after = |cause| format!("{outcome} {request} after a {cause}");
            seen.assert_reached(&["stop", "crash"].map(after));
        }
    }
}

#[test]
fn each_check_of_restarts_notices_a_fault_in_storage() {
    for (fault, violation) in [
        (Fault::UsesStopTwice, Violation::ReclaimRefused),
        (Fault::UsesStopTwice, Violation::ConflictGranted),
        (Fault::LosesStop, Violation::NeedlessGrace),
        (Fault::KeepsRemovedRecords, Violation::StaleRecord),
        (Fault::LosesDetails, Violation::RightsForgotten),
    ] {
        let mut runner = seeded::runner(5, 0, 0);
        let is_noticed = (0..1000).any(|_| {
            let input = vec(any::<Encoded>(), RESTART_STEPS).new_tree(&mut runner);
            let input = input.unwrap().current();
            let checked = restarts::check(&input, Some(fault), &mut Outcomes::default());
            checked.is_err_and(|it| it.0 == violation)
        });
        assert!(is_noticed, "{fault:?} caused no {violation:?}");
    }
}

#[test]
fn no_order_of_calls_grants_a_conflict_or_leaves_state_behind() {
    let seen = check_all(seeded::runner(7, 60, 2000), 0..200, invariants::check);
    seen.assert_reached(&[
        "Open Ok(())",
        "Open Err(Resource)",
        "Open Err(ServerFault)",
        "Lock Ok(())",
        "DelegateDirectory Ok(())",
        "dropped a waiting request",
        "committed an OPEN late",
        "changed the exports of a file in use",
    ]);
}
