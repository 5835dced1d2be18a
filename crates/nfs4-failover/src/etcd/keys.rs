//! The names of a group's keys, after its prefix. docs/high-availability.md describes their values.

pub(crate) const IDENTITY: &str = "identity";
pub(crate) const PLANNED_STOP: &str = "planned-stop/";
pub(crate) const RECORDS: &str = "records/";
pub(crate) const SEQUENCE: &str = "sequence";

/// The prefix of the keys below, so that one read returns them all.
pub(crate) const ELECTION: &str = "election/";
pub(crate) const MEMBERS: &str = "election/member/";
pub(crate) const LEADER: &str = "election/server";
pub(crate) const READY: &str = "election/ready";
pub(crate) const UNFENCED: &str = "election/unfenced/";

pub(super) fn prefix(group: &str) -> String {
    format!("/nfs4d/{group}/v1/")
}
