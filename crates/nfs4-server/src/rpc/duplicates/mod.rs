//! The duplicate request cache, which makes a resent call run once.
//!
//! The program decides which calls and replies it keeps. Each shard has a lock of its own. An LRU
//! crate would evict running calls, and would let one address evict another's replies.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use bytes::Bytes;
use crossbeam_utils::CachePadded;
use nfs4_wire::Reader;
use nfs4_wire::record::MARK_SIZE;
use nfs4_wire::rpc::{CallHeader, Credential, ReplyHeader};
use parking_lot::Mutex;
use tokio::sync::oneshot;

const SHARDS: usize = 64;

/// 64 MiB in all.
const BYTES_PER_SHARD: usize = 1 << 20;

/// The memory of an entry besides its reply, in tables that may be half empty.
const ENTRY_BYTES: usize = 2 * (size_of::<(Key, Entry)>() + size_of::<(Instant, Key)>());

/// As long as knfsd keeps a reply.
const LIFETIME: Duration = Duration::from_secs(120);

/// How much of the arguments is hashed: enough for two file handles and two names.
const CHECKED_BYTES: usize = 2048;

pub(super) struct DuplicateCache {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    hasher: RandomState,
}

/// The key has no port, because a client that reconnects may get another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    peer: IpAddr,
    /// An ordinary user on the client must neither read nor forge the replies to the client's
    /// kernel.
    privileged_port: bool,
    xid: u32,
    length: usize,
    checksum: u64,
}

#[derive(Default)]
struct Shard {
    entries: HashMap<Key, Entry>,
    /// The answered entries. Running entries are never evicted; the connections' limits bound them.
    by_peer: BTreeMap<IpAddr, Answered>,
    bytes: usize,
}

#[derive(Default)]
struct Answered {
    oldest_first: VecDeque<(Instant, Key)>,
    bytes: usize,
}

enum Entry {
    Running(Vec<oneshot::Sender<Bytes>>),
    Answered(Bytes),
}

pub(super) enum CacheLookup<'a> {
    First(Original<'a>),
    /// Yields the original's whole reply, or fails if the original ended without one.
    Duplicate(oneshot::Receiver<Bytes>),
}

impl DuplicateCache {
    pub(super) fn new() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| CachePadded::default()).collect(),
            hasher: RandomState::new(),
        }
    }

    /// `identity` is what else tells calls apart. It must cover the sender's protection, so that a
    /// reply goes to nobody else, and never with less protection.
    pub(super) fn key(
        &self,
        peer: SocketAddr,
        call: &CallHeader,
        identity: impl Hash,
        arguments: &Reader,
    ) -> Key {
        // The credential's stamp is left out, because some clients renew it when they resend.
        let caller = match &call.credential {
            Credential::Sys(sys) => Some((&sys.machine_name, sys.uid, sys.gid, &sys.groups)),
            _ => None,
        };
        let body = &arguments.record()[arguments.position()..];
        let leading = &body[..body.len().min(CHECKED_BYTES)];
        let checked = (call.xid, caller, identity, leading);
        Key {
            peer: peer.ip(),
            privileged_port: peer.port() < 1024,
            xid: call.xid,
            length: body.len(),
            checksum: self.hasher.hash_one(checked),
        }
    }

    pub(super) fn look_up(&self, key: Key) -> CacheLookup<'_> {
        let shard = &self.shards[key.checksum as usize % SHARDS];
        let mut locked = shard.lock();
        let Some(entry) = locked.entries.get_mut(&key) else {
            locked.entries.insert(key, Entry::Running(Vec::new()));
            return CacheLookup::First(Original {
                shard,
                key,
                reply: None,
                is_kept: false,
            });
        };
        let (sender, receiver) = oneshot::channel();
        match entry {
            Entry::Running(duplicates) => duplicates.push(sender),
            Entry::Answered(reply) => drop(sender.send(reply.clone())),
        }
        CacheLookup::Duplicate(receiver)
    }

    /// Forgets the replies that are too old.
    pub(super) fn expire(&self, now: Instant) {
        let is_old = |(answered, _): &(Instant, Key)| now.duration_since(*answered) > LIFETIME;
        for shard in &self.shards {
            let mut shard = shard.lock();
            let peers: Vec<_> = shard.by_peer.keys().copied().collect();
            for peer in peers {
                while shard.oldest_of(peer).is_some_and(is_old) {
                    shard.evict_oldest_of(peer);
                }
            }
            if shard.entries.is_empty() {
                *shard = Shard::default();
            }
        }
    }
}

