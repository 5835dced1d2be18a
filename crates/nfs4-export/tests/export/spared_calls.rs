//! The shortcuts that spare system calls hide no change, and give no caller more rights.

use crate::fixture::*;
use nfs4_export::*;
use rustix::fs::XattrFlags;
use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// The usual caller owns the directory `d`, which holds the file `f`. `/tmp` may be a tmpfs, where few
/// shortcuts apply.
fn serve() -> (Served, Node) {
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let served = Served::in_directory(on_disk, "", |_| {});
    let directory = served.make(&served.root, "d", NewFile::Directory);
    fs::write(served.path("d/f"), "old").unwrap();
    (served, directory)
}

/// Looks `f` up as a request does, often enough for every shortcut to apply, and with the same result.
fn look_up(served: &Served, directory: &Node) -> Result<(Node, RecentStatus)> {
    let once = || {
        let recent = RecentStatus::default();
        let find = |wait| served.lookup_with(&served.user, directory, name("f"), &recent, wait);
        let found = match find(Wait::Never) {
            Err(Error::WouldBlock) => find(may_wait().into()),
            found => found,
        };
        found.map(|node| (node, recent))
    };
    let [first, _, last] = [(); 3].map(|()| once());
    let key = |found: &Result<(Node, _)>| found.as_ref().map(|it| it.0.key()).map_err(|it| *it);
    assert_eq!(key(&first), key(&last));
    last
}

fn size_of_f(served: &Served, directory: &Node) -> Result<u64> {
    let (file, recent) = look_up(served, directory)?;
    Ok(served
        .attributes_with(&file, &recent, Wait::Never)
        .or_else(|_| served.attributes_with(&file, &recent, may_wait().into()))?
        .size)
}

#[test]
fn a_repeated_lookup_shows_every_local_change_of_the_name() {
    let (served, directory) = serve();
    let (path, other) = (served.path("d/f"), served.path("d/other"));
    assert_eq!(size_of_f(&served, &directory), Ok(3));
    fs::write(&path, "longer").unwrap();
    assert_eq!(size_of_f(&served, &directory), Ok(6));

    fs::hard_link(&path, served.path("d/kept")).unwrap();
    fs::write(&other, "1").unwrap();
    fs::rename(&other, &path).unwrap();
    assert_eq!(size_of_f(&served, &directory), Ok(1));

    fs::rename(&path, &other).unwrap();
    assert_eq!(size_of_f(&served, &directory), Err(Error::NoEnt));
    fs::rename(&other, &path).unwrap();
    assert_eq!(size_of_f(&served, &directory), Ok(1));

    fs::remove_file(&path).unwrap();
    assert_eq!(size_of_f(&served, &directory), Err(Error::NoEnt));
    fs::write(&path, "22").unwrap();
    assert_eq!(size_of_f(&served, &directory), Ok(2));

    chmod(&served.path("d"), 0o600);
    assert_eq!(size_of_f(&served, &directory), Err(Error::Access));
    chmod(&served.path("d"), 0o700);
}

#[test]
fn a_removal_takes_the_file_that_has_the_name_now() {
    let (served, directory) = serve();
    let (old, _) = look_up(&served, &directory).unwrap();
    fs::rename(served.path("d/f"), served.path("d/moved")).unwrap();
    fs::write(served.path("d/f"), "").unwrap();
    let inode = served.path("d/f").metadata().unwrap().ino();
    let removed = served.remove(
        &served.user,
        &directory,
        name("f"),
        None,
        may_wait(),
        |file, _, _| {
            assert_eq!(file.key().inode, inode);
            Ok(())
        },
    );
    removed.unwrap().flush.wait().unwrap();
    assert_eq!(served.stat(&old).links, 1);
}

struct BoundFile(PathBuf);

impl BoundFile {
    fn new(source: &Path, target: PathBuf) -> Self {
        let mount = Command::new("mount")
            .arg("--bind")
            .args([source, &target])
            .status();
        assert!(mount.unwrap().success());
        Self(target)
    }
}

