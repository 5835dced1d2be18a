//! The mapping between NFSv4 and POSIX ACLs, on seeded random input.

mod model;

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

#[test]
fn a_stored_acl_is_never_looser_and_is_shown_as_it_works() {
    let (mut runner, inputs) = (TestRunner::deterministic(), vec(any::<u8>(), 0..32));
    let stored = (0..4000)
        .filter(|_| model::check_mapping(&inputs.new_tree(&mut runner).unwrap().current()))
        .count();
    assert!(stored > 2000, "only {stored} ACLs were accepted");
}

#[test]
fn a_damaged_posix_acl_is_not_parsed() {
    let whole = nfs4_export::acl::PosixAcl::default().to_xattr();
    assert!(model::check_parser(&whole));
    for length in 0..whole.len() {
        assert!(!model::check_parser(&whole[..length]));
    }
    // The version, a tag, and permissions.
    for index in [0, 4, 6] {
        let mut damaged = whole.clone();
        damaged[index] = 0x40;
        assert!(!model::check_parser(&damaged));
    }
}
