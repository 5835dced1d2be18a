//! Property tests that take the same cases in every run.

use proptest::test_runner::{Config, RngSeed, TestRunner};

pub fn runner(seed: u64, short_cases: u32, full_cases: u32) -> TestRunner {
    let is_full = std::env::var_os("NFS4D_TEST_FULL").is_some_and(|it| it == "1");
    TestRunner::new(Config {
        cases: if is_full { full_cases } else { short_cases },
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    })
}