impl Drop for BoundFile {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// The file is mounted on itself, so only the mount tells the two apart.
#[test]
#[ignore = "needs root"]
fn a_new_mount_on_a_name_shows_at_once() {
    let (served, directory) = serve();
    let (covered, _) = look_up(&served, &directory).unwrap();
    settle();
    assert_eq!(list(&served, &directory)["f"].0, *covered.handle());
    let _mount = BoundFile::new(&served.path("d/f"), served.path("d/f"));
    let (found, _) = look_up(&served, &directory).unwrap();
    assert_ne!(found.handle(), covered.handle());
    assert_eq!(list(&served, &directory)["f"].0, *found.handle());
    assert_eq!(served.unlink(&directory, "f"), Err(Error::Access));
}

#[test]
fn shared_attributes_are_read_again_after_a_change_or_a_lease() {
    let (served, directory) = serve();
    let file = served.file(&directory, "new");
    let mut recent = RecentStatus::default();
    let read = |node, recent: &_| served.attributes_with(node, recent, may_wait().into());
    assert_eq!(read(&file, &recent).unwrap().size, 0);
    served.put(&file, b"data");
    assert_eq!(read(&file, &recent).unwrap().size, 4);
    served.set(&file, mode(0o600)).unwrap();
    assert_eq!(read(&file, &recent).unwrap().mode, 0o600);

    chmod(&served.path("d/new"), 0o640);
    recent.forget();
    assert_eq!(read(&file, &recent).unwrap().mode, 0o640);
    assert_eq!(read(&directory, &recent), Ok(served.stat(&directory)));

    let leases = crate::lease_fixture::LeaseFixture::new();
    let leased = leases.file(&leases.root, "f");
    let mode_of_leased = || {
        leases
            .attributes_with(&leased, &recent, may_wait().into())
            .unwrap()
            .mode
    };
    assert_eq!(mode_of_leased(), 0o644);
    chmod(&leases.path("f"), 0o600);
    let _lease = leases
        .take_lease(&leased, Excludes::Writers, may_wait())
        .unwrap();
    assert_eq!(mode_of_leased(), 0o600);

    read(&file, &recent).unwrap();
    served.unlink(&directory, "new").unwrap();
    assert_eq!(read(&file, &recent), Err(Error::Stale));
}

#[test]
fn a_create_shares_the_attributes_that_it_has_set() {
    let (served, _) = serve();
    for (text, how, asked) in [
        ("plain", CreateMode::Guarded, mode(0o640)),
        ("sized", CreateMode::Guarded, size(7)),
        (
            "exclusive",
            CreateMode::Exclusive(*b"verifier"),
            mode(0o600),
        ),
    ] {
        let Created { node, status, .. } = served.open(text, how, asked).unwrap();
        let shared = served
            .attributes_with(&node, &status, may_wait().into())
            .unwrap();
        let local = served.path(text).metadata().unwrap();
        assert_eq!(
            (shared.size, shared.mtime.seconds, shared.mode),
            (local.len(), local.mtime(), local.mode() & 0o7777)
        );
    }
}

#[test]
fn a_umask_applies_to_its_own_create_alone() {
    let (served, _) = serve();
    let create = |text, umask| {
        let asked = NewAttributes {
            umask,
            ..mode(0o666)
        };
        served
            .open(text, CreateMode::Guarded, asked)
            .map(|it| served.stat(&it.node).mode)
    };
    assert_eq!(create("a", 0o027), Ok(0o640));
    assert_eq!(create("a", 0o077), Err(Error::Exist));
    assert_eq!(create("b", 0), Ok(0o666));
    assert_eq!(create("c", 0o222), Ok(0o444));
    set_acl(
        &served.path(""),
        "default",
        &[(OWNER, 7, 0), (OWNING_GROUP, 7, 0), (OTHERS, 5, 0)],
    );
    assert_eq!(create("x", 0o077), Ok(0o664));
    assert_eq!(create("y", 0o222), Ok(0o664));
}

const OWNER: u32 = 0x01;
const OWNING_GROUP: u32 = 0x04;
const GROUP: u32 = 0x08;
const MASK: u32 = 0x10;
const OTHERS: u32 = 0x20;

/// Each entry is a tag, its rights and an id.
fn set_acl(path: &Path, kind: &str, entries: &[(u32, u32, u32)]) {
    let words = entries
        .iter()
        .flat_map(|&(tag, rights, id)| [rights << 16 | tag, id]);
    let value = Vec::from_iter([2].into_iter().chain(words).flat_map(u32::to_le_bytes));
    let key = format!("system.posix_acl_{kind}");
    rustix::fs::setxattr(path, key, &value, XattrFlags::empty()).unwrap();
}

#[test]
#[ignore = "needs root"]
fn access_follows_an_acl_that_the_mode_does_not_show() {
    let (served, directory) = serve();
    let (file, _) = look_up(&served, &directory).unwrap();
    let (member, asked) = (
        served.caller(5, 6, &[7]),
        Rights::READ | Rights::MODIFY | Rights::EXECUTE,
    );
    for (of_group, of_others, expected) in [
        (4, 6, Rights::READ),
        (0, 7, Rights::empty()),
        (7, 0, asked),
        (3, 4, Rights::MODIFY | Rights::EXECUTE),
    ] {
        let entries = [
            (OWNER, 6, 0),
            (OWNING_GROUP, 0, 0),
            (GROUP, of_group, 7),
            (MASK, 7, 0),
            (OTHERS, of_others, 0),
        ];
        set_acl(&served.path("d/f"), "access", &entries);
        let answer = served.access(&member, &file, asked, may_wait().into());
        assert_eq!(answer.unwrap().granted, expected);
    }
}

#[test]
#[ignore = "needs root"]
fn a_removal_never_profits_from_the_servers_group() {
    let (served, directory) = serve();
    let (path, own_group) = (served.path("d"), rustix::process::getegid().as_raw());
    let remove = |owner, group, mode| {
        fs::write(served.path("d/f"), "").unwrap();
        chown(&path, Some(owner), Some(group)).unwrap();
        chmod(&path, mode);
        served.unlink(&directory, "f")
    };
    assert_eq!(remove(USER, own_group, 0o700), Ok(()));
    assert_eq!(remove(USER, own_group, 0o577), Err(Error::Access));
    assert_eq!(remove(4999, own_group, 0o775), Err(Error::Access));
    assert_eq!(remove(4999, USER, 0o770), Ok(()));
    assert_eq!(remove(4999, USER, 0o1770), Err(Error::Perm));
}

/// Lets the file clock pass the times of the files so far.
fn settle() {
    std::thread::sleep(Duration::from_millis(30));
}

/// Lists in pages, each of which ends sooner or later than it announces.
fn list(served: &Served, directory: &Node) -> BTreeMap<String, (Handle, u64)> {
    let (mut listed, mut cookie) = (BTreeMap::new(), 0);
    for mut room in [150, 40].into_iter().cycle() {
        let eof = served.readdir(&served.user, directory, cookie, may_wait(), |entry| {
            if room == 0 {
                return ControlFlow::Break(());
            }
            (room, cookie) = (room - 1, entry.cookie);
            let (handle, attributes) = entry.handle_and_attributes().unwrap();
            let text = String::from_utf8(entry.name.as_bytes().into()).unwrap();
            assert!(listed.insert(text, (handle, attributes.size)).is_none());
            entry.expect_more(100);
            ControlFlow::Continue(())
        });
        if eof.unwrap() {
            break;
        }
    }
    listed
}

/// ext4 and XFS give a removed file's inode number to the next new file.
#[test]
fn a_repeated_listing_shows_local_changes_and_never_an_old_handle() {
    const FILES: u64 = 400;
    let (served, directory) = serve();
    let path = |number: u64| served.path(&format!("d/{number}"));
    let write = |number, size: u64| fs::write(path(number), vec![0; size as usize]).unwrap();
    let check = || {
        let listed = list(&served, &directory);
        assert_eq!(listed.len() as u64, FILES + 1);
        for (text, (handle, size)) in listed {
            let file = served.find(&format!("d/{text}")).unwrap();
            assert_eq!((file.handle(), served.stat(&file).size), (&handle, size));
        }
        // An open file would keep its number.
        served.close_idle();
    };
    (0..FILES).for_each(|number| write(number, number));
    settle();
    check();
    check();
    for round in 0..3 {
        for number in (round..FILES).step_by(4) {
            fs::remove_file(path(number)).unwrap();
            write(number, number);
        }
        write(3, round);
        check();
    }
}
