//! Names, and removing, renaming and linking them.

use crate::fixture::*;
use nfs4_export::*;

#[test]
fn a_name_is_one_component() {
    for bad in [&b"."[..], b"..", b"a/b", b"/", b"a\0b"] {
        assert_eq!(Name::new(bad), Err(Error::BadName));
    }
    assert_eq!(Name::new(b""), Err(Error::Inval));
    assert_eq!(Name::new(&[b'x'; 256]), Err(Error::NameTooLong));
    let served = Served::new("");
    served.file(&served.root, &"x".repeat(255));
}

#[test]
fn what_is_done_to_a_symlink_leaves_its_target_alone() {
    let served = Served::new("");
    let target = served.file(&served.root, "target");
    let before = served.stat(&target);
    let link = served.make(&served.root, "link", NewFile::Symlink(b"target"));
    let time = Timestamp {
        seconds: 1000,
        nanoseconds: 0,
    };
    served
        .set(
            &link,
            NewAttributes {
                mtime: Some(NewTime::At(time)),
                ..mode(0o600)
            },
        )
        .unwrap();
    drop(
        served
            .link(
                &served.user,
                &link,
                &served.root,
                name("second"),
                None,
                may_wait(),
            )
            .unwrap(),
    );
    assert_eq!(served.set(&link, size(1)), Err(Error::Symlink));
    assert_eq!(served.find("link/x").err(), Some(Error::Symlink));
    assert_eq!(served.stat(&target), before);
    let after = served.stat(&link);
    assert_eq!((after.mtime, after.links), (time, 2));
}

#[test]
fn a_rename_replaces_only_its_own_kind() {
    let served = Served::new("");
    let (moved, replaced) = (
        served.file(&served.root, "a"),
        served.file(&served.root, "b"),
    );
    served.file(&served.make(&served.root, "d", NewFile::Directory), "f");
    assert_eq!(served.rename_in_root("a", "d"), Err(Error::Exist));
    assert_eq!(served.rename_in_root("d", "a"), Err(Error::Exist));
    assert_eq!(served.rename_in_root("absent", "a"), Err(Error::NoEnt));
    assert_eq!(served.unlink(&served.root, "d"), Err(Error::NotEmpty));
    served.rename_in_root("a", "a").unwrap();
    served.rename_in_root("a", "b").unwrap();
    assert_eq!(served.find("b").unwrap().key(), moved.key());
    assert_eq!(served.follow(replaced.handle()).err(), Some(Error::Stale));
}

#[test]
fn the_caller_can_refuse_the_loss_of_a_name() {
    let served = Served::new("");
    let (user, root) = (&served.user, &served.root);
    served.file(root, "a");
    let victim = served.file(root, "b");
    let refuse = |file: &Node, role, _: &dyn Fn() -> Result<()>| {
        if role == EntryChange::Moved {
            return Ok(());
        }
        assert_eq!(file.key(), victim.key());
        Err(Error::Delay)
    };
    assert_eq!(
        served
            .remove(user, root, name("b"), None, may_wait(), refuse)
            .err(),
        Some(Error::Delay)
    );
    assert_eq!(
        served
            .rename(
                user,
                EntryName::new(root, name("a")),
                EntryName::new(root, name("b")),
                None,
                may_wait(),
                refuse
            )
            .err(),
        Some(Error::Delay)
    );
    assert_eq!(served.names(root), [b"a", b"b"]);
}

#[test]
fn renames_in_opposite_directions_do_not_deadlock() {
    let served = &Served::new("");
    let [left, right] =
        &["left", "right"].map(|text| served.make(&served.root, text, NewFile::Directory));
    std::thread::scope(|scope| {
        for (text, mut from, mut to) in [("a", left, right), ("b", right, left)] {
            served.file(from, text);
            scope.spawn(move || {
                for _ in 0..501 {
                    drop(
                        served
                            .rename(
                                &served.user,
                                EntryName::new(from, name(text)),
                                EntryName::new(to, name(text)),
                                None,
                                may_wait(),
                                |_, _, _| Ok(()),
                            )
                            .unwrap(),
                    );
                    (from, to) = (to, from);
                }
            });
        }
    });
    assert_eq!(served.names(left), [b"b"]);
    assert_eq!(served.names(right), [b"a"]);
}

#[test]
fn the_files_that_change_are_shown_with_their_roles() {
    let served = Served::new("");
    let (user, root) = (&served.user, &served.root);
    let (a, b) = (served.file(root, "a"), served.file(root, "b"));
    let rename = |old, new| {
        let mut shown = Vec::new();
        let [old, new] = [old, new].map(|it| EntryName::new(root, name(it)));
        let renamed = served.rename(
            user,
            old,
            new,
            None,
            may_wait(),
            |file, role, may_change| {
                shown.push((file.key(), role));
                may_change()
            },
        );
        renamed.map(|_| shown).unwrap()
    };
    assert_eq!(rename("a", "a"), []);
    assert_eq!(
        rename("a", "b"),
        [
            (a.key(), EntryChange::Moved),
            (b.key(), EntryChange::Unlinked)
        ]
    );
}

#[test]
fn the_check_refuses_a_caller_who_may_not_change_a_directory() {
    let served = Served::new("");
    let (user, root) = (&served.user, &served.root);
    let closed = served.make(root, "closed", NewFile::Directory);
    served.file(root, "a");
    served.file(&closed, "b");
    chmod(&served.path("closed"), 0o555);
    let check = |_: &Node, _, may_change: &dyn Fn() -> Result<()>| {
        assert_eq!(may_change(), Err(Error::Access));
        Err(Error::Delay)
    };
    let removed = served.remove(user, &closed, name("b"), None, may_wait(), check);
    let renamed = served.rename(
        user,
        EntryName::new(root, name("a")),
        EntryName::new(&closed, name("a")),
        None,
        may_wait(),
        check,
    );
    chmod(&served.path("closed"), 0o755);
    assert_eq!(removed.err(), Some(Error::Delay));
    assert_eq!(renamed.err(), Some(Error::Delay));
}
