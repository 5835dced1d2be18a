//! Leases against local opens.

use crate::fixture::*;
use crate::lease_fixture::*;
use nfs4_export::*;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::{Arc, mpsc};
use std::{fs, thread};

#[test]
fn writers_are_held_up_until_the_last_lease_goes() {
    let served = LeaseFixture::new();
    let first = served.leased("f", Excludes::Writers);
    let node = first.node().clone();
    let second = served
        .take_lease(&node, Excludes::Writers, may_wait())
        .unwrap();
    served.open_locally("f", false).unwrap();
    assert_eq!(served.contents(&node), b"");
    served
        .commit(&node, may_wait().into())
        .unwrap()
        .wait()
        .unwrap();
    served.assert_quiet(&first);

    served.assert_held_up("f", true);
    served.assert_reported(&first);
    assert!(second.is_broken());
    assert!(
        served
            .take_lease(&node, Excludes::Writers, may_wait())
            .is_err()
    );
    drop(first);
    served.assert_held_up("f", true);
    drop(second);
    served.open_locally("f", true).unwrap();

    // The second lease on a descriptor must signal the same thread as the first.
    let again = served
        .take_lease(&node, Excludes::Writers, may_wait())
        .unwrap();
    served.assert_quiet(&again);
    served.assert_held_up("f", true);
    served.assert_reported(&again);
}

#[test]
fn the_callback_may_drop_the_lease_and_so_let_a_blocked_open_through() {
    let held = Arc::new(Mutex::new(None::<FileLease>));
    let to_drop = Arc::clone(&held);
    let served = Served::with("", |settings| {
        settings.on_lease_break = Some(Arc::new(move |_| drop(to_drop.lock().take())));
    });
    let node = served.file(&served.root, "f");
    *held.lock() = Some(
        served
            .take_lease(&node, Excludes::Everyone, may_wait())
            .unwrap(),
    );
    served.put(&node, b"data");
    let (path, (sender, read)) = (served.path("f"), mpsc::channel());
    thread::spawn(move || sender.send(fs::read(path).unwrap()));
    assert_eq!(read.recv_timeout(PATIENCE).unwrap(), b"data");
    assert!(held.lock().is_none());
}

#[test]
fn the_servers_own_use_leaves_an_exclusive_lease_intact() {
    let served = LeaseFixture::new();
    for (text, is_fresh) in [("fresh", true), ("read", false)] {
        let mut node = served.file(&served.root, text);
        if !is_fresh {
            drop(node);
            served.close_all_but_the_root();
            fs::write(served.path(text), "old").unwrap();
            node = served.find(text).unwrap();
            assert_eq!(served.contents(&node), b"old");
        }
        let lease = served
            .take_lease(&node, Excludes::Everyone, may_wait())
            .unwrap();
        let intent = OpenIntent {
            read: true,
            write: true,
            owner_override: false,
        };
        let checked = served.check_open(&served.user, &node, intent, may_wait().into());
        assert_eq!(checked, Ok(()));
        for _ in 0..200 {
            served.put(&node, b"new data");
            served.set(&node, size(3)).unwrap();
        }
        served.put(&node, b"n");
        served
            .commit(&node, may_wait().into())
            .unwrap()
            .wait()
            .unwrap();
        assert_eq!(served.contents(&node), b"new");
        served.assert_quiet(&lease);
        served.assert_held_up(text, false);
        served.assert_reported(&lease);
    }
}

#[test]
fn a_conflicting_local_open_prevents_a_lease() {
    let served = LeaseFixture::new();
    let node = served.file(&served.root, "f");
    let writer = served.open_locally("f", true).unwrap();
    assert!(
        served
            .take_lease(&node, Excludes::Writers, may_wait())
            .is_err()
    );
    drop(writer);
    let reader = served.open_locally("f", false).unwrap();
    assert!(
        served
            .take_lease(&node, Excludes::Everyone, may_wait())
            .is_err()
    );
    let lease = served
        .take_lease(&node, Excludes::Writers, may_wait())
        .unwrap();
    assert!(
        served
            .take_lease(&node, Excludes::Everyone, may_wait())
            .is_err()
    );
    drop(reader);
    let stricter = served
        .take_lease(&node, Excludes::Everyone, may_wait())
        .unwrap();
    served.assert_quiet(&lease);
    served.assert_held_up("f", false);
    served.assert_reported(&stricter);
}

#[test]
fn unsynced_writes_neither_prevent_a_lease_nor_are_forgotten() {
    let served = LeaseFixture::new();
    let node = served.file(&served.root, "f");
    served.put(&node, b"data");
    let lease = served
        .take_lease(&node, Excludes::Writers, may_wait())
        .unwrap();
    assert_eq!(served.contents(&node), b"data");
    drop((lease, node));
    served.close_idle();
    served.disk.await_begun(1);
}

#[test]
fn the_servers_write_under_a_lease_against_writers_succeeds_and_is_reported() {
    let served = LeaseFixture::new();
    let lease = served.leased("f", Excludes::Writers);
    served.put(lease.node(), b"data");
    served.assert_reported(&lease);
}

#[test]
fn leases_draw_on_the_budget_of_pins() {
    let served = Served::with("", |settings| settings.descriptor_limit = 64);
    let lease = |text: &str| {
        served.take_lease(
            &served.file(&served.root, text),
            Excludes::Writers,
            may_wait(),
        )
    };
    let mut leases = Vec::from_iter((0..64 * 7 / 16).map(|it| lease(&it.to_string()).unwrap()));
    assert_eq!(lease("e").err(), Some(Error::Delay));
    leases.pop();
    lease("f").unwrap();
    drop(leases);
    served.close_all_but_the_root();
}

#[test]
fn a_break_is_reported_when_no_signal_can_be_queued() {
    let served = LeaseFixture::new();
    let lease = served.leased("f", Excludes::Writers);
    let bystander = served.leased("g", Excludes::Writers);
    let usual = getrlimit(Resource::Sigpending);
    let none = Rlimit {
        current: Some(0),
        ..usual
    };
    setrlimit(Resource::Sigpending, none).unwrap();
    served.assert_held_up("f", true);
    setrlimit(Resource::Sigpending, usual).unwrap();
    served.assert_reported(&lease);
    served.assert_quiet(&bystander);
}
