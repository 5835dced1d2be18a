//! Who is in the group, and who has the right to serve.

use std::fmt;
use std::time::Duration;

use etcd_client::{GetOptions, SortOrder, SortTarget};

use super::{Group, GroupError, keys};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// New each time that it stands, so no two tenures share one.
    pub id: String,
    pub host: String,
}

/// The value of the key that gives the right to serve.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) member: Member,
    /// How long its server goes on without hearing from etcd.
    pub(super) timeout: Duration,
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Member { id, host } = &self.member;
        write!(f, "{id} {} {host}", self.timeout.as_millis())
    }
}

impl Seat {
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
pub struct Roll {
    pub revision: i64,
    /// Those whose lease is alive, oldest first.
    pub(super) members: Vec<Member>,
    pub(super) seat: Option<Seat>,
    /// When the seat was last written; 0 while it is free.
    pub(super) seat_revision: i64,
    /// The ID of the last member whose server has started.
    pub(super) ready: Option<String>,
    /// The hosts that lost the seat without giving it up, since a server last started.
    pub(super) unfenced: Vec<String>,
}

impl Roll {
    pub async fn read(group: &Group) -> Result<Self, GroupError> {
        let options = GetOptions::new()
            .with_prefix()
            .with_sort(SortTarget::Create, SortOrder::Ascend);
        let found = group.get(group.key(keys::ELECTION), Some(options)).await?;
        let mut roll = Self {
            revision: found.header().map_or(0, |header| header.revision()),
            ..Self::default()
        };
        let prefix = group.key("").len();
        for entry in found.kvs() {
            let name = String::from_utf8_lossy(&entry.key()[prefix..]);
            let value = String::from_utf8_lossy(entry.value()).into_owned();
            if let Some(id) = name.strip_prefix(keys::MEMBERS) {
                let (id, host) = (id.into(), value);
                roll.members.push(Member { id, host });
            } else if let Some(host) = name.strip_prefix(keys::UNFENCED) {
                roll.unfenced.push(host.into());
            } else if name == keys::READY {
                roll.ready = Some(value);
            } else if name == keys::SERVER {
                let damaged = || GroupError::Damaged(group.key(keys::SERVER));
                roll.seat = Some(Seat::parse(&value).ok_or_else(damaged)?);
                roll.seat_revision = entry.mod_revision();
            }
        }
        Ok(roll)
    }

    /// The member whose server has started, and that has not fallen silent since.
    pub fn serving(&self) -> Option<&Member> {
        let holder = self.members.iter().find(|it| self.is_held_by(it))?;
        (self.ready.as_ref() == Some(&holder.id)).then_some(holder)
    }

    /// In the order in which they would take over.
    pub fn standbys(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|it| !self.is_held_by(it))
    }

    pub(super) fn is_held_by(&self, member: &Member) -> bool {
        (self.seat.as_ref()).is_some_and(|seat| seat.member.id == member.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seat_of_version_1_is_read_and_written() {
        let text = "00000000000000a1 5000 nfs-a";
        let seat = Seat::parse(text).unwrap();
        assert_eq!(seat.member.id, "00000000000000a1");
        assert_eq!(seat.member.host, "nfs-a");
        assert_eq!(seat.timeout, Duration::from_secs(5));
        assert_eq!(seat.to_string(), text);
        assert_eq!(Seat::parse("00000000000000a1 soon nfs-a"), None);
    }
}
