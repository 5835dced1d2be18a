//! The kernel judges each caller by its own ids.

use crate::fixture::*;
use nfs4_export::*;
use rustix::fs::Uid;
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};
use std::fs;
use std::os::unix::fs::chown;

const READ: OpenIntent = OpenIntent {
    read: true,
    write: false,
    owner_override: false,
};

fn owner_of_new_file(served: &Served, caller: &ExportCaller) -> (u32, u32) {
    let created = served.create_file(
        caller,
        EntryName::new(&served.root, name("f")),
        CreateMode::Guarded,
        &mode(0o600),
        None,
        may_wait(),
    );
    let file = served.stat(&created.unwrap().node);
    fs::remove_file(served.path("f")).unwrap();
    (file.uid, file.gid)
}

/// A file that only its owner, a stranger to every test, may use.
fn private_file(served: &Served) -> Node {
    fs::write(served.path("private"), "secret").unwrap();
    chmod(&served.path("private"), 0o600);
    chown(served.path("private"), Some(4999), Some(4999)).unwrap();
    served.find("private").unwrap()
}

/// Credentials belong to a thread, so a test that gives some up gets one of its own.
fn on_own_thread(test: fn()) {
    std::thread::spawn(test).join().unwrap();
}

fn become_user_with(capabilities: CapabilitySet) {
    let uid = Uid::from_raw(4500);
    thread::set_keep_capabilities(true).unwrap();
    thread::set_thread_res_uid(uid, uid, uid).unwrap();
    thread::set_keep_capabilities(false).unwrap();
    let sets = CapabilitySets {
        effective: capabilities,
        permitted: capabilities,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, sets).unwrap();
}

#[test]
#[ignore = "needs root"]
fn new_files_belong_to_the_squashed_caller() {
    for (options, claimed, expected) in [
        ("", (5, 6), (5, 6)),
        ("", (0, 0), (65534, 65534)),
        ("", (5, 0), (5, 65534)),
        ("no_root_squash", (0, 0), (0, 0)),
        ("no_root_squash", (u32::MAX, u32::MAX), (65534, 65534)),
        ("all_squash,anonuid=7,anongid=8", (5, 6), (7, 8)),
    ] {
        let served = Served::new(options);
        let caller = served.caller(claimed.0, claimed.1, &[]);
        assert_eq!(
            owner_of_new_file(&served, &caller),
            expected,
            "{options} {claimed:?}"
        );
    }
    let served = Served::new("no_root_squash");
    assert_eq!(
        owner_of_new_file(&served, &served.anonymous()),
        (65534, 65534)
    );
}

#[test]
#[ignore = "needs root"]
fn a_cached_descriptor_lets_no_stranger_in() {
    let served = Served::new("");
    let file = served
        .open("f", CreateMode::Guarded, mode(0o660))
        .unwrap()
        .node;
    served.put(&file, b"secret");
    for stranger in [served.caller(5, 5, &[]), served.caller(0, 0, &[0])] {
        let overriding = OpenIntent {
            owner_override: true,
            ..READ
        };
        for refusal in [
            served
                .check_open(&stranger, &file, overriding, may_wait().into())
                .err(),
            served.read(&stranger, &file, 0, 6, may_wait().into()).err(),
            served
                .write(&stranger, &file, 0, b"x", Stability::Unstable, may_wait())
                .err(),
            served
                .set_attributes(&stranger, &file, &size(0), true, may_wait())
                .result
                .err(),
        ] {
            assert_eq!(refusal, Some(Error::Access));
        }
        assert_eq!(
            served
                .set_attributes(&stranger, &file, &mode(0o666), true, may_wait())
                .result,
            Err(Error::Perm)
        );
    }
    let member = served.caller(5, 5, &[9, USER]);
    let rights = served
        .access(&member, &file, Rights::all(), may_wait().into())
        .unwrap();
    assert_eq!(
        rights.granted,
        Rights::all() - (Rights::LOOKUP | Rights::DELETE | Rights::EXECUTE)
    );
    assert_eq!(
        served
            .read(&member, &file, 0, 6, may_wait().into())
            .unwrap()
            .bytes,
        "secret"
    );
}

