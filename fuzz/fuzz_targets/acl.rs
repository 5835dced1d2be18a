//! ACLs: any bytes as a stored POSIX ACL, and any NFSv4 ACL through the mapping, which must never
//! loosen it. The target `compound` covers their XDR.
#![no_main]

#[path = "../../crates/nfs4-export/tests/export/acl/model.rs"]
mod model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    model::check_parser(input);
    model::check_mapping(input);
});
