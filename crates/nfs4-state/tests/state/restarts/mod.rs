//! Random requests around planned stops and crashes, with `early_grace`. Each client keeps its own
//! account of its state, and every answer is checked against all the accounts.

mod belief;
mod reclaims;
mod requests;
mod run;
mod step;

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestCaseError;

use crate::fixture::*;
use crate::seeded;
use run::{Checked, Run, Violation};
use step::{End, Plan, Step};

/// A fault in the server's storage, which the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    UsesStopTwice,
    LosesStop,
    KeepsRemovedRecords,
    LosesDetails,
}

fn check(plans: &[Plan], fault: Option<Fault>, seen: &mut BTreeSet<String>) -> Checked {
    let (mut server, mut beliefs) = (Server::early(), Default::default());
    let (mut is_exact, mut last_stop) = (true, PlannedStop::default());
    let mut old_stateids = Default::default();
    for plan in plans {
        let at_start = server.records();
        let mut run = Run {
            server: &server,
            beliefs: &mut beliefs,
            is_exact,
            seen,
            peers: Default::default(),
            stateids: Default::default(),
            old_stateids,
            finished: Default::default(),
            seconds: 0,
        };
        run.follow(plan)?;
        old_stateids = std::mem::take(&mut run.stateids);
        drop(run);
        // A record that could not be removed counts as after a crash, and so does an awaited client's.
        is_exact = plan.end == End::Stop
            && (is_exact || !server.state.in_grace())
            && !plan.steps.iter().any(|it| matches!(it, Step::Fail(_)));
        let mut stop = end(&server, plan.end);
        let mut records = server.records();
        match fault {
            Some(Fault::UsesStopTwice) => last_stop = stop.get_or_insert(last_stop).clone(),
            Some(Fault::LosesStop) => stop = None,
            Some(Fault::KeepsRemovedRecords) => {
                let is_removed = |old: &ClientRecord| records.iter().all(|it| it.name != old.name);
                records.extend(Vec::from_iter(at_start.into_iter().filter(is_removed)));
                is_exact = false;
            }
            Some(Fault::LosesDetails) => records.iter_mut().for_each(|it| it.details.clear()),
            None => {}
        }
        server = server.restart_from(records, stop.unwrap_or_default());
    }
    Ok(())
}

/// Gives the record of the stop, if it is stored.
fn end(server: &Server, end: End) -> Option<PlannedStop> {
    match end {
        End::Stop => return Some(server.stop(usize::MAX)),
        End::HastyStop(most) => return Some(server.stop(most)),
        End::CrashWhileStopping(most) => _ = server.stop(most),
        End::Crash(most) => _ = server.store(most),
    }
    None
}

#[test]
fn no_restart_costs_a_client_its_state_or_holds_up_more_than_it_must() {
    let seen = RefCell::new(BTreeSet::new());
    let result = seeded::runner(5, 300, 6000).run(&step::plans(), |plans| {
        let checked = check(&plans, None, &mut seen.borrow_mut());
        checked.map_err(|it| TestCaseError::fail(format!("{it:?}")))
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));

    // The checks would mean little if the runs never got this far.
    let mut expected = Vec::from_iter(
        [
            "evicted",
            "released with an old stateid",
            "refused a client that came too late",
            "kept its rights through a crash",
        ]
        .map(String::from),
    );
    for (outcome, requests) in [
        ("reclaimed", "Open Lock Delegation"),
        ("reclaimed a local", "Open Lock"),
        ("granted", "Open Lock TestLock Remove"),
        ("held up", "Open Lock TestLock Remove TakeRights"),
    ] {
        for request in requests.split(' ') {
            expected
                .extend(["stop", "crash"].map(|it| format!("{outcome} {request} after a {it}")));
        }
    }
    expected.extend(["Delegation", "TakeRights"].map(|it| format!("granted {it} after a stop")));
    expected.retain(|it| !seen.borrow().contains(it));
    assert!(expected.is_empty(), "no run reached {expected:?}");
}

#[test]
fn each_check_notices_a_fault_in_storage() {
    for (fault, violation) in [
        (Fault::UsesStopTwice, Violation::ReclaimRefused),
        (Fault::UsesStopTwice, Violation::ConflictGranted),
        (Fault::LosesStop, Violation::NeedlessGrace),
        (Fault::KeepsRemovedRecords, Violation::StaleRecord),
        (Fault::LosesDetails, Violation::RightsForgotten),
    ] {
        let mut runner = seeded::runner(5, 0, 0);
        let is_noticed = (0..1000).any(|_| {
            let plans = step::plans().new_tree(&mut runner).unwrap().current();
            check(&plans, Some(fault), &mut BTreeSet::new()).is_err_and(|it| it.0 == violation)
        });
        assert!(is_noticed, "{fault:?} caused no {violation:?}");
    }
}
