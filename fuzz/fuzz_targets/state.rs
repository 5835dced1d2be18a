//! Whole runs of the state manager, compared after every step with the model of its tests.

#![no_main]

#[allow(dead_code, unused_imports, reason = "the named tests use the rest")]
#[path = "../../crates/nfs4-state/tests/state/fixture/mod.rs"]
mod fixture;
#[path = "../../crates/nfs4-state/tests/state/model/mod.rs"]
mod model;

use libfuzzer_sys::fuzz_target;
use model::{Encoded, Step};

fuzz_target!(|data: &[u8]| {
    let steps: &[Encoded] = data.as_chunks().0;
    model::check(&Vec::from_iter(steps.iter().copied().map(Step::decode)));
});
