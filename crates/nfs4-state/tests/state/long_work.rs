//! Work that may take long is left to threads that may wait, and holds no mutex meanwhile.

use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

const MANY: u64 = 300;

fn deferring() -> Server {
    Server::new().restart_with(|config| config.defer_long_work = true)
}

/// Locks every fourth byte from `first`, and gives the stateids of the open and the lock.
fn hold_many(peer: &Peer<'_>, first: u64) -> (StateId, StateId) {
    let open = peer.open(BOTH).unwrap();
    let lock = |at| {
        peer.lock(open, &lock_request(bytes(at, at), Write))
            .unwrap()
    };
    let locks = Vec::from_iter((0..MANY).map(|index| lock(first + 4 * index).unwrap()));
    (open, *locks.last().unwrap())
}

fn update_mirror(server: &Server) {
    assert_eq!(server.events(), [Event::UpdateMirror(FILE)]);
    drop(ready(server.state.update_mirror(FILE)));
}

#[test]
fn a_thread_that_may_not_wait_changes_nothing_in_a_file_with_many_ranges() {
    let server = deferring();
    let peer = server.peer(Minor::V41, "a");
    let (open, lock) = hold_many(&peer, 0);
    without_waiting(|| {
        let further = peer.lock(open, &lock_request(bytes(2, 2), Write));
        assert_eq!(further, Err(Error::WouldBlock));
        assert_eq!(peer.unlock(lock, FILE, bytes(0, 0)), Err(Error::WouldBlock));
        assert_eq!(peer.close(open, FILE), Err(Error::WouldBlock));
    });
    assert_eq!(server.state.clients().list_locks().len() as u64, MANY);
}

#[test]
fn a_file_with_few_ranges_needs_no_such_thread() {
    let server = deferring();
    let peer = server.peer(Minor::V41, "a");
    let open = peer.open(BOTH).unwrap();
    without_waiting(|| {
        let lock = peer
            .lock(open, &lock_request(bytes(0, 9), Write))
            .unwrap()
            .unwrap();
        peer.unlock(lock, FILE, bytes(2, 2)).unwrap();
        peer.close(open, FILE).unwrap();
    });
    assert_eq!(server.events(), []);
}

#[test]
fn ranges_with_nothing_between_them_are_unlocked_in_one_call() {
    let server = deferring();
    let peer = server.peer(Minor::V41, "a");
    let (open, _) = hold_many(&peer, 0);
    let file = server.state.file(FILE).unwrap();
    peer.close(open, FILE).unwrap();
    assert_eq!(file.mirrored(0), Some(Write));
    update_mirror(&server);
    assert!((0..4 * MANY).all(|at| file.mirrored(at).is_none()));
    assert_eq!(
        (
            file.unlocks.load(Relaxed),
            server.state.clients().counts().files
        ),
        (1, 0)
    );
}

#[test]
fn a_busy_mirror_holds_up_only_the_granting_of_its_files_locks() {
    let server = deferring();
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V41, name));
    let ((open, _), (other_open, _)) = (hold_many(&a, 0), hold_many(&b, 2));
    let guard = ready(server.state.update_mirror(FILE)).unwrap();
    let file = guard.file();

    a.close(open, FILE).unwrap();
    a.open(BOTH).unwrap();
    server.state.tick(server.now());
    let (slot, request) = (b.slot().unwrap(), lock_request(bytes(0, 0), Read));
    let locker = Locker::New {
        open: other_open,
        owner: b"locker",
    };
    let mut lock = pin!(server.state.lock(&slot, locker, &request));
    assert!(poll(lock.as_mut()).is_pending());
    drop(guard);
    assert!(matches!(ready(lock), Ok(Locked::Granted(_))));
    update_mirror(&server);
    let mirrored = [0, 2, 4, 6].map(|at| file.mirrored(at));
    assert_eq!(mirrored, [Some(Read), Some(Write), None, Some(Write)]);
}

#[test]
fn a_lock_or_an_unlock_over_many_ranges_takes_them_all() {
    for kind in [Some(Read), Some(Write), None] {
        let server = deferring();
        let peer = server.peer(Minor::V41, "a");
        let ((open, lock), range) = (hold_many(&peer, 0), bytes(1, 4 * MANY));
        let changed = match kind {
            Some(kind) => peer
                .lock(open, &lock_request(range, kind))
                .unwrap()
                .unwrap(),
            None => peer.unlock(lock, FILE, range).unwrap(),
        };
        assert_eq!(changed.seqid, lock.seqid + 1);
        drop(ready(server.state.update_mirror(FILE)));
        let file = server.state.file(FILE).unwrap();
        assert!((1..=4 * MANY).all(|at| file.mirrored(at) == kind));
        let left = if kind == Some(Read) { 2 } else { 1 };
        assert_eq!(server.state.clients().list_locks().len(), left);
    }
}

