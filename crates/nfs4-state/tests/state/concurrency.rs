//! Who waits for whom.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use crate::fixture::*;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<F: Future>(future: F) -> F::Output {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn a_held_open_holds_up_only_its_owner_on_its_file() {
    let server = Server::new();
    let (client, other) = (server.v41("a"), server.v41("b"));
    let held = ready(client.reserve(1, "slow", FILE, READ)).unwrap();
    client.close(client.open("quick", READ).unwrap()).unwrap();
    other.close(other.open("slow", READ).unwrap()).unwrap();
    drop(ready(client.reserve(2, "slow", file(2), READ)).unwrap());
    let mut same = pin!(client.reserve(2, "slow", FILE, WRITE));
    assert!(poll(same.as_mut()).is_pending());
    let first = held.commit().stateid;
    assert_eq!(
        ready(same).unwrap().commit().stateid,
        StateId { seqid: 2, ..first }
    );
}

#[test]
fn an_open_that_waited_for_a_failed_one_starts_anew() {
    let server = Server::new();
    let client = server.v41("a");
    let held = ready(client.reserve(1, "owner", FILE, READ)).unwrap();
    let mut next = pin!(client.reserve(2, "owner", FILE, WRITE));
    assert!(poll(next.as_mut()).is_pending());
    drop(held);
    let stateid = ready(next).unwrap().commit().stateid;
    assert_eq!(
        (stateid.seqid, client.io(stateid, Modes::WRITE)),
        (1, Ok(()))
    );
}

#[test]
fn close_waits_for_an_upgrade_and_io_does_not() {
    let server = Server::new();
    let client = server.v41("a");
    let stateid = client.open("owner", READ).unwrap();
    let upgrade = ready(client.reserve(1, "owner", FILE, WRITE)).unwrap();
    let slot = client.slot(2);
    let mut close = pin!(server.state.close(&slot, stateid, FILE));
    assert!(poll(close.as_mut()).is_pending());
    assert_eq!(client.io(stateid, Modes::READ), Ok(()));
    upgrade.commit();
    assert_eq!(ready(close), Err(Error::OldStateId));
}

#[test]
fn a_retry_waits_for_the_original_and_cancelled_waiters_pass_the_turn_on() {
    let server = Server::new();
    let client = server.v40("a");
    server.open_confirmed(client, READ);
    let original = turn(server.begin_open(client, 3));
    let [mut handed, mut queued, mut last] =
        [(); 3].map(|()| Box::pin(server.state.begin_open(client, b"owner", 3, server.now())));
    for retry in [&mut handed, &mut queued, &mut last] {
        assert!(poll(retry.as_mut()).is_pending());
    }
    drop(queued);
    original.finish(0, "opened");
    assert!(poll(last.as_mut()).is_pending());
    drop(handed);
    assert!(matches!(ready(last), Ok(SeqidOutcome::Replay("opened"))));
}

/// The shard of its client's table that a stateid names.
fn shard(stateid: StateId) -> u8 {
    stateid.other[8] >> 2
}

fn open_in(client: &V41<'_>, slot: u32, inode: u64) -> StateId {
    let reserved = ready(client.reserve(slot, "owner", file(inode), READ));
    reserved.unwrap().commit().stateid
}

#[test]
fn slots_that_open_and_close_files_keep_to_a_shard_each() {
    let server = Server::new();
    let client = server.v41("a");
    let mut used = BTreeSet::new();
    for (slot, inode) in (0..8).cycle().zip(0..80) {
        let open = open_in(&client, slot, inode);
        used.insert((slot, shard(open)));
        ready(server.state.close(&client.slot(slot), open, file(inode))).unwrap();
    }
    let shards = BTreeSet::from_iter(used.iter().map(|&(_, shard)| shard));
    assert_eq!((used.len(), shards.len()), (8, 8));
}

#[test]
fn files_that_one_slot_keeps_open_are_in_different_shards() {
    let server = Server::new();
    let client = server.v41("a");
    let opens = Vec::from_iter((0..64).map(|inode| open_in(&client, 0, inode)));
    assert_eq!(
        BTreeSet::from_iter(opens.iter().copied().map(shard)).len(),
        64
    );
    for (inode, first) in (0..).zip(opens) {
        assert_eq!(open_in(&client, 5, inode), StateId { seqid: 2, ..first });
    }
}

#[test]
fn a_client_with_few_opens_at_a_time_has_few_shards() {
    let server = Server::new();
    let client = server.v41("a");
    let (mut last, mut used) = (open_in(&client, 0, 0), BTreeSet::new());
    for inode in 0..200 {
        let previous = std::mem::replace(&mut last, open_in(&client, 0, inode + 1));
        ready(server.state.close(&client.slot(0), previous, file(inode))).unwrap();
        used.insert(shard(last));
    }
    assert_eq!(used.len(), 2);
}

#[test]
fn racing_threads_never_share_an_exclusive_open_and_leave_nothing() {
    let server = Server::new();
    let (client, inside) = (server.v41("a"), AtomicBool::new(false));
    let race = |slot: u32| {
        for _ in 0..2000 {
            let owner = ["even", "odd"][slot as usize % 2];
            let reservation = match block_on(client.reserve(slot, owner, FILE, EXCLUSIVE)) {
                Ok(reservation) => reservation,
                Err(error) => {
                    assert_eq!(error, Error::ShareDenied);
                    continue;
                }
            };
            assert!(!inside.swap(true, Ordering::SeqCst));
            let stateid = reservation.commit().stateid;
            inside.store(false, Ordering::SeqCst);
            block_on(server.state.close(&client.slot(slot), stateid, FILE)).unwrap();
        }
    };
    thread::scope(|scope| {
        for slot in 0..4 {
            scope.spawn(move || race(slot));
        }
    });
    server
        .state
        .destroy_session(client.session, CONNECTION, None)
        .unwrap();
    server
        .run(server.state.destroy_clientid(client.id, None))
        .unwrap();
    server.assert_empty();
}