#[test]
#[ignore = "needs root"]
fn a_private_directory_tells_a_stranger_nothing() {
    let served = Served::new("");
    let directory = served.make(&served.root, "d", NewFile::Directory);
    let file = served.file(&directory, "present");
    served.set(&directory, mode(0o700)).unwrap();
    let stranger = &served.caller(5, 5, &[]);
    for entry in [name("present"), name("absent")] {
        for refusal in [
            served
                .lookup(stranger, &directory, entry, may_wait().into())
                .err(),
            served
                .create_file(
                    stranger,
                    EntryName::new(&directory, entry),
                    CreateMode::Unchecked,
                    &mode(0),
                    None,
                    may_wait(),
                )
                .err(),
            served
                .remove(stranger, &directory, entry, None, may_wait(), |_, _, _| {
                    Ok(())
                })
                .err(),
            served
                .rename(
                    stranger,
                    EntryName::new(&directory, entry),
                    EntryName::new(&served.root, entry),
                    None,
                    may_wait(),
                    |_, _, _| Ok(()),
                )
                .err(),
            served
                .link(stranger, &file, &directory, entry, None, may_wait())
                .err(),
            served
                .readdir(stranger, &directory, 0, may_wait(), |_| panic!("listed"))
                .err(),
        ] {
            assert_eq!(refusal, Some(Error::Access), "{entry:?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_program_can_be_read_by_whoever_may_run_it_and_loses_setuid_when_written() {
    let served = Served::new("");
    let file = served.file(&served.root, "program");
    served.put(&file, b"code");
    served.set(&file, mode(0o4713)).unwrap();
    let other = served.caller(5, 5, &[]);
    assert_eq!(
        served
            .read(&other, &file, 0, 4, may_wait().into())
            .unwrap()
            .bytes,
        "code"
    );
    assert_eq!(
        served
            .write(&other, &file, 0, b"x", Stability::Unstable, may_wait())
            .unwrap()
            .count,
        1
    );
    assert_eq!(served.stat(&file).mode, 0o713);
}

#[test]
#[ignore = "needs root"]
fn only_root_gives_files_away_and_the_number_survives_a_restart() {
    let served = Served::new("no_root_squash");
    let file = served.file(&served.root, "f");
    let new = NewAttributes {
        uid: Some(3_000_000_001),
        gid: Some(123_456),
        ..mode(0o6755)
    };
    assert_eq!(served.set(&file, new.clone()), Err(Error::Perm));
    assert_eq!(
        served
            .set_attributes(&served.caller(0, 0, &[]), &file, &new, false, may_wait())
            .result,
        Ok(())
    );
    let served = served.restart();
    let after = served.stat(&served.follow(file.handle()).unwrap());
    assert_eq!(
        (after.uid, after.gid, after.mode),
        (3_000_000_001, 123_456, 0o6755)
    );
}

#[test]
#[ignore = "needs root"]
fn a_setgid_directory_passes_on_its_group() {
    let served = Served::new("");
    chown(served.path(""), None, Some(77)).unwrap();
    chmod(&served.path(""), 0o2777);
    let file = served.stat(&served.file(&served.root, "f"));
    let directory = served.stat(&served.make(&served.root, "d", NewFile::Directory));
    assert_eq!((file.gid, file.mode), (77, 0o644));
    assert_eq!((directory.gid, directory.mode), (77, 0o2755));
}

#[test]
#[ignore = "needs root"]
fn no_thread_keeps_or_inherits_a_callers_credentials() {
    let own = || {
        (
            rustix::process::geteuid(),
            rustix::process::getegid(),
            rustix::process::getgroups(),
            thread::capabilities(None),
        )
    };
    let before = own();
    let served = Served::new("sync");
    let caller = served.caller(5, 6, &[7]);
    // While syncs are held up, further ones start threads.
    served.disk.hold();
    let create = |text| {
        served.create_file(
            &caller,
            EntryName::new(&served.root, name(text)),
            CreateMode::Guarded,
            &mode(0o600),
            None,
            may_wait(),
        )
    };
    let created = ["a", "b", "c"].map(|text| create(text).unwrap());
    assert_eq!(create("a").err(), Some(Error::Exist));
    assert_eq!(own(), before);
    served.disk.release_all();
    for created in created {
        created.flush.wait().unwrap();
    }
    assert_eq!(served.disk.ran_as(), vec![0; served.disk.syncs()]);
}

#[test]
#[ignore = "needs root"]
fn a_server_with_capabilities_but_not_root_keeps_them_to_itself() {
    on_own_thread(|| {
        become_user_with(
            CapabilitySet::SETUID
                | CapabilitySet::SETGID
                | CapabilitySet::CHOWN
                | CapabilitySet::DAC_OVERRIDE,
        );
        let before = thread::capabilities(None);
        let served = Served::new("no_root_squash");
        let file = private_file(&served);
        assert_eq!(
            served.check_open(&served.user, &file, READ, may_wait().into()),
            Err(Error::Access)
        );
        assert_eq!(
            owner_of_new_file(&served, &served.caller(0, 0, &[])),
            (0, 0)
        );
        assert_eq!(thread::capabilities(None), before);
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_that_cannot_switch_lends_its_user_but_not_its_capabilities() {
    on_own_thread(|| {
        become_user_with(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::CHOWN);
        let served = Served::new("no_root_squash");
        assert!(!served.abilities().switch_ids);
        let root = served.caller(0, 0, &[]);
        assert_eq!(owner_of_new_file(&served, &root).0, 4500);
        assert_eq!(
            served.check_open(&root, &private_file(&served), READ, may_wait().into()),
            Err(Error::Access)
        );
    });
}

#[test]
#[ignore = "needs root"]
fn callers_lose_capabilities_even_where_a_change_of_id_keeps_them() {
    on_own_thread(|| {
        thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP).unwrap();
        let served = Served::new("");
        assert_eq!(
            served.check_open(
                &served.user,
                &private_file(&served),
                READ,
                may_wait().into()
            ),
            Err(Error::Access)
        );
    });
}

/// Long enough for the server to trust a file's ctime, and so to remember who may use the file.
fn let_changes_settle() {
    std::thread::sleep(std::time::Duration::from_millis(2100));
}

fn run(program: &str, arguments: &[&str], path: &std::path::Path) {
    let mut command = std::process::Command::new(program);
    assert!(
        command
            .args(arguments)
            .arg(path)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
#[ignore = "needs root"]
fn a_cached_check_ends_with_the_next_local_change_and_passes_to_no_other_caller() {
    let served = Served::new("");
    let revocations = [
        ("chmod", &["g=", "--"][..]),
        ("chgrp", &["10"]),
        ("setfacl", &["-m", "u:5:-"]),
    ];
    let made = revocations.map(|(program, _)| {
        let directory = served.make(&served.root, program, NewFile::Directory);
        let file = served.file(&directory, "f");
        served.put(&file, b"x");
        for path in [served.path(program), served.path(program).join("f")] {
            chown(&path, None, Some(9)).unwrap();
            chmod(&path, 0o750);
        }
        (directory, file)
    });
    let_changes_settle();
    let (member, outsider) = (served.caller(5, 5, &[9]), served.caller(5, 5, &[8]));
    for ((program, arguments), (directory, file)) in revocations.into_iter().zip(made) {
        let refusals = |caller| {
            [
                served
                    .check_open(caller, &file, READ, may_wait().into())
                    .err(),
                served.read(caller, &file, 0, 1, may_wait().into()).err(),
                served
                    .lookup(caller, &directory, name("f"), may_wait().into())
                    .err(),
            ]
        };
        assert_eq!(refusals(&member), [None; 3]);
        assert_eq!(refusals(&outsider), [Some(Error::Access); 3]);
        let writing = OpenIntent {
            write: true,
            ..READ
        };
        let write = served.check_open(&member, &file, writing, may_wait().into());
        assert_eq!(write, Err(Error::Access));
        assert_eq!(refusals(&member), [None; 3]);
        run(program, arguments, &served.path(program));
        run(program, arguments, &served.path(program).join("f"));
        assert_eq!(refusals(&member), [Some(Error::Access); 3], "{program}");
    }
}

#[test]
#[ignore = "needs root"]
fn an_owner_has_the_rights_of_its_own_mode_bits_and_no_others() {
    let served = Served::new("");
    let directory = served.make(&served.root, "d", NewFile::Directory);
    let file = served.file(&directory, "f");
    let asked = Rights::READ | Rights::MODIFY | Rights::EXECUTE;
    for bits in 0..8 {
        let has = |bit| bits & bit != 0;
        chmod(&served.path("d/f"), bits << 6 | 0o077);
        chmod(&served.path("d"), bits << 6 | 0o077);
        let rights = served.access(&served.user, &file, asked, may_wait().into());
        let granted = rights.unwrap().granted;
        let may_open = |read, write| {
            let intent = OpenIntent {
                read,
                write,
                owner_override: false,
            };
            served
                .check_open(&served.user, &file, intent, may_wait().into())
                .is_ok()
        };
        assert_eq!(
            [Rights::READ, Rights::MODIFY, Rights::EXECUTE].map(|it| granted.contains(it)),
            [4, 2, 1].map(has)
        );
        assert_eq!(may_open(true, false), has(4) || has(1));
        assert_eq!(may_open(false, true), has(2));
        assert_eq!(served.find("d/f").is_ok(), has(1));
        fs::write(served.path("d/another-users"), "").unwrap();
        let removed = served.unlink(&directory, "another-users");
        assert_eq!(removed.is_ok(), has(2) && has(1));
    }
}
