//! Byte-range locks and their stateids (RFC 8881 sections 9.2 to 9.5, RFC 7530 section 9.1.7).

use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

const END: u64 = u64::MAX;

fn held(server: &Server) -> Vec<(u64, u64, LockKind)> {
    let locks = server.state.clients().list_locks().into_iter();
    let mut all: Vec<_> = locks
        .map(|it| (it.range.first(), it.range.last(), it.kind))
        .collect();
    all.sort_unstable();
    all
}

/// The first ten bytes, as a local program finds them.
fn mirrored(server: &Server) -> String {
    let file = server.state.file(FILE).unwrap();
    let letter = |offset| match file.mirrored(offset) {
        None => '.',
        Some(Read) => 'r',
        Some(Write) => 'w',
    };
    (0..10).map(letter).collect()
}

#[test]
fn an_unlock_splits_a_range_and_a_lock_merges_it_again() {
    for minor in MINORS {
        let server = Server::new();
        let a = server.peer(minor, "a");
        let (_, first) = a.hold(bytes(0, 9), Write);
        let second = a.unlock(first, FILE, bytes(3, 5)).unwrap();
        assert_eq!(held(&server), [(0, 2, Write), (6, 9, Write)]);
        let third = a.lock_as(Locker::Existing(second), &lock_request(bytes(3, 5), Write));
        assert_eq!(third, Ok(Ok(StateId { seqid: 3, ..first })));
        assert_eq!(held(&server), [(0, 9, Write)]);
        assert_eq!(a.unlock(second, FILE, Range::ALL), Err(Error::OldStateId));
    }
}

#[test]
fn an_upgrade_needs_the_bytes_alone_and_a_downgrade_lets_readers_in() {
    for minor in MINORS {
        let server = Server::new();
        let (a, b) = (server.peer(minor, "a"), server.peer(minor, "b"));
        let (mine, _) = a.hold(bytes(0, 9), Read);
        let (theirs, _) = b.hold(bytes(8, 9), Read);
        let conflict = a
            .lock(mine, &lock_request(bytes(0, 8), Write))
            .unwrap()
            .unwrap_err();
        assert_eq!(
            (conflict.range, conflict.kind, conflict.owner),
            (bytes(8, 9), Read, Some(b.owner("locker")))
        );
        assert_eq!(held(&server), [(0, 9, Read), (8, 9, Read)]);
        a.lock(mine, &lock_request(bytes(2, 4), Write))
            .unwrap()
            .unwrap();
        assert_eq!(
            held(&server),
            [(0, 1, Read), (2, 4, Write), (5, 9, Read), (8, 9, Read)]
        );
        assert!(
            b.lock(theirs, &lock_request(bytes(4, 4), Read))
                .unwrap()
                .is_err()
        );
        a.lock(mine, &lock_request(bytes(2, 4), Read))
            .unwrap()
            .unwrap();
        b.lock(theirs, &lock_request(bytes(4, 4), Read))
            .unwrap()
            .unwrap();
        assert_eq!(held(&server), [(0, 9, Read), (4, 4, Read), (8, 9, Read)]);
    }
}

#[test]
fn a_length_of_zero_or_past_the_last_offset_is_invalid() {
    assert_eq!(Range::new(5, 0), Err(Error::Inval));
    assert_eq!(Range::new(2, END - 1), Err(Error::Inval));
    assert_eq!(Range::new(1, END - 1), Ok(bytes(1, END - 1)));
    assert_eq!(Range::new(END, END), Ok(bytes(END, END)));
    assert_eq!(
        (bytes(1, END - 1).length(), bytes(7, END).length()),
        (END - 1, END)
    );
}

#[test]
fn ranges_split_and_merge_at_the_last_offset() {
    let server = Server::new();
    let a = server.peer(Minor::V41, "a");
    let (open, lock) = a.hold(Range::ALL, Write);
    a.unlock(lock, FILE, bytes(1, END - 1)).unwrap();
    assert_eq!(held(&server), [(0, 0, Write), (END, END, Write)]);
    let lock = a
        .lock(open, &lock_request(bytes(END - 1, END - 1), Write))
        .unwrap()
        .unwrap();
    assert_eq!(held(&server), [(0, 0, Write), (END - 1, END, Write)]);
    a.unlock(lock, FILE, bytes(END, END)).unwrap();
    let file = server.state.file(FILE).unwrap();
    assert_eq!(
        (file.mirrored(END - 1), file.mirrored(END)),
        (Some(Write), None)
    );
}

#[test]
fn lockt_sees_other_owners_even_of_the_same_client() {
    for minor in MINORS {
        let server = Server::new();
        let a = server.peer(minor, "a");
        a.hold(bytes(2, 3), Read);
        let test = |owner, kind| a.test_lock(owner, FILE, (Range::ALL, kind)).unwrap();
        assert_eq!((test("locker", Write), test("other", Read)), (None, None));
        assert_eq!(test("other", Write).unwrap().range, bytes(2, 3));
    }
}

