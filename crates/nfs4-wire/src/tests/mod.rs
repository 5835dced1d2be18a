//! The codec's tests. They live in the crate because the samplers exist only in test builds.

mod records;
mod round_trips;
mod vectors;
mod writer;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    let full = std::env::var_os("NFS4D_TEST_FULL").is_some_and(|value| value == "1");
    Config {
        cases: if full { cases * 20 } else { cases },
        rng_seed: RngSeed::Fixed(2049),
        failure_persistence: None,
        ..Config::default()
    }
}
