//! A sharded map from which only `Arc`s come out, so no shard stays locked past a call.

use std::hash::Hash;

use dashmap::DashMap;
use foldhash::fast::FixedState;

use super::order::{Rank, Ranked};
use super::{Arc, raw};

/// Enough that two busy cores rarely meet in one shard's cache line.
const SHARDS: usize = raw::spread(1024);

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
        if Arc::ptr_eq(&entry, value) {
            Ok(())
        } else {
            Err(entry.clone())
        }
    }

    /// Removes `value`, but not a successor under the same key. Says whether it was there.
    pub(crate) fn remove(&self, key: &K, value: &Arc<V>) -> bool {
        let _ranked = enter_shard();
        self.0
            .remove_if(key, |_, found| Arc::ptr_eq(found, value))
            .is_some()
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
