//! Group commit, and syncs that fail.

use crate::fixture::*;
use nfs4_export::*;
use std::task::{Context, Waker};

fn is_pending(flush: &mut Flush) -> bool {
    std::pin::Pin::new(flush)
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
}

fn commit(served: &Served, file: &Node) -> Flush {
    served.commit(file, may_wait().into()).unwrap()
}

/// Checks that the change waits for a sync, and that one covers each of the nodes.
#[track_caller]
fn syncs(served: &Served, nodes: &[&Node], change: impl FnOnce() -> Flush) {
    served.disk.hold();
    let mut flush = change();
    assert!(is_pending(&mut flush));
    served.disk.release_all();
    flush.wait().unwrap();
    for node in nodes {
        assert_ne!(served.disk.syncs_covering(node), 0, "{node:?}");
    }
}

#[test]
fn every_change_waits_for_all_that_it_touched() {
    let served = &Served::new("sync");
    let (user, root, f) = (&served.user, &served.root, name("f"));
    syncs(served, &[root], || {
        served
            .open("f", CreateMode::Guarded, mode(0o600))
            .unwrap()
            .flush
    });
    let file = &served.find("f").unwrap();
    assert_ne!(served.disk.syncs_covering(file), 0);
    syncs(served, &[root], || {
        served
            .create(
                user,
                EntryName::new(root, name("d")),
                NewFile::Directory,
                &mode(0o700),
                None,
                may_wait(),
            )
            .unwrap()
            .flush
    });
    let directory = &served.find("d").unwrap();
    assert_ne!(served.disk.syncs_covering(directory), 0);

    syncs(served, &[file], || {
        served
            .set_attributes(user, file, &size(9), false, may_wait())
            .flush
    });
    syncs(served, &[root, directory, file], || {
        served
            .rename(
                user,
                EntryName::new(root, f),
                EntryName::new(directory, f),
                None,
                may_wait(),
                |_, _, _| Ok(()),
            )
            .unwrap()
            .flush
    });
    syncs(served, &[root, file], || {
        served
            .link(user, file, root, f, None, may_wait())
            .unwrap()
            .flush
    });
    syncs(served, &[directory, file], || {
        served
            .remove(user, directory, f, None, may_wait(), |_, _, _| Ok(()))
            .unwrap()
            .flush
    });
}

#[test]
fn async_skips_the_syncs_of_metadata_but_not_of_data() {
    let served = &Served::new("async");
    let file = &served.file(&served.root, "f");
    served.set(file, mode(0o600)).unwrap();
    served.rename_in_root("f", "g").unwrap();
    served.put(file, b"unstable");
    assert_eq!(served.disk.syncs(), 0);
    syncs(served, &[file], || commit(served, file));
    syncs(served, &[file], || {
        served
            .write(&served.user, file, 0, b"x", Stability::Stable, may_wait())
            .unwrap()
            .flush
    });
}

#[test]
fn a_sync_covers_only_what_came_before_it_and_the_rest_share_the_next() {
    let served = Served::new("");
    let file = served.file(&served.root, "f");
    served.disk.hold();
    let first = commit(&served, &file);
    served.disk.await_begun(1);
    let write_and_commit = |byte| {
        served.put(&file, &[byte]);
        commit(&served, &file)
    };
    let mut later: Vec<_> = (0..20).map(write_and_commit).collect();
    served.disk.release_one();
    first.wait().unwrap();
    served.disk.await_begun(2);
    assert!(later.iter_mut().all(is_pending));
    served.disk.release_all();
    later.into_iter().for_each(|flush| flush.wait().unwrap());
    assert_eq!(served.disk.syncs(), 2);
}

#[test]
fn creates_go_on_during_a_sync_of_their_directory_and_share_the_next() {
    let served = Served::new("sync");
    served.disk.hold();
    let create = |number: u32| {
        served
            .open(&number.to_string(), CreateMode::Guarded, mode(0o600))
            .unwrap()
            .flush
    };
    let mut flushes: Vec<_> = (0..20).map(create).collect();
    assert!(flushes.iter_mut().all(is_pending));
    served.disk.release_all();
    flushes.into_iter().for_each(|flush| flush.wait().unwrap());
    assert!(matches!(served.disk.syncs_covering(&served.root), 1 | 2));
}

#[test]
fn a_held_up_sync_delays_no_other_file() {
    let served = Served::new("");
    let files = ["a", "b"].map(|text| served.file(&served.root, text));
    served.disk.hold();
    let _flushes = files.each_ref().map(|file| commit(&served, file));
    served.disk.await_begun(2);
}

#[test]
fn a_create_that_finds_the_file_waits_until_that_is_durable() {
    let served = &Served::new("sync");
    let open = || {
        served
            .open("f", CreateMode::Unchecked, mode(0o600))
            .unwrap()
            .flush
    };
    served.disk.fail_next();
    assert_eq!(open().wait(), Err(Error::Io));
    syncs(served, &[&served.root, &served.find("f").unwrap()], open);
    served.disk.hold();
    assert!(!is_pending(&mut open()));
}

#[test]
fn a_failed_sync_reaches_every_commit_in_progress_and_changes_the_verifier() {
    let served = Served::new("");
    let file = served.file(&served.root, "f");
    let verifier = served.put(&file, b"doomed");
    served.disk.hold();
    served.disk.fail_next();
    let first = commit(&served, &file);
    served.disk.await_begun(1);
    // The kernel reports an error once, so the sync that these share will succeed.
    let second = commit(&served, &file);
    let stable = served
        .write(&served.user, &file, 0, b"x", Stability::Stable, may_wait())
        .unwrap();
    served.disk.release_all();
    assert_eq!(first.wait(), Err(Error::Io));
    assert_ne!(served.write_verifier(), verifier);
    assert_eq!(
        (second.wait(), stable.flush.wait()),
        (Err(Error::Io), Err(Error::Io))
    );

    let verifier = served.put(&file, b"again");
    assert_eq!(commit(&served, &file).wait(), Ok(()));
    assert_eq!(served.write_verifier(), verifier);
}

#[test]
fn closing_an_idle_file_does_not_swallow_its_error() {
    let served = Served::new("");
    let handle = served.file(&served.root, "f").handle().clone();
    let verifier = served.put(&served.follow(&handle).unwrap(), b"doomed");
    served.disk.fail_next();
    served.close_idle();
    served.disk.await_begun(1);
    // The error itself shows only if this overlaps the failing sync; the verifier always does.
    let outcome = commit(&served, &served.follow(&handle).unwrap()).wait();
    assert!(matches!(outcome, Ok(()) | Err(Error::Io)));
    assert_ne!(served.write_verifier(), verifier);
}

#[test]
fn evicting_a_file_to_make_room_does_not_swallow_its_error() {
    let served = Served::with("", |settings| settings.descriptor_limit = 16);
    let handle = served.file(&served.root, "f").handle().clone();
    let verifier = served.put(&served.follow(&handle).unwrap(), b"doomed");
    served.disk.hold();
    served.disk.fail_next();
    for number in 0..200 {
        served.file(&served.root, &number.to_string());
    }
    served.disk.await_begun(1);

    let commits = [(); 2].map(|()| commit(&served, &served.follow(&handle).unwrap()));
    served.disk.release_all();
    assert_eq!(commits.map(Flush::wait), [Err(Error::Io); 2]);
    assert_ne!(served.write_verifier(), verifier);
}

#[test]
fn each_start_has_its_own_verifier() {
    let served = Served::new("");
    let verifier = served.write_verifier();
    assert_ne!(served.restart().write_verifier(), verifier);
}
