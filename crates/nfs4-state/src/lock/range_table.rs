//! The locked ranges of one file, by owner. Ranges split and merge as POSIX locks do.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::BATCH;
use super::intervals::{HolderId, Interval, Intervals};
use crate::types::{ClientId, Conflict, LockKind, LockOwner, Range};

#[derive(Default)]
pub(crate) struct RangeTable {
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
    /// How many of them are write locks.
    writes: usize,
}

/// The place at which a listing of the ranges continues.
pub(crate) type Cursor = (HolderId, u64);

/// A lock that is held or waited for, copied out from under the file's mutex.
#[derive(derive_more::Constructor)]
pub(crate) struct ListedLock {
    pub(crate) owner: LockOwner,
    pub(crate) range: Range,
    pub(crate) kind: LockKind,
}

/// Changes a holder's ranges and the trees together.
#[derive(derive_more::Constructor)]
struct Editor<'a> {
    id: HolderId,
    holder: &'a mut Holder,
    trees: &'a mut [Intervals; 2],
    len: &'a mut usize,
}

impl Editor<'_> {
    fn insert(&mut self, range: Range, kind: LockKind) {
        *self.len += 1;
        self.holder.writes += usize::from(kind == LockKind::Write);
        self.holder.ranges.insert(range.first, (range, kind));
        self.trees[kind as usize].insert(Interval::new(range, self.id));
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
        self.holder.writes -= usize::from(kind == LockKind::Write);
        self.holder.ranges.remove(&range.first);
        self.trees[kind as usize].remove(Interval::new(range, self.id));
        Some((range, kind))
    }

    /// Clears `range`, and calls `cleared` with each part that was held.
    fn clear(&mut self, range: Range, mut cleared: impl FnMut(Range)) {
        while let Some((held, kind)) = self.take(range, |_| true) {
            if held.first < range.first {
                self.insert(Range::between(held.first, range.first - 1), kind);
            }
            if held.last > range.last {
                self.insert(Range::between(range.last + 1, held.last), kind);
            }
            let (first, last) = (held.first.max(range.first), held.last.min(range.last));
            cleared(Range::between(first, last));
        }
    }
}

impl RangeTable {
    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn holder(&self, owner: &LockOwner) -> Option<&Holder> {
        self.holders.get(self.ids.get(owner)?)
    }

    pub(crate) fn count_of(&self, owner: &LockOwner) -> usize {
        self.holder(owner).map_or(0, |it| it.ranges.len())
    }

    pub(crate) fn is_writing(&self, owner: &LockOwner) -> bool {
        self.holder(owner).is_some_and(|it| it.writes > 0)
    }

    /// The longest start of `range` in which the owner has no more than [`BATCH`] ranges.
    pub(crate) fn first_batch(&self, owner: &LockOwner, range: Range) -> Range {
        let holder = (self.len > BATCH).then(|| self.holder(owner)).flatten();
        match holder.and_then(|it| it.ranges.range(range.first..=range.last).nth(BATCH)) {
            Some((&beyond, _)) => Range::between(range.first, beyond - 1),
            None => range,
        }
    }

    /// Whether locking `range` would leave the owner with more ranges.
    pub(crate) fn would_add(&self, owner: &LockOwner, range: Range, kind: LockKind) -> bool {
        let (before, after) = (range.first.saturating_sub(1), range.last.saturating_add(1));
        let ranges = self.holder(owner).into_iter();
        let ranges = ranges.flat_map(|it| it.ranges.range(..=after).rev().map(|(_, &it)| it));
        let touched = ranges.take_while(|(held, _)| held.last >= before);
        // Only the two outermost ranges can remain, so three decide the answer.
        let change = touched.take(3).map(|(held, held_kind)| {
            let ends = i32::from(held.first < range.first) + i32::from(held.last > range.last);
            if held_kind == kind { -1 } else { ends - 1 }
        });
        change.sum::<i32>() >= 0
    }

    /// Whether unlocking `range` would make two ranges of one.
    pub(crate) fn would_split(&self, owner: &LockOwner, range: Range) -> bool {
        let holder = self.holder(owner);
        let before = holder.and_then(|it| it.ranges.range(..range.first).next_back());
        before.is_some_and(|(_, (held, _))| held.last > range.last)
    }

    /// Whether the client of `owner` holds any range.
    pub(crate) fn has_client_of(&self, owner: &LockOwner) -> bool {
        let before = self.ids.range(..owner).next_back();
        let after = self.ids.range(owner..).next();
        (before.into_iter().chain(after)).any(|(it, _)| it.client == owner.client)
    }

