use nfs4_wire::{Status, record};
use tokio::sync::oneshot::error::TryRecvError;

use super::*;
use crate::rpc::tests::null_call;

const PEER: &str = "127.0.0.1:700";

fn key_of(cache: &DuplicateCache, peer: &str, xid: u32) -> Key {
    let arguments = Reader::new("arguments".into());
    cache.key(peer.parse().unwrap(), &null_call(xid), (), &arguments)
}

fn look_up(cache: &DuplicateCache, xid: u32) -> CacheLookup<'_> {
    cache.look_up(key_of(cache, PEER, xid))
}

fn first(cache: &DuplicateCache, xid: u32) -> Original<'_> {
    match look_up(cache, xid) {
        CacheLookup::First(original) => original,
        CacheLookup::Duplicate(_) => panic!("{xid} is known"),
    }
}

fn duplicate(cache: &DuplicateCache, xid: u32) -> oneshot::Receiver<Bytes> {
    match look_up(cache, xid) {
        CacheLookup::First(_) => panic!("{xid} is unknown"),
        CacheLookup::Duplicate(reply) => reply,
    }
}

fn reply(status: Status, padding: usize) -> Bytes {
    let mut writer = record::begin();
    writer.put(&ReplyHeader::success(0));
    writer.put(&status);
    writer.put_fixed(&vec![0; padding]);
    record::finish(writer).concat().into()
}

#[test]
fn of_the_port_only_its_privilege_counts() {
    let cache = DuplicateCache::new();
    let key = |peer| key_of(&cache, peer, 1);
    assert_eq!(key(PEER), key("127.0.0.1:1023"));
    assert_ne!(key(PEER), key("127.0.0.1:1024"));
}

#[test]
fn a_reply_that_may_not_be_cached_still_reaches_waiting_duplicates() {
    let cache = DuplicateCache::new();
    for status in [Status::DELAY, Status::GRACE, Status::NOENT] {
        let original = first(&cache, 1);
        let mut waiting = duplicate(&cache, 1);
        assert_eq!(waiting.try_recv(), Err(TryRecvError::Empty));
        let may_cache = |mut it: Reader| it.get::<Status>().unwrap() == Status::NOENT;
        original.finish(reply(status, 0), may_cache);
        assert_eq!(waiting.try_recv().unwrap(), reply(status, 0));
    }
    let kept = duplicate(&cache, 1).try_recv().unwrap();
    assert_eq!(kept, reply(Status::NOENT, 0));
}

#[test]
fn an_original_without_a_reply_releases_its_duplicates() {
    let cache = DuplicateCache::new();
    let original = first(&cache, 1);
    let mut waiting = duplicate(&cache, 1);
    drop(original);
    assert_eq!(waiting.try_recv(), Err(TryRecvError::Closed));
    first(&cache, 1);
}

#[test]
fn replies_expire_and_running_requests_do_not() {
    let cache = DuplicateCache::new();
    first(&cache, 1).finish(reply(Status::OK, 0), |_| true);
    let _running = first(&cache, 2);
    cache.expire(Instant::now());
    duplicate(&cache, 1);
    cache.expire(Instant::now() + 2 * LIFETIME);
    first(&cache, 1);
    duplicate(&cache, 2);
}

#[test]
fn a_full_shard_drops_its_oldest_reply() {
    let cache = DuplicateCache::new();
    let shard_of = |xid| key_of(&cache, PEER, xid).checksum as usize % SHARDS;
    let xids: Vec<u32> = (0..).filter(|&xid| shard_of(xid) == 0).take(6).collect();
    for &xid in &xids[..5] {
        first(&cache, xid).finish(reply(Status::OK, BYTES_PER_SHARD / 5), |_| true);
    }
    first(&cache, xids[5]).finish(reply(Status::OK, BYTES_PER_SHARD), |_| true);
    let kept = |&xid| matches!(look_up(&cache, xid), CacheLookup::Duplicate(_));
    let kept: Vec<bool> = xids.iter().map(kept).collect();
    assert_eq!(kept, [false, true, true, true, true, false]);
}

#[test]
fn a_flood_from_one_address_drops_only_its_own_replies() {
    let cache = DuplicateCache::new();
    let of_other = || cache.look_up(key_of(&cache, "127.0.0.2:700", 1));
    if let CacheLookup::First(original) = of_other() {
        original.finish(reply(Status::OK, 0), |_| true);
    }
    let flood = reply(Status::OK, BYTES_PER_SHARD / 5);
    for xid in 0..32 * SHARDS as u32 {
        first(&cache, xid).finish(flood.clone(), |_| true);
    }
    assert!(matches!(of_other(), CacheLookup::Duplicate(_)));
}
