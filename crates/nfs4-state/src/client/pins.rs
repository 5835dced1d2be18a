//! The pins that keep a client from being retired, counted in shards so that its requests do not
//! all write one cache line. A slot's number chooses its shard; in 4.0 an owner or a stateid does.

use std::sync::Weak;
use std::sync::atomic::fence;

use super::Client;
use crate::stateid::ShardCursor;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{Arc, AtomicU32, Mutex, Rank};
use crate::types::Host;

/// Some of a client's pins. Guards refer to this and not to the client, whose reference count is
/// then not written either. Aligned, so that two shards share no cache line.
#[repr(align(64))]
pub(crate) struct PinShard<H: Host> {
    pub(crate) client: Arc<Client<H>>,
    pub(crate) cursor: ShardCursor,
    count: AtomicU32,
}

impl<H: Host> PinShard<H> {
    /// Finds or makes one of the client's shards. It lasts as long as there is a reference to it.
    pub(crate) fn of(client: &Arc<Client<H>>, index: usize) -> Arc<Self> {
        let mut shards = client.lease.shards.0.lock();
        if let Some(shard) =
            (shards.iter().filter(|it| it.0 == index)).find_map(|it| it.1.upgrade())
        {
            return shard;
        }
        let shard = Arc::new(Self {
            client: client.clone(),
            cursor: ShardCursor::new(index),
            count: AtomicU32::new(0),
        });
        shards.retain(|it| it.0 != index);
        shards.push((index, Arc::downgrade(&shard)));
        shard
    }

    pub(super) fn index(&self) -> usize {
        self.cursor.start()
    }

    /// Counts a request in, unless the client is retired or evicted.
    #[inline]
    pub(crate) fn pin(&self) -> bool {
        self.client.lease.pin(&self.count)
    }

    #[inline]
    pub(crate) fn unpin(&self) {
        self.count.fetch_sub(1, Release);
    }
}

/// A client's shards, with their indexes. A shard is listed before its first pin.
pub(super) struct PinShards<H: Host>(Mutex<Vec<(usize, Weak<PinShard<H>>)>>);

impl<H: Host> PinShards<H> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Rank::Leaf, Vec::new()))
    }

    pub(super) fn all(&self) -> Vec<Arc<PinShard<H>>> {
        self.0
            .lock()
            .iter()
            .filter_map(|it| it.1.upgrade())
            .collect()
    }

    /// Also frees the memory of the shards that have ended.
    pub(super) fn has_pins(&self) -> bool {
        let mut has_pins = false;
        self.0.lock().retain(|(_, shard)| {
            let count = shard.upgrade().map(|it| it.count.load(SeqCst));
            has_pins |= count > Some(0);
            count.is_some()
        });
        // A failed upgrade does not order this thread after the shard's last request.
        fence(Acquire);
        has_pins
    }
}

/// A client that cannot be retired while this lives.
pub(crate) struct Pinned<H: Host>(Arc<PinShard<H>>);

impl<H: Host> Pinned<H> {
    pub(super) fn new(shard: Arc<PinShard<H>>) -> Option<Self> {
        shard.pin().then(|| Self(shard))
    }

    /// Another pin in a shard in which the caller has one. A pin that moved between shards could be
    /// missed in both.
    pub(crate) fn again(shard: &Arc<PinShard<H>>) -> Self {
        shard.count.fetch_add(1, Relaxed);
        Self(shard.clone())
    }

    pub(crate) fn shard(&self) -> &Arc<PinShard<H>> {
        &self.0
    }
}

impl<H: Host> std::ops::Deref for Pinned<H> {
    type Target = Arc<Client<H>>;

    fn deref(&self) -> &Arc<Client<H>> {
        &self.0.client
    }
}

impl<H: Host> Drop for Pinned<H> {
    fn drop(&mut self) {
        self.0.unpin();
    }
}
