//! Random runs of the [model](crate::model).

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::{Strategy, any};

use crate::model::{self, Encoded, Step};
use crate::seeded;

#[test]
fn random_runs_agree_with_the_reference_and_leave_nothing() {
    let mut runner = seeded::runner(3, 100, 2000);
    let steps = proptest::collection::vec(any::<Encoded>().prop_map(Step::decode), 0..160);
    let seen = RefCell::new(BTreeSet::new());
    let result = runner.run(&steps, |steps| {
        let history = model::check(&steps);
        seen.borrow_mut().extend(history.seen);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    // Agreement would mean little if the runs never got this far.
    for outcome in [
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
    ] {
        assert!(
            seen.borrow().contains(outcome),
            "no run reached {outcome:?}"
        );
    }
}
