//! An array of shards that are each allocated on first use, so that a client pays for those it needs.

use crate::sync::{CachePadded, OnceLock, spread};

/// The shards of a client's stateids, and of its pins.
pub(crate) const SHARDS: usize = spread(GROUP * GROUP);
const GROUP: usize = 8;

/// Padded, so that neither a shard nor the way to it shares a cache line with another allocation.
type Group<T> = [OnceLock<Box<CachePadded<T>>>; GROUP];

#[derive_where::derive_where(Default)]
pub(super) struct Shards<T>(Group<Group<T>>);

impl<T: Default> Shards<T> {
    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        Some(self.0[index / GROUP].get()?[index % GROUP].get()?)
    }

    #[inline]
    pub(super) fn get_or_add(&self, index: usize) -> &T {
        self.0[index / GROUP].get_or_init(Box::default)[index % GROUP].get_or_init(Box::default)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let groups = self.0.iter().filter_map(OnceLock::get);
        groups.flat_map(|group| group.iter().filter_map(|it| Some(&***it.get()?)))
    }
}
