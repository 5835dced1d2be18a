//! Leases against the local changes that break no lease.

use crate::fixture::*;
use crate::lease_fixture::*;
use nfs4_export::acl::{Ace, Inheritance, Mask, Who};
use nfs4_export::*;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, utimensat};
use std::fs;
use std::path::Path;

fn set_times(path: &Path, atime_nanoseconds: i64) {
    let time = |tv_nsec| Timespec { tv_sec: 9, tv_nsec };
    let times = Timestamps {
        last_access: time(atime_nanoseconds),
        last_modification: time(0),
    };
    utimensat(CWD, path, &times, AtFlags::empty()).unwrap();
}

const LOCAL_CHANGES: [fn(&Path); 7] = [
    |path| fs::rename(path, path.with_extension("moved")).unwrap(),
    |path| fs::remove_file(path).unwrap(),
    |path| fs::hard_link(path, path.with_extension("link")).unwrap(),
    |path| chmod(path, 0o600),
    |path| set_times(path, 0),
    |path| set_times(path, UTIME_OMIT),
    |path| {
        fs::write(path.with_extension("new"), "").unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    },
];

#[test]
fn local_changes_are_reported() {
    let served = LeaseFixture::new();
    for excludes in [Excludes::Writers, Excludes::Everyone] {
        for (number, change) in LOCAL_CHANGES.iter().enumerate() {
            let text = format!("{excludes:?}{number}");
            let lease = served.leased(&text, excludes);
            change(&served.path(&text));
            served.assert_reported(&lease);
        }
    }
}

#[test]
fn the_servers_own_changes_do_not_hide_local_ones() {
    let served = LeaseFixture::new();
    for (number, change) in LOCAL_CHANGES.iter().enumerate() {
        let text = number.to_string();
        let lease = served.leased(&text, Excludes::Everyone);
        served.put(lease.node(), b"data");
        served.set(lease.node(), mode(0o640)).unwrap();
        served.put(lease.node(), b"data");
        change(&served.path(&text));
        served.set(lease.node(), mode(0o640)).unwrap();
        served.assert_reported(&lease);
    }
}

#[test]
fn truncating_through_a_read_only_open_is_reported() {
    let served = LeaseFixture::new();
    let node = served.file(&served.root, "f");
    served.put(&node, b"data");
    let lease = served
        .take_lease(&node, Excludes::Writers, may_wait())
        .unwrap();
    let flags = OFlags::RDONLY | OFlags::TRUNC | OFlags::NONBLOCK;
    // Whether the lease holds this up depends on the kernel.
    let _ = rustix::fs::open(served.path("f"), flags, Mode::empty());
    served.assert_reported(&lease);
}

#[test]
fn changes_made_through_the_export_are_not_reported() {
    let served = LeaseFixture::new();
    let (user, root) = (&served.user, &served.root);
    let lease = served.leased("f", Excludes::Everyone);
    let replaced = served.leased("h", Excludes::Writers);
    let node = lease.node();
    served.set(node, mode(0o4755)).unwrap();
    served.put(node, b"clears the setuid bit");
    let long_ago = NewAttributes {
        mtime: Some(NewTime::At(Timestamp {
            seconds: 9,
            nanoseconds: 0,
        })),
        ..NewAttributes::default()
    };
    served.set(node, long_ago).unwrap();
    let acl = NewAttributes {
        acl: Some(vec![Ace {
            allows: true,
            who: Who::Everyone,
            mask: Mask::all(),
            inheritance: Inheritance::empty(),
        }]),
        ..NewAttributes::default()
    };
    served.set(node, acl).unwrap();
    let later = Some(served.stat(node).ctime);
    let adopted = served.adopt_times(Some(user), node, later, later, may_wait());
    adopted.unwrap().wait().unwrap();
    served.touch(node, may_wait()).unwrap();
    let linked = served
        .link(user, node, root, name("g"), None, may_wait())
        .unwrap();
    linked.flush.wait().unwrap();
    served.unlink(root, "f").unwrap();
    served.rename_in_root("g", "h").unwrap();
    served.unlink(root, "h").unwrap();
    served.assert_quiet(&lease);
    assert!(!replaced.is_broken());
}

#[test]
fn a_file_that_has_lost_its_name_cannot_be_leased() {
    let served = LeaseFixture::new();
    let node = served.file(&served.root, "f");
    fs::remove_file(served.path("f")).unwrap();
    assert!(
        served
            .take_lease(&node, Excludes::Writers, may_wait())
            .is_err()
    );
}

#[test]
fn lost_events_count_as_a_break() {
    let served = LeaseFixture::new();
    // There are more files than queues, and events are merged only for a file alone in its queue.
    let leases = Vec::from_iter((0..9).map(|n| served.leased(&n.to_string(), Excludes::Everyone)));
    let marker = served.leased("marker", Excludes::Writers);
    let brake = served.brake.lock();
    served.assert_held_up("marker", true);
    served.assert_reported(&marker);
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    for _ in 0..=limit.trim().parse::<usize>().unwrap() / 2 {
        for lease in &leases {
            served.put(lease.node(), b"x");
        }
    }
    drop(brake);
    let reported = served.next_report();
    assert!(leases.iter().any(|lease| lease.node().key() == reported));
}
