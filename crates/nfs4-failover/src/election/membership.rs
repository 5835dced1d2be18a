//! The members of a group, and which of them is the leader.

use std::time::Duration;

use etcd_client::{GetOptions, SortOrder, SortTarget};

use crate::error::GroupError;
use crate::etcd::{Group, keys};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// New each time that the host joins the election, so that no two leaders share an ID.
    pub id: String,
    pub host: String,
}

/// The value of the leader key.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
#[display("{} {} {}", member.id, timeout.as_millis(), member.host)]
pub(super) struct Leader {
    pub(super) member: Member,
    /// How long the leader's server keeps running without hearing from etcd.
    pub(super) timeout: Duration,
}

impl Leader {
    fn parse(text: &str) -> Option<Self> {
        let (id, rest) = text.split_once(' ')?;
        let (milliseconds, host) = rest.split_once(' ')?;
        let (id, host) = (id.into(), host.into());
        Some(Self {
            member: Member { id, host },
            timeout: Duration::from_millis(milliseconds.parse::<u32>().ok()?.into()),
        })
    }
}

/// The election's keys at one moment.
#[derive(Debug, Clone, Default)]
pub struct Membership {
    pub revision: i64,
    /// The registered members, whose lease is alive, oldest first.
    pub(super) members: Vec<Member>,
    pub(super) leader: Option<Leader>,
    /// The revision that last wrote the leader key, or 0 if there is no leader.
    pub(super) leader_revision: i64,
    /// The ID of the last member whose server has started.
    pub(super) ready: Option<String>,
    /// The hosts that lost the leader key without resigning, since a server last started.
    pub(super) unfenced: Vec<String>,
}

impl Membership {
    pub async fn read(group: &Group) -> Result<Self, GroupError> {
        let options = GetOptions::new()
            .with_prefix()
            .with_sort(SortTarget::Create, SortOrder::Ascend);
        let found = group.get(group.key(keys::ELECTION), Some(options)).await?;
        let mut membership = Self {
            revision: found.header().map_or(0, |header| header.revision()),
            ..Self::default()
        };
        let prefix = group.key("").len();
        for entry in found.kvs() {
            let name = String::from_utf8_lossy(&entry.key()[prefix..]);
            let value = String::from_utf8_lossy(entry.value()).into_owned();
            if let Some(id) = name.strip_prefix(keys::MEMBERS) {
                let (id, host) = (id.into(), value);
                membership.members.push(Member { id, host });
            } else if let Some(host) = name.strip_prefix(keys::UNFENCED) {
                membership.unfenced.push(host.into());
            } else if name == keys::READY {
                membership.ready = Some(value);
            } else if name == keys::LEADER {
                let damaged = || GroupError::Damaged(group.key(keys::LEADER));
                membership.leader = Some(Leader::parse(&value).ok_or_else(damaged)?);
                membership.leader_revision = entry.mod_revision();
            }
        }
        Ok(membership)
    }

    /// The leader, if its server has started and its lease is alive.
    pub fn serving(&self) -> Option<&Member> {
        let leader = self.members.iter().find(|it| self.is_leader(it))?;
        (self.ready.as_ref() == Some(&leader.id)).then_some(leader)
    }

    /// In the order in which they would take over.
    pub fn standbys(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|it| !self.is_leader(it))
    }

    pub(super) fn is_leader(&self, member: &Member) -> bool {
        (self.leader.as_ref()).is_some_and(|leader| leader.member.id == member.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_value_of_version_1_is_read_and_written() {
        let text = "00000000000000a1 5000 nfs-a";
        let leader = Leader::parse(text).unwrap();
        assert_eq!(leader.member.id, "00000000000000a1");
        assert_eq!(leader.member.host, "nfs-a");
        assert_eq!(leader.timeout, Duration::from_secs(5));
        assert_eq!(leader.to_string(), text);
        assert_eq!(Leader::parse("00000000000000a1 soon nfs-a"), None);
    }
}