impl Shard {
    fn keep(&mut self, key: Key, reply: Bytes) {
        let own = self.by_peer.entry(key.peer).or_default();
        own.bytes += cost(&reply);
        own.oldest_first.push_back((Instant::now(), key));
        self.bytes += cost(&reply);
        self.entries.insert(key, Entry::Answered(reply));
        while self.bytes > BYTES_PER_SHARD {
            self.evict_oldest_of(self.peer_to_evict(key.peer));
        }
    }

    /// `newcomer` if it has its share already, and otherwise the address that holds the most.
    fn peer_to_evict(&self, newcomer: IpAddr) -> IpAddr {
        let share = BYTES_PER_SHARD / self.by_peer.len();
        let own = self.by_peer.get(&newcomer);
        if own.is_some_and(|own| own.bytes > share && own.oldest_first.len() > 1) {
            return newcomer;
        }
        let largest = self.by_peer.iter().max_by_key(|(_, it)| it.bytes);
        largest.map_or(newcomer, |(&peer, _)| peer)
    }

    fn oldest_of(&self, peer: IpAddr) -> Option<&(Instant, Key)> {
        self.by_peer.get(&peer)?.oldest_first.front()
    }

    fn evict_oldest_of(&mut self, peer: IpAddr) {
        let Some(own) = self.by_peer.get_mut(&peer) else {
            return;
        };
        if let Some((_, key)) = own.oldest_first.pop_front()
            && let Some(Entry::Answered(reply)) = self.entries.remove(&key)
        {
            own.bytes -= cost(&reply);
            self.bytes -= cost(&reply);
        }
        match own.oldest_first.len() {
            0 => _ = self.by_peer.remove(&peer),
            left if left < own.oldest_first.capacity() / 4 => own.oldest_first.shrink_to(2 * left),
            _ => {}
        }
    }
}

/// The first copy of a call. Its duplicates wait until this is dropped.
pub(super) struct Original<'a> {
    shard: &'a Mutex<Shard>,
    key: Key,
    reply: Option<Bytes>,
    is_kept: bool,
}

impl Original<'_> {
    /// Waiting duplicates get the reply in any case. `may_cache` decides whether later ones do.
    /// `reply` must be a copy, which keeps no larger buffer alive.
    pub(super) fn finish(mut self, reply: Bytes, may_cache: impl FnOnce(Reader) -> bool) {
        let mut results = Reader::new(reply.slice(MARK_SIZE..));
        let may_cache = results.get::<ReplyHeader>().is_err() || may_cache(results);
        // One large reply must not empty its shard.
        self.is_kept = may_cache && cost(&reply) <= BYTES_PER_SHARD / 4;
        self.reply = Some(reply);
    }
}

impl Drop for Original<'_> {
    fn drop(&mut self) {
        let kept = self.reply.clone().filter(|_| self.is_kept);
        let mut shard = self.shard.lock();
        let running = shard.entries.remove(&self.key);
        if let Some(reply) = kept {
            shard.keep(self.key, reply);
        }
        drop(shard);
        if let (Some(Entry::Running(duplicates)), Some(reply)) = (running, &self.reply) {
            for duplicate in duplicates {
                let _ = duplicate.send(reply.clone());
            }
        }
    }
}

fn cost(reply: &Bytes) -> usize {
    ENTRY_BYTES + reply.len()
}
