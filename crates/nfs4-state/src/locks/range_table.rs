//! Who holds which bytes of one file. Ranges split and merge as POSIX locks do.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::intervals::{HolderId, Interval, Intervals};
use super::{Conflict, LockKind, LockOwner, Range};

#[derive(Default)]
pub(super) struct RangeTable {
    ids: BTreeMap<LockOwner, HolderId>,
    holders: BTreeMap<HolderId, Holder>,
    last_id: HolderId,
    /// How many ranges all the holders have.
    len: usize,
    /// Every holder's ranges again, by kind.
    trees: [Intervals; 2],
}

/// A lock owner that holds at least one range.
struct Holder {
    owner: LockOwner,
    /// By first byte. They do not overlap, and those of one kind do not touch.
    ranges: BTreeMap<u64, (Range, LockKind)>,
}

/// Changes a holder's ranges and the trees together.
struct Editor<'a> {
    id: HolderId,
    holder: &'a mut Holder,
    trees: &'a mut [Intervals; 2],
    len: &'a mut usize,
}

impl Editor<'_> {
    fn insert(&mut self, range: Range, kind: LockKind) {
        *self.len += 1;
        self.holder.ranges.insert(range.first, (range, kind));
        self.trees[kind as usize].insert(Interval {
            range,
            holder: self.id,
        });
    }

    /// Takes out the last range that overlaps `within`, if its kind is `wanted`.
    fn take(
        &mut self,
        within: Range,
        wanted: impl Fn(LockKind) -> bool,
    ) -> Option<(Range, LockKind)> {
        let (_, &(range, kind)) = self.holder.ranges.range(..=within.last).next_back()?;
        if !range.overlaps(within) || !wanted(kind) {
            return None;
        }
        *self.len -= 1;
        self.holder.ranges.remove(&range.first);
        self.trees[kind as usize].remove(Interval {
            range,
            holder: self.id,
        });
        Some((range, kind))
    }

    /// Clears `range`, and shows `cleared` each part of it that was held.
    fn clear(&mut self, range: Range, mut cleared: impl FnMut(Range)) {
        while let Some((held, kind)) = self.take(range, |_| true) {
            if held.first < range.first {
                self.insert(Range::between(held.first, range.first - 1), kind);
            }
            if held.last > range.last {
                self.insert(Range::between(range.last + 1, held.last), kind);
            }
            cleared(Range::between(
                held.first.max(range.first),
                held.last.min(range.last),
            ));
        }
    }
}

impl RangeTable {
    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn count_of(&self, owner: &LockOwner) -> usize {
        self.ids
            .get(owner)
            .map_or(0, |id| self.holders[id].ranges.len())
    }

    /// Whether unlocking `range` would make two ranges of one.
    pub(super) fn would_split(&self, owner: &LockOwner, range: Range) -> bool {
        let before = self
            .ids
            .get(owner)
            .and_then(|id| self.holders[id].ranges.range(..range.first).next_back());
        before.is_some_and(|(_, (held, _))| held.last > range.last)
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = &LockOwner> {
        self.ids.keys()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&LockOwner, Range, LockKind)> {
        self.holders.values().flat_map(|holder| {
            holder
                .ranges
                .values()
                .map(|&(range, kind)| (&holder.owner, range, kind))
        })
    }

    /// Another owner's lock that stands in the way.
    pub(super) fn conflict(
        &self,
        owner: &LockOwner,
        range: Range,
        kind: LockKind,
    ) -> Option<Conflict> {
        let own = self.ids.get(owner).copied();
        let opposed = [LockKind::Write, LockKind::Read]
            .into_iter()
            .filter(|held| held.excludes(kind));
        opposed.into_iter().find_map(|kind| {
            let found = self.trees[kind as usize].overlapping(range, own)?;
            let owner = Some(self.holders[&found.holder].owner.clone());
            Some(Conflict {
                range: found.range,
                kind,
                owner,
            })
        })
    }

    /// The caller has checked that nothing conflicts.
    pub(super) fn lock(&mut self, owner: &LockOwner, mut range: Range, kind: LockKind) {
        let id = *self.ids.entry(owner.clone()).or_insert_with(|| {
            self.last_id += 1;
            self.last_id
        });
        let new = || Holder {
            owner: owner.clone(),
            ranges: BTreeMap::new(),
        };
        let holder = self.holders.entry(id).or_insert_with(new);
        let mut editor = Editor {
            id,
            holder,
            trees: &mut self.trees,
            len: &mut self.len,
        };
        editor.clear(range, |_| ());
        for neighbour in [range.first.checked_sub(1), range.last.checked_add(1)]
            .into_iter()
            .flatten()
        {
            if let Some((found, _)) =
                editor.take(Range::between(neighbour, neighbour), |it| it == kind)
            {
                range = Range::between(range.first.min(found.first), range.last.max(found.last));
            }
        }
        editor.insert(range, kind);
    }

    /// Gives the parts of `range` that the owner held.
    pub(super) fn unlock(&mut self, owner: &LockOwner, range: Range) -> SmallVec<[Range; 2]> {
        let mut released = SmallVec::new();
        if let Some(&id) = self.ids.get(owner)
            && let Some(holder) = self.holders.get_mut(&id)
        {
            Editor {
                id,
                holder,
                trees: &mut self.trees,
                len: &mut self.len,
            }
            .clear(range, |part| released.push(part));
            if holder.ranges.is_empty() {
                self.holders.remove(&id);
                self.ids.remove(owner);
            }
        }
        released
    }

    /// Shows `free` the parts of a range that was just released which no reader still holds.
    pub(super) fn find_free(&self, released: Range, mut free: impl FnMut(Range)) {
        let readers = &self.trees[LockKind::Read as usize];
        let mut next = Some(released.first);
        while let Some(at) = next.filter(|&at| at <= released.last) {
            let last = match readers.overlapping(Range::between(at, at), None) {
                Some(held) => held.range.last,
                None => {
                    let last = readers
                        .next_start(at)
                        .map_or(u64::MAX, |start| start - 1)
                        .min(released.last);
                    free(Range::between(at, last));
                    last
                }
            };
            next = last.checked_add(1);
        }
    }
}
