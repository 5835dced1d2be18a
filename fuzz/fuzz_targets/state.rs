//! Whole runs of the state manager, under one of the three checkers of its tests.

#![no_main]

#[allow(dead_code, unused_imports, reason = "the named tests use the rest")]
#[path = "../../crates/nfs4-state/tests/state/fixture/mod.rs"]
mod fixture;
#[path = "../../crates/nfs4-state/tests/state/invariants/mod.rs"]
mod invariants;
#[path = "../../crates/nfs4-state/tests/state/model/mod.rs"]
mod model;
#[allow(dead_code, unused_imports, reason = "only the tests put in faults")]
#[path = "../../crates/nfs4-state/tests/state/restarts/mod.rs"]
mod restarts;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((checker, input)) = input.split_first() else {
        return;
    };
    let (steps, seen) = (input.as_chunks().0, &mut fixture::Outcomes::default());
    match checker % 3 {
        0 => _ = model::check(steps, seen),
        1 => restarts::check(steps, None, seen).unwrap(),
        _ => invariants::check(steps, seen),
    }
});
