//! The change attribute, and changes by local programs.

use crate::fixture::*;
use nfs4_export::*;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use std::fs;
use std::time::Duration;

fn every_change_shows_and_none_is_taken_back(served: Served) -> Served {
    let handle = served.file(&served.root, "f").handle().clone();
    let change = |served: &Served| served.stat(&served.follow(&handle).unwrap()).change;
    let mut last = change(&served);
    for round in 0..600 {
        let file = served.follow(&handle).unwrap();
        match round % 6 {
            0 => _ = served.put(&file, b"x"),
            1 => served.set(&file, mode(0o600)).unwrap(),
            2 => served.set(&file, size(round)).unwrap(),
            3 => drop(
                served
                    .link(
                        &served.user,
                        &file,
                        &served.root,
                        name("g"),
                        None,
                        may_wait(),
                    )
                    .unwrap(),
            ),
            4 => served.rename_in_root("g", "h").unwrap(),
            _ => served.unlink(&served.root, "h").unwrap(),
        }
        drop(file);
        let now = change(&served);
        assert!(now > last, "round {round}");
        last = now;
        if round % 5 == 0 {
            served.close_idle();
            // A file that is closed within its tick is no longer watched, so its value moves on.
            let reopened = change(&served);
            assert!(reopened >= last, "round {round}");
            last = reopened;
        }
    }
    let served = served.restart();
    assert!(change(&served) >= last);
    served
}

#[test]
fn the_change_attribute_only_moves_forward() {
    every_change_shows_and_none_is_taken_back(Served::new(""));
}

/// On ramfs ctime only ticks, as it does everywhere before Linux 6.13.
#[test]
#[ignore = "needs root"]
fn the_change_attribute_only_moves_forward_where_ctime_is_coarse() {
    let test = || {
        const NONE: Option<&str> = None;
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_owned();
        mount(NONE, &path, Some("ramfs"), MsFlags::empty(), NONE).unwrap();
        let _served =
            every_change_shows_and_none_is_taken_back(Served::in_directory(directory, "", |_| {}));
        umount2(&path, MntFlags::MNT_DETACH).unwrap();
    };
    std::thread::spawn(test).join().unwrap();
}

#[test]
fn the_changes_of_a_directory_form_one_chain_whoever_makes_them() {
    changes_form_one_chain(&Served::new(""));
}

#[test]
fn the_changes_of_a_directory_form_one_chain_on_tmpfs() {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    changes_form_one_chain(&Served::in_directory(directory, "", |_| {}));
}

fn changes_form_one_chain(served: &Served) {
    let first = served.stat(&served.root).change;
    let churn = |text| {
        let round = |_| {
            let created = served.open(text, CreateMode::Guarded, mode(0o600)).unwrap();
            let removed = served
                .remove(
                    &served.user,
                    &served.root,
                    name(text),
                    None,
                    may_wait(),
                    |_, _, _| Ok(()),
                )
                .unwrap();
            [created.directory_change, removed.directory_change]
        };
        (0..50).flat_map(round).collect::<Vec<_>>()
    };
    let mut changes: Vec<_> = std::thread::scope(|scope| {
        let threads = ["a", "b", "c"].map(|text| scope.spawn(move || churn(text)));
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    changes.sort_by_key(|change| change.before);
    let last = changes.iter().fold(first, |reached, change| {
        assert_eq!(change.before, reached);
        assert!(change.after > reached);
        change.after
    });
    assert_eq!(served.stat(&served.root).change, last);
}

#[test]
fn a_local_overwrite_and_a_local_removal_show_at_once() {
    let served = Served::new("");
    let file = served.file(&served.root, "f");
    served.put(&file, b"old");
    let before = served.stat(&file).change;
    // This process's own changes pass for the server's, so only ctime shows them.
    std::thread::sleep(Duration::from_millis(25));
    fs::write(served.path("f"), "new").unwrap();
    assert!(served.stat(&file).change > before);
    assert_eq!(served.contents(&file), b"new");
    fs::remove_file(served.path("f")).unwrap();
    assert_eq!(served.find("f").err(), Some(Error::NoEnt));
    assert_eq!(
        served.attributes(&file, may_wait().into()),
        Err(Error::Stale)
    );
}
