//! Property tests that take the same cases in every run.

use proptest::test_runner::{Config, RngSeed, TestRunner};

pub fn sized(short: u32, full: u32) -> u32 {
    let is_full = std::env::var_os("NFS4D_TEST_FULL").is_some_and(|it| it == "1");
    if is_full { full } else { short }
}

pub fn runner(seed: u64, short_cases: u32, full_cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases: sized(short_cases, full_cases),
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    })
}
