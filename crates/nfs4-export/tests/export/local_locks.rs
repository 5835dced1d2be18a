//! The mirror of byte-range locks, against a local descriptor's.

use crate::fixture::*;
use crate::lease_fixture::*;
use nfs4_export::*;
use nix::fcntl::{FcntlArg, fcntl};
use std::fs::{self, File};

fn read(first: u64, last: u64) -> LockedRange {
    LockedRange {
        first,
        last,
        write: false,
    }
}

fn write(first: u64, last: u64) -> LockedRange {
    LockedRange {
        write: true,
        ..read(first, last)
    }
}

fn lock_locally(file: &File, kind: i32, start: i64, length: i64) -> bool {
    let lock = libc::flock {
        l_type: kind as _,
        l_whence: 0,
        l_start: start,
        l_len: length,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).is_ok()
}

/// Those of the first ten bytes that a local program could not lock.
fn refused(served: &LeaseFixture, kind: i32) -> Vec<i64> {
    let file = served.open_locally("f", true).unwrap();
    Vec::from_iter((0..10).filter(|&byte| !lock_locally(&file, kind, byte, 1)))
}

/// A file with no descriptor open, and locks prepared for it.
fn prepared(served: &LeaseFixture, access: OpenAccess) -> (Node, LocalLocks) {
    fs::write(served.path("f"), "").unwrap();
    chmod(&served.path("f"), 0o666);
    let (node, locks) = (served.find("f").unwrap(), LocalLocks::default());
    let prepare = |wait| served.prepare_locks(&locks, &node, access, wait);
    assert_eq!(prepare(Wait::Never), Err(Error::WouldBlock));
    assert_eq!(prepare(may_wait().into()), Ok(()));
    assert_eq!(prepare(Wait::Never), Ok(()));
    (node, locks)
}

#[test]
fn mirrored_locks_exclude_local_ones_until_dropped() {
    let served = LeaseFixture::new();
    let (node, locks) = prepared(&served, OpenAccess::Read);
    locks.lock(read(1, 5)).unwrap();
    locks.unlock(3, 4);
    assert_eq!(refused(&served, libc::F_WRLCK), [1, 2, 5]);
    let upgraded = served.prepare_locks(&locks, &node, OpenAccess::Write, may_wait().into());
    assert_eq!(upgraded, Ok(()));
    locks.lock(write(5, 6)).unwrap();
    drop(node);
    served.close_idle();
    assert_eq!(refused(&served, libc::F_WRLCK), [1, 2, 5, 6]);
    assert_eq!(refused(&served, libc::F_RDLCK), [5, 6]);
    drop(locks);
    assert_eq!(refused(&served, libc::F_WRLCK), []);
}

#[test]
fn a_local_lock_in_the_way_is_named_and_the_mirror_is_not() {
    let served = LeaseFixture::new();
    let (node, locks) = prepared(&served, OpenAccess::Write);
    let local = served.open_locally("f", true).unwrap();
    assert!(lock_locally(&local, libc::F_RDLCK, 10, 5));
    assert!(lock_locally(&local, libc::F_WRLCK, 100, 0));
    assert_eq!(locks.lock(write(0, 10)), Err(Some(read(10, 14))));
    assert_eq!(locks.lock(read(0, 100)), Err(Some(write(100, u64::MAX))));
    locks.lock(read(0, 99)).unwrap();
    let test = |range| served.test_local_lock(&node, range, may_wait()).unwrap();
    assert_eq!(test(write(0, 9)), None);
    assert_eq!(test(write(14, 20)), Some(read(10, 14)));
    drop(locks);
    let found = served.test_local_lock(&node, read(0, u64::MAX), may_wait());
    assert_eq!(found, Ok(Some(write(100, u64::MAX))));
}

#[test]
fn ranges_are_cut_off_at_the_kernels_last_byte() {
    let served = LeaseFixture::new();
    let (_, locks) = prepared(&served, OpenAccess::Write);
    let local = served.open_locally("f", true).unwrap();
    let end = i64::MAX as u64;
    locks.lock(write(end + 1, u64::MAX)).unwrap();
    locks.lock(write(0, end + 1)).unwrap();
    locks.unlock(end + 1, u64::MAX);
    assert!(!lock_locally(&local, libc::F_RDLCK, i64::MAX, 1));
    locks.unlock(1, u64::MAX);
    assert!(lock_locally(&local, libc::F_RDLCK, i64::MAX, 1));
    assert_eq!(refused(&served, libc::F_RDLCK), [0]);
}

#[test]
fn locks_that_are_not_prepared_do_nothing() {
    let served = LeaseFixture::new();
    let (_, locks) = prepared(&served, OpenAccess::Write);
    locks.lock(write(0, 0)).unwrap();
    let idle = LocalLocks::default();
    assert_eq!(idle.lock(write(1, 1)), Ok(()));
    idle.unlock(0, 0);
    drop(idle);
    assert_eq!(refused(&served, libc::F_RDLCK), [0]);
}

#[test]
fn dropping_a_files_earlier_locks_leaves_its_later_ones() {
    let served = LeaseFixture::new();
    let (node, earlier) = prepared(&served, OpenAccess::Write);
    let later = LocalLocks::default();
    let result = served.prepare_locks(&later, &node, OpenAccess::Write, Wait::Never);
    assert_eq!(result, Ok(()));
    later.lock(write(2, 2)).unwrap();
    drop(earlier);
    assert_eq!(refused(&served, libc::F_RDLCK), [2]);
}

#[test]
fn locks_outlast_writes_and_leases() {
    for access in [OpenAccess::Read, OpenAccess::Write] {
        let served = LeaseFixture::new();
        let (node, locks) = prepared(&served, access);
        let range = LockedRange {
            write: access == OpenAccess::Write,
            ..read(2, 3)
        };
        locks.lock(range).unwrap();
        served.put(&node, b"data");
        for excludes in [Excludes::Writers, Excludes::Everyone] {
            let lease = served.take_lease(&node, excludes, may_wait()).unwrap();
            assert_eq!(served.contents(&node), b"data");
            served.assert_quiet(&lease);
            served.assert_held_up("f", excludes == Excludes::Writers);
            served.assert_reported(&lease);
            drop(lease);
            assert_eq!(refused(&served, libc::F_WRLCK), [2, 3]);
        }
    }
}
