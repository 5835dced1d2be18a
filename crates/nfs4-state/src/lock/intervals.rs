//! A balanced tree of ranges that may overlap, in which finding another holder's range is
//! logarithmic.

use std::cmp::Ordering;

use crate::types::Range;

/// Names a lock owner within one file.
pub(super) type HolderId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Constructor)]
pub(super) struct Interval {
    pub(super) range: Range,
    pub(super) holder: HolderId,
}

impl Interval {
    fn key(&self) -> (u64, HolderId) {
        (self.range.first, self.holder)
    }
}

/// Of a set of intervals, the one that ends last, and the one that ends last among the other
/// holders' intervals. With both, a search can skip any number of its own holder's intervals.
#[derive(Clone, Copy, Default)]
struct LastEnds([Option<Interval>; 2]);

impl LastEnds {
    fn add(&mut self, new: Interval) {
        let ends_after =
            |old: Option<Interval>| old.is_none_or(|old| old.range.last < new.range.last);
        let [best, other] = &mut self.0;
        let same_holder = best.is_some_and(|best| best.holder == new.holder);
        if ends_after(*best) {
            let displaced = best.replace(new);
            if !same_holder {
                *other = displaced;
            }
        } else if !same_holder && ends_after(*other) {
            *other = Some(new);
        }
    }

    fn add_all(&mut self, tree: &Intervals) {
        let last_ends = tree.0.iter().flat_map(|node| node.last_ends.0);
        last_ends.flatten().for_each(|interval| self.add(interval));
    }
}

struct Node {
    interval: Interval,
    last_ends: LastEnds,
    height: u8,
    children: [Intervals; 2],
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

impl Node {
    fn refresh(&mut self) {
        let [left, right] = &self.children;
        self.last_ends = LastEnds([Some(self.interval), None]);
        self.last_ends.add_all(left);
        self.last_ends.add_all(right);
        self.height = 1 + left.height().max(right.height());
    }

    fn leans_to(&self, side: usize, by: u8) -> bool {
        self.children[side].height() >= self.children[1 - side].height() + by
    }
}

/// An AVL tree, ordered by first byte and holder.
#[derive(Default)]
pub(super) struct Intervals(Option<Box<Node>>);

impl Intervals {
    pub(super) fn insert(&mut self, interval: Interval) {
        match &mut self.0 {
            Some(node) => {
                node.children[usize::from(interval.key() > node.interval.key())].insert(interval)
            }
            None => {
                self.0 = Some(Box::new(Node {
                    interval,
                    last_ends: LastEnds::default(),
                    height: 0,
                    children: Default::default(),
                }));
            }
        }
        self.rebalance();
    }

    pub(super) fn remove(&mut self, interval: Interval) {
        let Some(node) = &mut self.0 else { return };
        match interval.key().cmp(&node.interval.key()) {
            Ordering::Less => node.children[LEFT].remove(interval),
            Ordering::Greater => node.children[RIGHT].remove(interval),
            Ordering::Equal => match node.children[RIGHT].pop_first() {
                Some(successor) => node.interval = successor,
                None => *self = std::mem::take(&mut node.children[LEFT]),
            },
        }
        self.rebalance();
    }

    /// Of the intervals that overlap `range` and are not `except`'s, the one that ends last.
    pub(super) fn overlapping(&self, range: Range, except: Option<HolderId>) -> Option<Interval> {
        let (mut last_ends, mut tree) = (LastEnds::default(), self);
        while let Some(node) = &tree.0 {
            let starts_in_time = node.interval.range.first <= range.last;
            if starts_in_time {
                last_ends.add(node.interval);
                last_ends.add_all(&node.children[LEFT]);
            }
            tree = &node.children[usize::from(starts_in_time)];
        }
        let mut candidates = last_ends.0.into_iter().flatten();
        let foreign = candidates.find(|it| Some(it.holder) != except);
        foreign.filter(|it| it.range.last >= range.first)
    }

    /// The lowest first byte beyond `offset`.
    pub(super) fn next_start(&self, offset: u64) -> Option<u64> {
        let node = self.0.as_ref()?;
        match node.interval.range.first {
            first if first > offset => node.children[LEFT].next_start(offset).or(Some(first)),
            _ => node.children[RIGHT].next_start(offset),
        }
    }

    fn height(&self) -> u8 {
        self.0.as_ref().map_or(0, |node| node.height)
    }

    fn pop_first(&mut self) -> Option<Interval> {
        let node = self.0.as_mut()?;
        let first = node.children[LEFT].pop_first();
        let own = node.interval;
        if first.is_none() {
            *self = std::mem::take(&mut node.children[RIGHT]);
        }
        self.rebalance();
        first.or(Some(own))
    }

    fn rebalance(&mut self) {
        let Some(node) = &mut self.0 else { return };
        let Some(side) = (LEFT..=RIGHT).find(|&side| node.leans_to(side, 2)) else {
            return node.refresh();
        };
        let child = &mut node.children[side];
        if child.0.as_ref().is_some_and(|it| it.leans_to(1 - side, 1)) {
            child.rotate_up(1 - side);
        }
        self.rotate_up(side);
    }

    /// Makes the child on that side the root.
    fn rotate_up(&mut self, side: usize) {
        let mut root = self.0.take().expect("only a node leans");
        let child = root.children[side].0.take();
        let mut child = child.expect("a node leans to a child");
        root.children[side] = std::mem::take(&mut child.children[1 - side]);
        root.refresh();
        child.children[1 - side] = Self(Some(root));
        child.refresh();
        self.0 = Some(child);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_height_stays_logarithmic_and_one_foreign_range_is_found_among_many() {
        let at = |byte, holder| Interval::new(Range::between(byte, byte), holder);
        let mut tree = Intervals::default();
        (0..100_000).for_each(|index| tree.insert(at(2 * index, 1)));
        assert!(tree.height() <= 24);
        assert_eq!(tree.overlapping(Range::ALL, Some(1)), None);

        tree.insert(at(77_777, 2));
        assert_eq!(tree.overlapping(Range::ALL, Some(1)), Some(at(77_777, 2)));

        (0..99_900).for_each(|index| tree.remove(at(2 * index, 1)));
        assert!(tree.height() <= 9);
        assert_eq!(tree.next_start(77_777), Some(199_800));
    }
}