    /// The clients that hold ranges, however many owners each has.
    pub(crate) fn clients(&self) -> impl Iterator<Item = ClientId> {
        let first = self.ids.keys().next().map(|owner| owner.client);
        std::iter::successors(first, |client| {
            let next = LockOwner {
                client: ClientId(client.0.checked_add(1)?),
                name: [].into(),
            };
            Some(self.ids.range(next..).next()?.0.client)
        })
    }

    /// The next batch of ranges, and where the one after it starts.
    pub(crate) fn batch(&self, from: Cursor) -> (Vec<ListedLock>, Option<Cursor>) {
        let mut rest = self.holders.range(from.0..).flat_map(|(&id, holder)| {
            let ranges = holder.ranges.range(if id == from.0 { from.1 } else { 0 }..);
            ranges.map(move |(_, &(range, kind))| (id, &holder.owner, range, kind))
        });
        let batch = rest.by_ref().take(BATCH);
        let batch = batch
            .map(|(_, owner, range, kind)| ListedLock::new(owner.clone(), range, kind))
            .collect();
        (
            batch,
            rest.next().map(|(id, _, range, _)| (id, range.first)),
        )
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Range, LockKind)> {
        let holders = self.holders.values();
        holders.flat_map(|it| it.ranges.values().copied())
    }

    /// A lock of another owner that conflicts with this one.
    pub(crate) fn conflict(
        &self,
        owner: &LockOwner,
        range: Range,
        kind: LockKind,
    ) -> Option<Conflict> {
        let own = self.ids.get(owner).copied();
        let kinds = [LockKind::Write, LockKind::Read].into_iter();
        kinds.filter(|held| held.excludes(kind)).find_map(|kind| {
            let found = self.trees[kind as usize].overlapping(range, own)?;
            let owner = self.holders[&found.holder].owner.clone();
            Some(Conflict::new(found.range, kind, Some(owner)))
        })
    }

    /// The caller has checked that nothing conflicts. Says whether a lock of the owner was
    /// replaced.
    pub(crate) fn lock(&mut self, owner: &LockOwner, mut range: Range, kind: LockKind) -> bool {
        let id = *self.ids.entry(owner.clone()).or_insert_with(|| {
            self.last_id += 1;
            self.last_id
        });
        let new = || Holder {
            owner: owner.clone(),
            ranges: BTreeMap::new(),
            writes: 0,
        };
        let holder = self.holders.entry(id).or_insert_with(new);
        let mut editor = Editor::new(id, holder, &mut self.trees, &mut self.len);
        let mut has_replaced = false;
        editor.clear(range, |_| has_replaced = true);
        let neighbours = [range.first.checked_sub(1), range.last.checked_add(1)];
        for byte in neighbours.into_iter().flatten() {
            if let Some((found, _)) = editor.take(Range::between(byte, byte), |it| it == kind) {
                range = Range::between(range.first.min(found.first), range.last.max(found.last));
            }
        }
        editor.insert(range, kind);
        has_replaced
    }

    /// Gives the parts of `range` that the owner held, the last one first.
    pub(crate) fn unlock(&mut self, owner: &LockOwner, range: Range) -> SmallVec<[Range; 2]> {
        let mut released = SmallVec::new();
        if let Some(&id) = self.ids.get(owner)
            && let Some(holder) = self.holders.get_mut(&id)
        {
            Editor::new(id, holder, &mut self.trees, &mut self.len)
                .clear(range, |part| released.push(part));
            if holder.ranges.is_empty() {
                self.holders.remove(&id);
                self.ids.remove(owner);
            }
        }
        released
    }

    pub(crate) fn is_free(&self, range: Range) -> bool {
        (self.trees.iter()).all(|tree| tree.overlapping(range, None).is_none())
    }

    /// A start of `range` that is either free or locked in one way throughout, and how it is locked.
    pub(crate) fn first_part(&self, range: Range) -> (Range, Option<LockKind>) {
        let (start, trees) = (Range::between(range.first, range.first), self.trees.iter());
        let find = |kind| Some((self.trees[kind as usize].overlapping(start, None)?, kind));
        let held = find(LockKind::Read).or_else(|| find(LockKind::Write));
        let last = held.map(|(it, _)| it.range.last).unwrap_or_else(|| {
            let next = trees.filter_map(|tree| tree.next_start(range.first)).min();
            next.map_or(u64::MAX, |next| next - 1)
        });
        let part = Range::between(range.first, last.min(range.last));
        (part, held.map(|(_, kind)| kind))
    }
}