#[test]
fn an_unlock_beside_a_lock_that_is_being_mirrored_does_not_refuse_it() {
    let server = Rc::new(deferring());
    let peer = server.peer(Minor::V41, "a");
    let (_, lock) = hold_many(&peer, 0);
    let (slot, other) = (peer.v41.as_ref().unwrap().slot(1), Rc::clone(&server));
    after_mirroring(move || {
        other.state.unlock(&slot, lock, FILE, bytes(4, 4)).unwrap();
    });
    let downgraded = peer.lock_as(Locker::Existing(lock), &lock_request(bytes(0, 0), Read));
    assert_eq!(downgraded.unwrap().unwrap().seqid, lock.seqid + 2);
    update_mirror(&server);
    let file = server.state.file(FILE).unwrap();
    assert_eq!([0, 4].map(|at| file.mirrored(at)), [Some(Read), None]);
}

#[test]
fn a_lock_that_is_refused_after_it_was_mirrored_leaves_the_mirror_as_it_was() {
    for (held, asked) in [(Write, Read), (Read, Write)] {
        let server = Rc::new(deferring());
        let peer = server.peer(Minor::V41, "a");
        let (open, _) = hold_many(&peer, 100);
        peer.lock(open, &lock_request(bytes(2, 3), held))
            .unwrap()
            .unwrap();
        // The owner keeps its ranges when this second open of its client is closed.
        let client = peer.v41.as_ref().unwrap();
        let second = client.open("second", BOTH).unwrap();
        let lock = peer.lock(second, &lock_request(bytes(50, 50), Read));
        let (slot, other) = (client.slot(1), Rc::clone(&server));
        after_mirroring(move || {
            ready(other.state.close(&slot, second, FILE)).unwrap();
        });
        let locker = Locker::Existing(lock.unwrap().unwrap());
        let refused = peer.lock_as(locker, &lock_request(bytes(0, 5), asked));
        assert_eq!(refused, Err(Error::BadStateId));
        drop(ready(server.state.update_mirror(FILE)));
        let file = server.state.file(FILE).unwrap();
        let mirrored = [1, 2, 3, 4].map(|at| file.mirrored(at));
        assert_eq!(mirrored, [None, Some(held), Some(held), None]);
    }
}

#[test]
fn a_slow_mirror_that_cannot_take_a_lock_delays_it_and_keeps_the_others() {
    let server = deferring();
    let peer = server.peer(Minor::V41, "a");
    let (_, lock) = hold_many(&peer, 0);
    let file = server.state.file(FILE).unwrap();
    let mirrored = || [0, 1, 2].map(|at| file.mirrored(at));
    let before = mirrored();
    let ask = || peer.lock_as(Locker::Existing(lock), &lock_request(bytes(0, 2), Read));
    *file.refusal.lock().unwrap() = Some(None);
    assert_eq!(ask(), Err(Error::Delay));
    *file.refusal.lock().unwrap() = None;
    assert_eq!(mirrored(), before);
    ask().unwrap().unwrap();
    assert_eq!(mirrored(), [Some(Read); 3]);
}

#[test]
fn room_for_an_open_can_outlast_its_client() {
    let server = Server::new();
    let peer = server.peer(Minor::V40, "a");
    let Ok(SeqidOutcome::New(turn)) =
        ready(server.state.begin_open(peer.id, b"o", 1, server.now()))
    else {
        panic!("a first OPEN is no retry");
    };
    let mut admission = server
        .run(server.state.admit_open(&turn, b"o", Claim::New))
        .unwrap();
    ready(server.state.prepare_to_create(&mut admission, READ)).unwrap();
    turn.finish(Error::Inval.code(), "refused");
    server.connect(Minor::V40, named("a", 2), 1);
}

