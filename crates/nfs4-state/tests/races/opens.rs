//! OPEN and CLOSE against each other, and against I/O.

use std::pin::pin;
use std::task::{Context, Waker};

use crate::peer::*;
use crate::server::*;

/// The two slots have different shards. Fails unless `StateidTable::find_or_add_open` holds its
/// shard while the file lists the open.
#[test]
fn open_against_open_by_one_owner() {
    explore(|server| {
        let peer = server.peer("a");
        let (read, write) = server.race(|| peer.open(READ).unwrap(), || peer.open(WRITE).unwrap());
        assert_eq!(read.other, write.other);
        assert_eq!(read.seqid + write.seqid, 1 + 2);
        let shares: Vec<_> = server
            .state
            .clients()
            .list_opens()
            .iter()
            .map(|it| it.share)
            .collect();
        assert_eq!(shares, [BOTH]);
    });
}

/// Fails unless `StateidTable::count_within_limit` counts before it checks.
#[test]
fn open_against_open_for_the_last_place() {
    let mut config = Config::new(1, [7; 16]);
    config.limits.opens = 1;
    explore_with(config, Vec::new(), PlannedStop::default(), |server| {
        let (state, peer) = (&server.state, server.peer("a"));
        let open = |inode| {
            let (slot, file) = (peer.slot()?, FileKey { inode, ..FILE });
            server.wait(async {
                let admission = state.admit_open(&slot, b"owner", Claim::New).await?;
                state
                    .reserve(&admission, file, READ)
                    .await
                    .map(|it| it.commit())
            })
        };
        let (one, other) = server.race(|| open(1), || open(2));
        // A refusal leaves its place free.
        let granted = [one, other, open(3)].into_iter().flatten();
        assert_eq!(granted.count(), 1);
    });
}

/// The file may still list an open that its shard no longer has.
#[test]
fn open_against_close_by_one_owner() {
    explore(|server| {
        let peer = server.peer("a");
        let first = StateId {
            seqid: 0,
            ..peer.open(READ).unwrap()
        };
        let (_, second) = server.race(|| peer.close(first).unwrap(), || peer.open(WRITE).unwrap());
        let is_new = second.other != first.other;
        assert_eq!(peer.write(second).is_ok(), is_new);
        let third = peer.open(READ).unwrap();
        assert_eq!(third.other == second.other, is_new);
        assert_eq!(server.state.clients().counts().opens, 1);
    });
}

/// Fails without the open's async mutex in `reserve`.
#[test]
fn open_against_a_failing_open_by_one_owner() {
    explore(|server| {
        let peer = server.peer("a");
        let (open, ()) = server.race(
            || peer.open(WRITE).unwrap(),
            || peer.open_with(Claim::New, READ, |_, it| drop(it)).unwrap(),
        );
        assert_eq!(peer.write(open), Ok(()));
        let denying_reads = Share::new(Modes::WRITE, Modes::READ);
        server.peer("b").open(denying_reads).unwrap();
    });
}

/// Fails without a dropped waiter passing the async mutex on.
#[test]
fn open_against_an_open_that_is_dropped_as_it_waits() {
    explore(|server| {
        let peer = server.peer("a");
        let slot = peer.slot().unwrap();
        let admission = server
            .wait(server.state.admit_open(&slot, b"owner", Claim::New))
            .unwrap();
        let start_and_drop = || {
            let reserving = pin!(server.state.reserve(&admission, FILE, WRITE));
            drop(reserving.poll(&mut Context::from_waker(Waker::noop())));
        };
        let (open, ()) = server.race(|| peer.open(READ).unwrap(), start_and_drop);
        assert_eq!(peer.write(open), Err(Error::OpenMode));
        peer.close(open).unwrap();
    });
}

/// Fails without the owner's async mutex.
#[test]
fn open_against_its_retry_in_4_0() {
    explore(|server| {
        let client = server.client_4_0("a");
        let open = || server.open_4_0(client, Claim::New).unwrap();
        let (one, other) = server.race(open, open);
        assert_eq!(one, other);
    });
}

/// Fails without the rule that a file with no users cannot be joined.
#[test]
fn open_against_the_last_close() {
    explore(|server| {
        let (leaver, comer) = (server.peer("a"), server.peer("b"));
        let open = leaver.open(READ).unwrap();
        server.race(|| leaver.close(open).unwrap(), || comer.open(READ).unwrap());
        assert_eq!(leaver.open(EXCLUSIVE), Err(Error::ShareDenied));
    });
}

/// Fails without the open's async mutex in `Requester::acquire_open`.
#[test]
fn close_against_write_and_close() {
    explore(|server| {
        let peer = server.peer("a");
        let open = peer.open(BOTH).unwrap();
        let close_and_write = || {
            let closed = peer.close(open);
            // Whichever CLOSE it was, one has taken effect.
            assert_eq!(peer.write(open), Err(Error::BadStateId));
            closed
        };
        let (one, other) = server.race(close_and_write, || {
            assert!(matches!(peer.write(open), Ok(()) | Err(Error::BadStateId)));
            close_and_write()
        });
        assert_ne!(one.is_ok(), other.is_ok());
        assert_eq!(server.state.clients().counts().files, 0);
    });
}
