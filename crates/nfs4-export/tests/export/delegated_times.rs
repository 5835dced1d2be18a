//! The times that a delegation's holder reports.

use crate::fixture::*;
use nfs4_export::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp {
        seconds,
        nanoseconds: 7,
    }
}

fn old_file(served: &Served) -> Node {
    let node = served.file(&served.root, "f");
    let old = NewAttributes {
        atime: Some(NewTime::At(at(100))),
        mtime: Some(NewTime::At(at(100))),
        ..NewAttributes::default()
    };
    served.set(&node, old).unwrap();
    node
}

#[test]
fn reported_times_move_forward_but_not_beyond_now() {
    let served = Served::new("");
    let (node, stranger) = (old_file(&served), served.caller(4002, 4002, &[]));
    let adopt = |atime, mtime| {
        let flush = served.adopt_times(Some(&stranger), &node, atime, mtime, may_wait());
        flush.unwrap().wait().unwrap();
        served.stat(&node)
    };
    let before = served.stat(&node);
    assert_eq!(adopt(Some(at(99)), Some(at(100))), before);
    let after = adopt(Some(at(50)), Some(at(200)));
    assert_eq!((after.atime, after.mtime), (at(100), at(200)));
    assert!(after.change > before.change);
    let clamped = adopt(Some(at(1 << 33)), None);
    assert!((before.ctime..at(1 << 33)).contains(&clamped.atime));
    assert_eq!(clamped.mtime, at(200));
}

#[test]
fn a_read_only_caller_and_an_impossible_time_are_refused() {
    let served = Served::new("ro");
    let adopt = |caller, time| {
        served
            .adopt_times(caller, &served.root, time, None, may_wait())
            .err()
    };
    assert_eq!(adopt(Some(&served.user), None), Some(Error::ReadOnly));
    let impossible = Timestamp {
        seconds: 1,
        nanoseconds: 1_000_000_000,
    };
    assert_eq!(adopt(None, Some(impossible)), Some(Error::Inval));
}

#[test]
fn every_touch_advances_the_change_attribute() {
    let served = Served::new("");
    let node = old_file(&served);
    for _ in 0..20 {
        let before = served.stat(&node);
        served.touch(&node, may_wait()).unwrap();
        let after = served.stat(&node);
        assert!(after.change > before.change);
        assert_eq!((after.atime, after.mtime), (at(100), after.ctime));
    }
}
