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

/// Here the delegation's stateid and an open's differ only in one bit of their shard's number.
#[test]
fn a_made_up_stateid_is_never_one_that_the_client_holds() {
    let steps = [
        [0, 1, 0, 0, 0, 0],
        [8, 5, 0, 0, 0, 0],
        [0, 13, 0, 0, 0, 0],
        [50, 9, 33, 0, 0, 2],
    ];
    let issued = model::check(&steps.map(Step::decode)).issued;
    let mut changed = issued[2].1;
    changed.other[8] ^= 0x40;
    assert_eq!(changed, issued[1].1);
}
