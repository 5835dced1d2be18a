//! Which ids exist in the server's user namespace.

use crate::sys::{NO_ID, NOBODY};
use rustix::io::{Errno, Result};
use std::io::ErrorKind;
use std::ops::Range;
use std::{fs, iter};

pub(crate) struct IdMap {
    ranges: Vec<Range<u32>>,
    /// The id that `stat` shows in place of an unmapped one. `None` if all ids are mapped.
    overflow_id: Option<u32>,
}

impl IdMap {
    /// `kind` is `uid` or `gid`.
    pub(super) fn read(kind: &str) -> Result<Self> {
        let ranges: Vec<_> = match fs::read_to_string(format!("/proc/self/{kind}_map")) {
            Ok(text) => text.lines().filter_map(parse_range).collect(),
            // The kernel has no user namespaces.
            Err(error) if error.kind() == ErrorKind::NotFound => iter::once(0..NO_ID).collect(),
            Err(error) => return Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)),
        };
        let count: usize = ranges.iter().map(Range::len).sum();
        let overflow_id = (count < NO_ID as usize).then(|| {
            let text = fs::read_to_string(format!("/proc/sys/kernel/overflow{kind}"));
            text.unwrap_or_default().trim().parse().unwrap_or(NOBODY)
        });
        Ok(Self {
            ranges,
            overflow_id,
        })
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.overflow_id.is_none()
    }

    pub(super) fn overflow_id(&self) -> Option<u32> {
        self.overflow_id
    }

    pub(super) fn maps(&self, id: u32) -> bool {
        self.ranges.iter().any(|range| range.contains(&id))
    }

    /// Whether `id` is mapped, and is not also shown for unmapped ids.
    pub(super) fn is_unambiguous(&self, id: u32) -> bool {
        self.maps(id) && self.overflow_id != Some(id)
    }

    /// A mapped id that is neither `own` nor root's.
    pub(super) fn any_other_than(&self, own: u32) -> Option<u32> {
        let mut ids = self.ranges.iter().cloned().flatten();
        ids.find(|&id| id != own && id != 0)
    }
}

/// A line gives the first id inside, the first id outside, and a count.
fn parse_range(line: &str) -> Option<Range<u32>> {
    let mut numbers = line.split_whitespace().map(str::parse::<u32>);
    let (first, count) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
    Some(first..first.saturating_add(count))
}

/// Gives up the groups that this thread brought into its user namespace, if it may. They could not be
/// put back after acting for a caller. Call it before any other thread starts.
pub fn drop_unmapped_groups() {
    if let (Ok(map), Ok(mut groups)) = (IdMap::read("gid"), rustix::process::getgroups())
        && !map.is_complete()
    {
        groups.retain(|gid| map.is_unambiguous(gid.as_raw()));
        let _ = rustix::thread::set_thread_groups(&groups);
    }
}