#[test]
fn a_write_lock_and_a_write_need_an_open_for_writing() {
    let server = Server::new();
    let a = server.peer(Minor::V41, "a");
    let open = a.open(READ).unwrap();
    assert_eq!(
        a.lock(open, &lock_request(Range::ALL, Write)),
        Err(Error::OpenMode)
    );
    assert_eq!(server.state.clients().counts().lock_stateids, 0);
    let lock = a
        .lock(open, &lock_request(Range::ALL, Read))
        .unwrap()
        .unwrap();
    assert_eq!(a.io(lock, FILE, Modes::READ), Ok(()));
    assert_eq!(a.io(lock, FILE, Modes::WRITE), Err(Error::OpenMode));
}

#[test]
fn the_mirror_holds_exactly_the_union() {
    let server = Server::new();
    let (a, b) = (server.peer(Minor::V40, "a"), server.peer(Minor::V41, "b"));
    let (open, _) = a.hold(bytes(0, 7), Read);
    let (_, theirs) = b.hold(bytes(3, 8), Read);
    let mine = a
        .lock(open, &lock_request(bytes(1, 1), Write))
        .unwrap()
        .unwrap();
    assert_eq!(mirrored(&server), "rwrrrrrrr.");
    let theirs = b.unlock(theirs, FILE, bytes(5, 6)).unwrap();
    assert_eq!(mirrored(&server), "rwrrrrrrr.");
    a.unlock(mine, FILE, bytes(2, 5)).unwrap();
    assert_eq!(mirrored(&server), "rw.rr.rrr.");
    a.close(open, FILE).unwrap();
    assert_eq!(mirrored(&server), "...rr..rr.");
    b.unlock(theirs, FILE, Range::ALL).unwrap();
    assert_eq!(mirrored(&server), "..........");
}

#[test]
fn what_the_mirror_refuses_is_not_locked() {
    let server = Server::new();
    let a = server.peer(Minor::V41, "a");
    let open = a.open(BOTH).unwrap();
    let file = server.state.file(FILE).unwrap();
    *file.refusal.lock().unwrap() = Some(Some((bytes(4, 5), Read)));
    let conflict = a
        .lock(open, &lock_request(Range::ALL, Write))
        .unwrap()
        .unwrap_err();
    assert_eq!((conflict.range, conflict.owner), (bytes(4, 5), None));
    *file.refusal.lock().unwrap() = Some(None);
    assert_eq!(
        a.lock(open, &lock_request(Range::ALL, Write)),
        Err(Error::Delay)
    );
    assert_eq!(
        (held(&server), server.state.clients().counts().lock_stateids),
        (vec![], 0)
    );
}

#[test]
fn a_lock_owner_has_its_own_seqids() {
    let server = Server::new();
    let a = server.peer(Minor::V40, "a");
    let (open, lock) = a.hold(bytes(0, 9), Write);
    for wrong in [0, 3, a.next_seqid(open)] {
        assert_eq!(server.begin(lock, wrong).err(), Some(Error::BadSeqId));
    }
    turn(server.begin(lock, 2)).finish(Error::Denied.code(), "denied");
    assert!(matches!(
        server.begin(lock, 2),
        Ok(SeqidOutcome::Replay("denied"))
    ));
    let mut again = turn(server.begin(open, a.next_seqid(open)));
    let mut join = |seqid| {
        ready(
            server
                .state
                .join_lock_owner(&mut again, &a.owner("locker"), seqid),
        )
    };
    assert_eq!((join(9), join(3)), (Err(Error::BadSeqId), Ok(())));
}

#[test]
fn a_turn_serves_only_its_own_kind_of_stateid() {
    let server = Server::new();
    let a = server.peer(Minor::V40, "a");
    let (open, lock) = a.hold(Range::ALL, Write);
    assert_eq!(a.unlock(open, FILE, Range::ALL), Err(Error::BadStateId));
    assert_eq!(a.close(lock, FILE), Err(Error::BadStateId));
    assert_eq!(
        a.lock(lock, &lock_request(Range::ALL, Read)),
        Err(Error::BadStateId)
    );
    assert_eq!(held(&server), [(0, END, Write)]);
}

#[test]
fn release_lockowner_and_free_stateid_wait_for_the_last_unlock() {
    for minor in MINORS {
        let server = Server::new();
        let a = server.peer(minor, "a");
        let (_, lock) = a.hold(bytes(0, 1), Write);
        let lock = a.unlock(lock, FILE, bytes(0, 0)).unwrap();
        assert_eq!(a.free(lock, "locker"), Err(Error::LocksHeld));
        let lock = a.unlock(lock, FILE, bytes(1, 1)).unwrap();
        assert_eq!(a.io(lock, FILE, Modes::READ), Ok(()));
        assert_eq!(a.free(lock, "locker"), Ok(()));
        assert_eq!(a.io(lock, FILE, Modes::READ), Err(Error::BadStateId));
        let counts = server.state.clients().counts();
        assert_eq!(
            (counts.stateids, counts.owners),
            (1, usize::from(a.v41.is_none()))
        );
    }
}

#[test]
fn close_ends_the_locks_of_its_open_and_no_others() {
    for minor in MINORS {
        let server = Server::new();
        let (a, b) = (server.peer(minor, "a"), server.peer(minor, "b"));
        let (open, lock) = a.hold(bytes(0, 1), Write);
        b.hold(bytes(2, 3), Write);
        a.close(open, FILE).unwrap();
        assert_eq!(held(&server), [(2, 3, Write)]);
        assert_eq!(a.unlock(lock, FILE, Range::ALL), Err(Error::BadStateId));
    }
}
