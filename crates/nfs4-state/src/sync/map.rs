//! Tables that spread their keys by a hash, so that requests rarely meet.

use std::hash::{BuildHasher, Hash};

use dashmap::DashMap;
use foldhash::fast::FixedState;

use super::order::{Rank, Ranked};
use super::{Arc, raw};

/// Enough that two busy cores rarely meet in one shard's cache line.
const SHARDS: usize = raw::spread(1024);

/// A sharded map from which only `Arc`s come out, so no shard stays locked past a call.
pub(crate) struct ArcMap<K, V>(DashMap<K, Arc<V>, FixedState>);

fn enter_shard() -> Ranked {
    raw::preemption_point();
    Ranked::enter(Rank::Leaf)
}

impl<K: Eq + Hash, V> ArcMap<K, V> {
    pub(crate) fn new(hasher: FixedState) -> Self {
        Self(DashMap::with_hasher_and_shard_amount(hasher, SHARDS))
    }

    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        let _ranked = enter_shard();
        self.0.get(key).map(|entry| entry.value().clone())
    }

    /// Inserts `value` unless the key is taken, in which case it returns the occupant.
    pub(crate) fn try_insert(&self, key: K, value: &Arc<V>) -> Result<(), Arc<V>> {
        let _ranked = enter_shard();
        let entry = self.0.entry(key).or_insert_with(|| value.clone());
        let is_inserted = Arc::ptr_eq(&entry, value);
        is_inserted.then_some(()).ok_or_else(|| entry.clone())
    }

    /// Removes `value`, but not a successor under the same key. Says whether it was there.
    pub(crate) fn remove(&self, key: &K, value: &Arc<V>) -> bool {
        let _ranked = enter_shard();
        let removed = self.0.remove_if(key, |_, found| Arc::ptr_eq(found, value));
        removed.is_some()
    }

    pub(crate) fn values(&self) -> Vec<Arc<V>> {
        let _ranked = enter_shard();
        self.0.iter().map(|entry| entry.value().clone()).collect()
    }

    pub(crate) fn len(&self) -> usize {
        let _ranked = enter_shard();
        self.0.len()
    }
}

/// `N` values, each shared by the keys that hash to it.
pub(crate) struct Striped<T, const N: usize> {
    hasher: FixedState,
    stripes: Box<[T]>,
}

impl<T, const N: usize> Striped<T, N> {
    pub(crate) fn new(hasher: FixedState, new_stripe: impl FnMut() -> T) -> Self {
        let stripes = std::iter::repeat_with(new_stripe).take(N).collect();
        Self { hasher, stripes }
    }

    pub(crate) fn of(&self, key: impl Hash) -> &T {
        // A hash table within the stripe uses the hash's lowest and highest bits.
        &self.stripes[(self.hasher.hash_one(key) >> 32) as usize % N]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.stripes.iter()
    }
}
