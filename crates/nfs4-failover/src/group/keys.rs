//! The names of a group's keys, after its prefix. docs/high-availability.md describes their values.

pub(crate) const IDENTITY: &str = "identity";
pub(crate) const RECORDS: &str = "records/";
pub(super) const SEQUENCE: &str = "sequence";

/// One read gives all of the keys that follow.
pub(super) const ELECTION: &str = "election/";
pub(super) const MEMBERS: &str = "election/member/";
pub(super) const SERVER: &str = "election/server";
pub(super) const READY: &str = "election/ready";
pub(super) const UNFENCED: &str = "election/unfenced/";

pub(super) fn prefix(group: &str) -> String {
    format!("/nfs4d/{group}/v1/")
}