#[test]
fn no_request_takes_a_client_apart() {
    for minor in MINORS {
        for way in ["reboot", "conflict"] {
            let server = deferring();
            let old = server.peer(minor, "a");
            old.hold(Range::ALL, Write);
            let new = if way == "reboot" {
                server.connect(minor, named("a", 2), 1)
            } else {
                server.pass(LEASE + 1);
                server.returning(minor, "b")
            };
            new.complete().unwrap();
            let open = new.open(BOTH).unwrap();
            let lock = || new.lock(open, &lock_request(Range::ALL, Write));
            assert_eq!(lock(), Err(Error::Delay));
            assert!(server.events().contains(&Event::TearDown(old.id)));
            assert_eq!(server.state.clients().counts().opens, 2);
            server.state.clients().tear_down(old.id);
            assert!(lock().unwrap().is_ok());
            assert_eq!(server.state.clients().counts().opens, 1);
        }
    }
}

#[test]
fn an_eviction_ends_when_the_state_has_gone() {
    let server = deferring();
    let peer = server.peer(Minor::V40, "a");
    for inode in 0..2000 {
        peer.claim(file(inode), EXCLUSIVE, Claim::New).unwrap();
    }
    let mut eviction = pin!(server.state.clients().evict(peer.id, server.now()));
    assert!(poll(eviction.as_mut()).is_pending());
    server.settle();
    assert!(poll(eviction.as_mut()).is_pending());
    server.state.clients().tear_down(peer.id);
    assert_eq!(ready(eviction), Ok(()));
    server.assert_empty();
}

#[test]
fn a_file_s_ranges_are_read_under_its_mutex_only_while_they_are_few() {
    let server = deferring();
    let peer = server.peer(Minor::V41, "a");
    peer.hold(bytes(1, 1), Read);
    let file = server.state.file(FILE).unwrap();
    let few = || file.with_few_locked_ranges(|all| Vec::from_iter(all));
    assert_eq!(few(), Some(vec![(bytes(1, 1), Read)]));
    assert!(!server.state.is_mirror_slow(&file));

    hold_many(&peer, 4);
    assert_eq!(few(), None);
    assert!(server.state.is_mirror_slow(&file));
    let guard = ready(server.state.update_mirror(FILE)).unwrap();
    assert_eq!(guard.locked_ranges().count() as u64, MANY + 1);
    assert!(guard.locks().any(|it| it == (peer.id, bytes(1, 1), Read)));
}

#[test]
fn a_late_update_of_the_mirror_keeps_another_owner_s_lock_within_the_released_range() {
    let server = deferring();
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V41, name));
    let (_, lock) = a.hold(bytes(0, 9), Read);
    let file = server.state.file(FILE).unwrap();
    file.mirror_may_wait.store(true, Relaxed);
    b.hold(bytes(4, 5), Read);
    a.unlock(lock, FILE, bytes(0, 9)).unwrap();
    update_mirror(&server);
    assert_eq!(
        [3, 4, 6].map(|at| file.mirrored(at)),
        [None, Some(Read), None]
    );
}

#[test]
fn of_two_locks_that_wait_for_the_mirror_the_second_is_denied() {
    let server = deferring();
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V41, name));
    let [one, other] = [&a, &b].map(|it| Locker::New {
        open: it.open(BOTH).unwrap(),
        owner: b"locker",
    });
    let file = server.state.file(FILE).unwrap();
    file.mirror_may_wait.store(true, Relaxed);
    let guard = ready(server.state.update_mirror(FILE));
    let (slots, request) = (
        [&a, &b].map(|it| it.slot().unwrap()),
        lock_request(Range::ALL, Write),
    );
    let mut first = pin!(server.state.lock(&slots[0], one, &request));
    let mut second = pin!(server.state.lock(&slots[1], other, &request));
    assert!(poll(first.as_mut()).is_pending() && poll(second.as_mut()).is_pending());
    drop(guard);
    assert!(matches!(ready(first), Ok(Locked::Granted(_))));
    assert!(matches!(ready(second), Ok(Locked::Denied(_))));
}

#[test]
fn a_server_can_wait_for_the_locks_of_a_client_that_has_gone() {
    let server = deferring();
    let peer = server.peer(Minor::V41, "a");
    peer.hold(Range::ALL, Write);
    let clients = server.state.clients();
    ready(clients.lockers_torn_down(FILE));
    server.pass(LEASE + 1);
    assert!(clients.expire(peer.id, server.now()));
    let mut gone = pin!(clients.lockers_torn_down(FILE));
    assert!(poll(gone.as_mut()).is_pending());
    clients.tear_down(peer.id);
    ready(gone);
    assert!(clients.list_locks().is_empty());
}
