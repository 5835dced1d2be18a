//! Making files.

use crate::fixture::*;
use nfs4_export::CreateMode::{Exclusive, Guarded, Unchecked};
use nfs4_export::*;
use std::{fs, thread};

#[test]
fn an_existing_file_is_refused_or_returned_untouched() {
    let served = Served::new("");
    let first = served.open("f", Unchecked, mode(0o666)).unwrap();
    assert!(first.is_new);
    assert_eq!(first.applied, Applied::MODE);
    served.put(&first.node, b"data");
    assert_eq!(
        served.open("f", Guarded, mode(0o600)).err(),
        Some(Error::Exist)
    );

    let again = served
        .open(
            "f",
            Unchecked,
            NewAttributes {
                size: Some(0),
                ..mode(0o600)
            },
        )
        .unwrap();
    assert_eq!((again.is_new, again.applied), (false, Applied::empty()));
    assert_eq!(again.directory_change.before, again.directory_change.after);
    let file = served.stat(&again.node);
    assert_eq!((file.mode, file.size), (0o666, 4), "no umask applies");
}

#[test]
fn an_exclusive_create_can_be_retried_even_after_a_restart() {
    let served = Served::new("");
    let how = Exclusive([0xf1, 2, 3, 4, 0xf5, 6, 7, 8]);
    let key = served.open("f", how, mode(0o640)).unwrap().node.key();
    let served = served.restart();
    let retry = served.open("f", how, mode(0o640)).unwrap();
    assert_eq!((retry.is_new, retry.node.key()), (true, key));
    assert_eq!(
        served.open("f", Exclusive([9; 8]), mode(0o640)).err(),
        Some(Error::Exist)
    );
}

#[test]
fn resetting_the_times_that_an_exclusive_create_names_leaves_no_trace_of_the_verifier() {
    let served = Served::new("");
    let start = served.stat(&served.root).ctime;
    let created = served.open("f", Exclusive([1; 8]), mode(0o640)).unwrap();
    assert_eq!(
        created.applied,
        Applied::MODE | Applied::ATIME | Applied::MTIME
    );
    let now = Some(NewTime::Now);
    served
        .set(
            &created.node,
            NewAttributes {
                atime: now,
                mtime: now,
                ..NewAttributes::default()
            },
        )
        .unwrap();
    let file = served.stat(&created.node);
    assert_eq!(file.mode, 0o640);
    assert!(file.atime >= start && file.mtime >= start);
}

#[test]
fn the_maker_of_a_read_only_file_can_write_commit_and_truncate_it() {
    let served = Served::new("");
    let handle = served
        .open("pack", Exclusive([1; 8]), mode(0o444))
        .unwrap()
        .node
        .handle()
        .clone();
    // The descriptor that made the file is gone, so the server has to open it again.
    served.close_idle();
    let file = served.follow(&handle).unwrap();
    served.put(&file, b"objects");
    served
        .commit(&file, may_wait().into())
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(
        served
            .set_attributes(&served.user, &file, &size(3), true, may_wait())
            .result,
        Ok(())
    );
    assert_eq!(served.contents(&file), b"obj");
    assert_eq!(served.stat(&file).mode, 0o444);
    assert_eq!(
        served.set(&file, size(0)),
        Err(Error::Access),
        "not through an open"
    );
}

#[test]
fn of_racing_exclusive_creates_one_wins() {
    let served = &Served::new("");
    let race = |racer| {
        let wins = |number: &u32| match served.open(
            &number.to_string(),
            Exclusive([racer; 8]),
            mode(0o600),
        ) {
            Err(Error::Exist) => false,
            created => created.unwrap().is_new,
        };
        (0..200).filter(wins).count()
    };
    let wins: usize = thread::scope(|scope| {
        let racers = [1, 2, 3, 4].map(|racer| scope.spawn(move || race(racer)));
        racers.into_iter().map(|racer| racer.join().unwrap()).sum()
    });
    assert_eq!(wins, 200);
}

#[test]
fn a_create_never_follows_a_symlink_or_opens_a_special_file() {
    let served = Served::new("");
    let link = served.make(&served.root, "link", NewFile::Symlink(b"target"));
    served.make(&served.root, "fifo", NewFile::Fifo);
    served.make(&served.root, "dir", NewFile::Directory);
    for (text, error) in [
        ("link", Error::Symlink),
        ("fifo", Error::WrongType),
        ("dir", Error::IsDir),
    ] {
        assert_eq!(served.open(text, Unchecked, mode(0o600)).err(), Some(error));
        assert_eq!(
            served.open(text, Exclusive([0; 8]), mode(0o600)).err(),
            Some(Error::Exist)
        );
    }
    assert!(!served.path("target").exists());
    assert_eq!(served.readlink(&link, may_wait()).unwrap(), b"target");
}

#[test]
fn bad_attributes_create_nothing() {
    let served = Served::new("");
    assert_eq!(
        served.open("f", Guarded, mode(0o10000)).err(),
        Some(Error::Inval)
    );
    assert_eq!(
        served.open("f", Guarded, size(u64::MAX)).err(),
        Some(Error::FBig)
    );
    assert!(served.names(&served.root).is_empty());
}

#[test]
fn a_read_only_export_changes_nothing_but_opens_what_exists() {
    let served = Served::new("ro");
    fs::write(served.path("old"), "text").unwrap();
    let old = served.open("old", Unchecked, size(0)).unwrap();
    assert!(!old.is_new);
    let (user, root, file) = (&served.user, &served.root, &old.node);
    let for_writing = OpenIntent {
        write: true,
        ..OpenIntent::default()
    };
    for refusal in [
        served.open("new", Unchecked, mode(0o600)).err(),
        served.open("new", Guarded, mode(0o600)).err(),
        served
            .create(
                user,
                EntryName::new(root, name("new")),
                NewFile::Directory,
                &mode(0o700),
                None,
                may_wait(),
            )
            .err(),
        served
            .link(user, file, root, name("new"), None, may_wait())
            .err(),
        served.rename_in_root("old", "new").err(),
        served.unlink(root, "old").err(),
        served.set(file, size(0)).err(),
        served
            .check_open(user, file, for_writing, may_wait().into())
            .err(),
        served
            .write(user, file, 0, b"x", Stability::Unstable, may_wait())
            .err(),
    ] {
        assert_eq!(refusal, Some(Error::ReadOnly));
    }
    assert_eq!(served.names(root), [b"old"]);
    assert_eq!(fs::read(served.path("old")).unwrap(), b"text");
}
