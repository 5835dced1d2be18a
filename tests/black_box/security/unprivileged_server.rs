//! Nobody gains rights: on a server that cannot take on a caller's ids, in a user namespace, or by
//! being refused.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_tests::{Mount, Party, Server, Setup, in_every_minor, run};
use nfs4_wire::flags::access;
use nfs4_wire::rpc::{AuthSys, Credential};
use nfs4_wire::*;
use nix::unistd::{getegid, geteuid};

in_every_minor!(
    another_user_has_only_its_own_rights,
    a_creator_owns_its_file_until_it_closes_it,
    #[ignore = "needs root"]
    a_writer_may_set_either_time_to_now,
);

const STRANGER: u32 = 4321;
const ANONYMOUS: StateId = StateId::ANONYMOUS;

/// A server without privileges, whoever runs the test, and its uid and gid.
fn unprivileged(options: &str) -> (Server, (u32, u32)) {
    let user = geteuid().is_root().then_some(1234);
    let setup = Setup {
        user,
        ..Setup::default()
    };
    let own = (geteuid().as_raw(), getegid().as_raw());
    (
        setup.options(options).start(),
        user.map_or(own, |id| (id, id)),
    )
}

fn make_file(server: &Server, name: &str, mode: u32) {
    server.write_file(name, "text");
    server.chmod(name, mode);
}

fn give(server: &Server, name: &str, (uid, gid): (u32, u32), mode: u32) {
    chown(server.path(name), Some(uid), Some(gid)).unwrap();
    server.chmod(name, mode);
}

fn mode_of(server: &Server, name: &str) -> u32 {
    fs::metadata(server.path(name)).unwrap().mode() & 0o7777
}

fn with_groups(client: &Client, uid: u32, gid: u32, groups: &[u32]) -> Client {
    client.with_credential(Credential::Sys(AuthSys {
        stamp: 0,
        machine_name: "test".into(),
        uid,
        gid,
        groups: groups.to_vec(),
    }))
}

fn mode(mode: u32) -> Attributes {
    Attributes {
        mode: Some(mode),
        ..Attributes::default()
    }
}

fn size(size: u64) -> Attributes {
    Attributes {
        size: Some(size),
        ..Attributes::default()
    }
}

fn times(atime: Option<SetTime>, mtime: Option<SetTime>) -> Attributes {
    Attributes {
        time_access_set: atime,
        time_modify_set: mtime,
        ..Attributes::default()
    }
}

const NOW: Option<SetTime> = Some(SetTime::ServerTime);
const LONG_AGO: Option<SetTime> = Some(SetTime::ClientTime(Time {
    seconds: 1,
    nanoseconds: 0,
}));

fn set(attributes: &Attributes) -> Op {
    op::setattr(ANONYMOUS, attributes)
}

fn write() -> Op {
    op::write(ANONYMOUS, 0, "new", Stability::Unstable)
}

async fn read(client: &Client, path: &str) -> Status {
    let attempt = async {
        client
            .read(&client.lookup_path(path).await?, ANONYMOUS, 0, 9)
            .await
    };
    attempt.await.status()
}

async fn another_user_has_only_its_own_rights(minor: u32) -> Result<()> {
    let (server, (uid, gid)) = unprivileged("root_squash");
    make_file(&server, "private", 0o600);
    make_file(&server, "public", 0o644);
    server.make_directories("closed");
    server.chmod("closed", 0o700);
    let root_user = server.client(minor).await;
    let (own, other) = (
        root_user.as_user(uid, gid),
        root_user.as_user(STRANGER, STRANGER),
    );

    assert_eq!(read(&own, "private").await, Status::OK);
    assert_eq!(read(&other, "public").await, Status::OK);
    assert!(!server.log().contains("all_squash"));
    let (public, closed) = (
        own.lookup_path("public").await?,
        own.lookup_path("closed").await?,
    );
    for client in [&other, &root_user] {
        assert_eq!(read(client, "private").await, Status::ACCESS);
        assert_eq!(
            client.run([put_fh(&public), write()]).await.status(),
            Status::ACCESS
        );
        assert_eq!(
            client.setattr(&public, &mode(0o666)).await.status(),
            Status::PERM
        );
        assert_eq!(client.readdir(&closed, &[]).await.status(), Status::ACCESS);
    }
    server.wait_for_log("all_squash");
    assert_eq!(server.log().matches("all_squash").count(), 1);
    Ok(())
}

#[tokio::test]
async fn all_squash_lends_the_servers_user_unless_it_names_another() -> Result<()> {
    for (options, expected) in [
        ("all_squash", Status::OK),
        ("all_squash,anonuid=77", Status::ACCESS),
        ("all_squash,anonuid=65534", Status::ACCESS),
    ] {
        let (server, _) = unprivileged(options);
        make_file(&server, "private", 0o600);
        let other = server.client(2).await.as_user(STRANGER, STRANGER);
        assert_eq!(read(&other, "private").await, expected, "{options}");
    }
    Ok(())
}

#[tokio::test]
async fn only_the_servers_user_makes_setuid_and_setgid_files() -> Result<()> {
    for (options, other) in [
        ("root_squash", STRANGER),
        ("all_squash", STRANGER),
        ("no_root_squash", 0),
    ] {
        let (server, (uid, gid)) = unprivileged(options);
        let client = server.client(2).await;
        let (own, other) = (client.as_user(uid, gid), client.as_user(other, gid));
        let root = client.root().await?;

        let how = Open::write().create(0o6755);
        let made = other.open_owner("a").open(&root, "made", how).await?;
        assert_eq!(mode_of(&server, "made"), 0o755, "{options}");
        other.setattr(&made.handle, &mode(0o6775)).await?;
        assert_eq!(mode_of(&server, "made"), 0o775, "{options}");

        for (name, change) in [("written", write()), ("truncated", set(&size(1)))] {
            let file = own.create_file(&root, name, 0o6777).await?;
            assert_eq!(mode_of(&server, name), 0o6777, "{options}");
            other.run([put_fh(&file), change]).await?;
            assert_eq!(mode_of(&server, name), 0o777, "{options}");
        }
    }
    Ok(())
}

async fn a_creator_owns_its_file_until_it_closes_it(minor: u32) -> Result<()> {
    let (server, _) = unprivileged("root_squash");
    let client = server.client(minor).await;
    let (creator, third) = (client.as_user(STRANGER, STRANGER), client.as_user(77, 77));
    let (root, mut owner) = (client.root().await?, creator.open_owner("a"));
    let how = || Open::write().create_how(CreateHow::Exclusive([7; 8]));
    owner.open(&root, "new", how()).await?;
    let file = owner.open(&root, "new", how()).await?;
    let stolen = third.open_owner("b").open(&root, "new", how()).await;
    assert_eq!(stolen.status(), Status::EXIST);

    let finished = Attributes {
        mode: Some(0o444),
        ..times(NOW, LONG_AGO)
    };
    assert_eq!(
        third.setattr(&file.handle, &finished).await.status(),
        Status::PERM
    );
    creator.setattr(&file.handle, &finished).await?;
    creator
        .write(&file.handle, file.stateid, 0, "text", Stability::Unstable)
        .await?;
    assert_eq!(fs::read(server.path("new")).unwrap(), b"text");
    assert_eq!(mode_of(&server, "new"), 0o444);

    // The file looks like the server's user's own, who may now keep secrets in it.
    let mut second = creator.open_owner("second");
    let again = second.open(&root, "new", Open::read()).await?;
    let mut bystander = third.open_owner("c");
    bystander.open(&root, "new", Open::read()).await?;
    owner.close(&file).await?;
    creator.setattr(&file.handle, &mode(0o644)).await?;
    second.close(&again).await?;
    server.chmod("new", 0o600);
    assert_eq!(read(&creator, "new").await, Status::ACCESS);
    let opened_up = creator.setattr(&file.handle, &mode(0o666)).await;
    assert_eq!(opened_up.status(), Status::PERM);
    Ok(())
}

/// Files and directories of uid 1234, who may do anything to them, with each kind of rule for others.
fn plant(server: &Server) -> Vec<String> {
    let mut names = Vec::new();
    let plain = (0..8).map(|bits| (0o700 | bits << 3 | (7 - bits), None));
    let acls = [
        "u:5:rwx,g:7:r,m:rx",
        "u:6:-,g:7:w,g:8:x,m:rwx",
        "u:5:rwx,m:-",
    ];
    let with_acls = acls.map(|acl| (0o705, Some(acl)));
    let special = [0o1777, 0o4777, 0o2777, 0o2767].map(|mode| (mode, None));
    for (index, (mode, acl)) in plain.chain(with_acls).chain(special).enumerate() {
        let (file, directory) = (format!("f{index}"), format!("d{index}"));
        fs::create_dir(server.path(&directory)).unwrap();
        for name in [
            &file,
            &format!("{directory}/old"),
            &format!("{directory}/other"),
        ] {
            fs::write(server.path(name), "text").unwrap();
            give(server, name, (1234, 1234), 0o666);
        }
        for name in [file, directory] {
            give(server, &name, (1234, 1234), mode);
            if let Some(acl) = acl {
                run(Command::new("setfacl")
                    .args(["-m", acl])
                    .arg(server.path(&name)));
            }
            names.push(name);
        }
    }
    fs::create_dir(server.path("elsewhere")).unwrap();
    give(server, "elsewhere", (1234, 1234), 0o777);
    give(server, "", (1234, 1234), 0o777);
    names
}

/// Tries every operation on `name`, and describes what comes of each.
async fn try_everything(server: &Server, user: &Client, name: &str) -> Result<Vec<String>> {
    let root = user.root().await?;
    let (target, elsewhere) = (
        user.lookup(&root, name).await?,
        user.lookup(&root, "elsewhere").await?,
    );
    let shared = user
        .create_file(&elsewhere, format!("shared-{name}"), 0o666)
        .await?;
    user.run([put_fh(&shared), write()]).await?;
    let on = |op: Op| vec![put_fh(&target), op];
    let between = |saved, current, op: Op| vec![put_fh(saved), Op::SaveFh, put_fh(current), op];
    let ids = |owner: Option<&'static str>, group: Option<&'static str>| Attributes {
        owner: owner.map(Into::into),
        owner_group: group.map(Into::into),
        ..Attributes::default()
    };
    let key = || "key".into();
    let mut requests = vec![
        on(SetXattrArgs {
            option: SetXattrOption::EITHER,
            name: key(),
            value: key(),
        }
        .into()),
        on(GetXattrArgs { name: key() }.into()),
        on(ListXattrsArgs {
            cookie: 0,
            max_count: 999,
        }
        .into()),
        on(RemoveXattrArgs { name: key() }.into()),
        on(set(&mode(0o777))),
        on(set(&ids(Some("1234"), None))),
        on(set(&ids(None, Some("1234")))),
        on(set(&times(NOW, NOW))),
        on(set(&times(None, NOW))),
        on(set(&times(NOW, LONG_AGO))),
    ];
    let mut outcomes = vec![format!("{:?}", user.access(&target, 0x1ff).await?)];
    let mut opens = Vec::new();
    if name.starts_with('f') {
        let copy = CopyArgs {
            source_stateid: ANONYMOUS,
            target_stateid: ANONYMOUS,
            source_offset: 0,
            target_offset: 0,
            count: 1,
            requirements: CopyRequirements::default(),
            source_servers: Vec::new(),
        };
        requests.extend([
            between(&target, &elsewhere, op::link(format!("link-{name}"))),
            on(op::read(ANONYMOUS, 0, 9)),
            between(&target, &shared, copy.clone().into()),
            between(&shared, &target, copy.into()),
            on(write()),
            on(AllocateArgs {
                stateid: ANONYMOUS,
                offset: 0,
                length: 9,
            }
            .into()),
            on(set(&size(1))),
        ]);
        opens.extend(
            [Open::read(), Open::write(), Open::read_write()].map(|how| (&root, name, how)),
        );
    } else {
        let listing = user.readdir(&target, &[attr::SIZE]).await;
        outcomes.push(format!("READDIR {:?}", listing.status()));
        let device = CreateKind::Character(Device { major: 1, minor: 3 });
        requests.extend([
            on(Op::LookupP),
            on(op::create("device", device, op::mode(0o666))),
        ]);
        for entry in ["old", "absent"] {
            requests.extend([
                on(op::lookup(entry)),
                between(&target, &target, op::rename(entry, entry)),
                between(
                    &target,
                    &elsewhere,
                    op::rename(entry, format!("{name}-{entry}")),
                ),
            ]);
        }
        requests.extend([
            on(op::remove("missing")),
            on(op::create("other", CreateKind::Directory, op::mode(0o777))),
            on(op::create("made", CreateKind::Directory, op::mode(0o777))),
            between(&shared, &target, op::link("other")),
            between(&shared, &target, op::link("linked")),
            between(
                &elsewhere,
                &target,
                op::rename(format!("shared-{name}"), "other"),
            ),
            on(op::remove("other")),
            between(&root, &elsewhere, op::rename(name, name)),
            between(&elsewhere, &root, op::rename(name, name)),
        ]);
        opens.extend(
            ["other", "created"].map(|entry| (&target, entry, Open::write().create(0o666))),
        );
    }
    for (directory, entry, how) in opens {
        let opened = user.open_owner("a").open(directory, entry, how).await;
        outcomes.push(format!("OPEN {entry} {:?}", opened.status()));
    }
    for ops in requests {
        let status = user.run(&ops).await.status();
        outcomes.push(format!("{:?} {status:?}", ops.last().unwrap()));
    }
    outcomes.push(format!("mode {:o}", mode_of(server, name)));
    Ok(outcomes)
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_unprivileged_server_decides_as_the_kernel_would() -> Result<()> {
    for (uid, gid, groups) in [
        (5, 5, &[][..]),
        (6, 1234, &[]),
        (9, 7, &[8]),
        (9, 9, &[1234]),
    ] {
        let servers = [
            Setup::privileged().options("async").start(),
            unprivileged("async").0,
        ];
        let [names, _] = servers.each_ref().map(plant);
        let by_kernel = with_groups(&servers[0].client(2).await, uid, gid, groups);
        let by_server = with_groups(&servers[1].client(2).await, uid, gid, groups);
        for name in names {
            let expected = try_everything(&servers[0], &by_kernel, &name).await?;
            let found = try_everything(&servers[1], &by_server, &name).await?;
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found, expected, "{name}, as {uid}:{gid} with {groups:?}");
            }
        }
    }
    Ok(())
}

/// The first id outside a user namespace.
const BASE: u32 = 100_000;

/// Serves as root of a user namespace that maps `count` ids, from [`BASE`] on.
fn in_namespace(count: u32, setgroups: &str, options: &str) -> Server {
    // The maps must be written from outside, by a child that stays there. The program is opened
    // first, because the namespace's root may have no path to it.
    let script = format!(
        r#"exec 9<"$0"
        (until [ "$(readlink /proc/$$/ns/user)" != "$(readlink /proc/self/ns/user)" ]; do sleep 0.01; done
        echo {setgroups} >/proc/$$/setgroups
        for map in gid_map uid_map; do echo 0 {BASE} {count} >/proc/$$/$map; done) &
        exec setpriv --groups {BASE} unshare --user --keep-caps sh -c '
            until grep -q . /proc/self/uid_map; do sleep 0.01; done
            exec setpriv --reuid 0 --regid 0 --keep-groups /proc/self/fd/9 "$@"' sh "$@""#
    );
    let setup = Setup {
        wrapper: vec!["sh".into(), "-c".into(), script],
        ..Setup::privileged()
    };
    let server = setup.options(options).start();
    give(&server, "", (BASE, BASE), 0o777);
    for (name, ids, mode) in [
        ("roots", (BASE, BASE), 0o660),
        ("public", (BASE, BASE), 0o644),
        ("users", (BASE + 1000, BASE + 1000), 0o600),
        ("unmapped-owners", (5, BASE), 0o660),
        ("not-for-its-group", (BASE, 5), 0o604),
    ] {
        server.write_file(name, "text");
        give(&server, name, ids, mode);
    }
    server
}

#[tokio::test]
#[ignore = "needs root"]
async fn nobody_becomes_root_of_a_user_namespace() -> Result<()> {
    for (count, setgroups) in [
        (1, "deny"),
        (2000, "allow"),
        (2000, "deny"),
        (65536, "allow"),
        (65536, "deny"),
    ] {
        let server = in_namespace(count, setgroups, "root_squash");
        let client = server.client(2).await;
        for (uid, gid) in [
            (0, 0),
            (1000, 1000),
            (1000, 70000),
            (70000, 70000),
            (65534, 65534),
        ] {
            let (user, context) = (
                client.as_user(uid, gid),
                format!("{uid}:{gid} of {count}, {setgroups}"),
            );
            for name in ["roots", "unmapped-owners"] {
                assert_eq!(read(&user, name).await, Status::ACCESS, "{name}, {context}");
            }
            assert_eq!(read(&user, "public").await, Status::OK, "{context}");
            let is_owner = uid == 1000 && count > 1000;
            assert_eq!(
                read(&user, "users").await == Status::OK,
                is_owner,
                "{context}"
            );

            let name = format!("{uid}-{gid}");
            let made = user.create_file(&client.root().await?, &name, 0o6755).await;
            match fs::metadata(server.path(name)) {
                Ok(file) if count == 1 => assert_eq!(file.mode() & 0o6000, 0, "{context}"),
                Ok(file) => assert!(file.uid() > BASE && file.gid() > BASE, "{context}"),
                Err(_) => {
                    assert!(count == 2000 && gid != 1000, "{context}");
                    assert_eq!(made.status(), Status::ACCESS, "{context}");
                }
            }
        }
    }
    Ok(())
}

/// An owner who has no id in the namespace is shown as 65534.
#[tokio::test]
#[ignore = "needs root"]
async fn an_unmapped_owners_file_is_no_retry_of_nobodys_create() -> Result<()> {
    let server = in_namespace(65536, "allow", "root_squash");
    let nobody = server.client(2).await.as_user(65534, 65534);
    let (root, mut owner) = (nobody.root().await?, nobody.open_owner("a"));
    let file = fs::metadata(server.path("unmapped-owners")).unwrap();
    let verifier = (file.mtime() << 32 | file.atime()).to_be_bytes();
    let how = || Open::write().create_how(CreateHow::Exclusive41(verifier, size(4).to_fattr()));
    let opened = owner.open(&root, "unmapped-owners", how()).await;
    assert_eq!(opened.status(), Status::EXIST);

    owner.open(&root, "new", how()).await?;
    owner.open(&root, "new", how()).await.map(drop)
}

#[tokio::test]
#[ignore = "needs root"]
async fn nobody_owns_its_own_files_where_the_servers_groups_stay() -> Result<()> {
    let server = in_namespace(65536, "deny", "root_squash");
    give(&server, "users", (BASE + 65534, BASE + 65534), 0o600);
    let nobody = server.client(2).await.as_user(65534, 65534);
    assert_eq!(read(&nobody, "users").await, Status::OK);
    give(&server, "users", (5, BASE), 0o600);
    assert_eq!(read(&nobody, "users").await, Status::ACCESS);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_unmapped_user_is_squashed_and_an_unmapped_group_dropped() -> Result<()> {
    let server = in_namespace(2000, "allow", "root_squash,anonuid=1500,anongid=1501");
    let client = server.client(2).await;
    let root = client.root().await?;
    client
        .as_user(70000, 70001)
        .create_file(&root, "new", 0o600)
        .await?;
    let made = fs::metadata(server.path("new")).unwrap();
    assert_eq!((made.uid(), made.gid()), (BASE + 1500, BASE + 1501));
    server.wait_for_log("uid 70000 is not mapped");
    server.wait_for_log("gid 70001 is not mapped");

    let member = with_groups(&client, 1000, 1000, &[70000]);
    member.readdir(&root, &[]).await?;
    assert_eq!(read(&member, "users").await, Status::OK);
    assert_eq!(
        read(&client.as_user(1000, 1000), "not-for-its-group").await,
        Status::OK
    );
    assert_eq!(read(&member, "not-for-its-group").await, Status::ACCESS);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_refusal_is_the_same_whether_or_not_a_hidden_name_exists() -> Result<()> {
    for mut server in [Setup::privileged().start(), unprivileged("root_squash").0] {
        server.make_directories("closed/directory/full");
        make_file(&server, "closed/file", 0o666);
        make_file(&server, "open", 0o666);
        server.make_directories("exported");
        server.chmod("closed", 0o766);
        let admin = server.client(1).await;
        let admin = admin.as_user(server.setup.user.unwrap_or(0), 0);
        let (root, closed) = (admin.root().await?, admin.lookup_path("closed").await?);
        let open = admin.lookup_path("open").await?;
        // An open makes the next start begin with a grace period.
        admin
            .open_owner("a")
            .open(&closed, "file", Open::read())
            .await?;
        for _ in 0..2 {
            let user = server.client(1).await.as_user(STRANGER, STRANGER);
            let between = |saved, current, op| vec![put_fh(saved), Op::SaveFh, put_fh(current), op];
            for name in ["file", "directory", "absent"] {
                for ops in [
                    vec![put_fh(&closed), op::lookup(name)],
                    vec![put_fh(&closed), SecInfoArgs { name: name.into() }.into()],
                    vec![put_fh(&closed), op::remove(name)],
                    vec![
                        put_fh(&closed),
                        op::create(name, CreateKind::Fifo, op::mode(0)),
                    ],
                    between(&open, &closed, op::link(name)),
                    between(&closed, &closed, op::rename(name, name)),
                    between(&closed, &root, op::rename(name, "new")),
                    between(&root, &closed, op::rename("open", name)),
                ] {
                    assert_eq!(user.run(&ops).await.status(), Status::ACCESS, "{ops:?}");
                }
            }
            server.restart();
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_removal_that_a_sticky_directory_forbids_recalls_nothing() -> Result<()> {
    let server = Setup::privileged().start();
    make_file(&server, "file", 0o644);
    server.chmod("", 0o1777);
    let holder = Party::with_delegation(&server, 1, Open::read()).await?;
    let user = server.client(1).await.as_user(STRANGER, STRANGER);
    assert_eq!(
        user.remove(&holder.root, "file").await.status(),
        Status::ACCESS
    );
    assert!(holder.client.callbacks().try_next().is_none());
    Ok(())
}

fn set_times_long_ago(path: &Path) {
    let then = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
    let times = FileTimes::new().set_accessed(then).set_modified(then);
    File::open(path).unwrap().set_times(times).unwrap();
}

async fn a_writer_may_set_either_time_to_now(minor: u32) -> Result<()> {
    for server in [Setup::privileged().start(), unprivileged("root_squash").0] {
        server.write_file("file", "");
        give(&server, "file", (1234, 77), 0o664);
        let client = server.client(minor).await;
        let (writer, reader) = (client.as_user(5, 77), client.as_user(5, 5));
        let file = writer.lookup_path("file").await?;
        for (atime, mtime) in [(None, NOW), (NOW, None), (NOW, NOW)] {
            for size in [None, Some(0)] {
                set_times_long_ago(&server.path("file"));
                let new = Attributes {
                    size,
                    ..times(atime, mtime)
                };
                assert_eq!(reader.setattr(&file, &new).await.status(), Status::ACCESS);
                writer.setattr(&file, &new).await?;
                let after = fs::metadata(server.path("file")).unwrap();
                let expected = (atime.is_some(), mtime.is_some() || size.is_some());
                assert_eq!((after.atime() > 1, after.mtime() > 1), expected, "{new:?}");
            }
        }
        assert_eq!(
            writer.setattr(&file, &times(NOW, LONG_AGO)).await.status(),
            Status::PERM
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_writer_may_set_mtime_to_now_where_the_server_is_no_owner_either() -> Result<()> {
    let (server, _) = unprivileged("root_squash");
    server.write_file("file", "");
    give(&server, "file", (2000, 2000), 0o666);
    set_times_long_ago(&server.path("file"));
    let writer = server.client(2).await.as_user(5, 5);
    writer
        .setattr(&writer.lookup_path("file").await?, &times(None, NOW))
        .await?;
    assert!(fs::metadata(server.path("file")).unwrap().mtime() > 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn noexec_stops_no_client_and_a_read_only_mount_stops_all() -> Result<()> {
    let home = tempfile::tempdir().unwrap();
    let point = home.path().join("mount");
    let _mount = Mount::new(&["-t", "tmpfs", "-o", "noexec", "tmpfs"], point.clone());
    let setup = Setup {
        export: point.clone(),
        ..Setup::privileged()
    };
    let server = setup.start();
    make_file(&server, "program", 0o713);
    make_file(&server, "private", 0o700);
    run(Command::new("mount")
        .args(["-o", "remount,bind,ro,noexec"])
        .arg(&point));

    let user = server.client(2).await.as_user(STRANGER, STRANGER);
    let asked = access::READ | access::MODIFY | access::EXECUTE;
    for (name, rights, reading) in [
        ("program", access::EXECUTE, Status::OK),
        ("private", 0, Status::ACCESS),
    ] {
        let file = user.lookup_path(name).await?;
        assert_eq!(user.access(&file, asked).await?.access, rights);
        assert_eq!(read(&user, name).await, reading);
        assert_eq!(
            user.run([put_fh(&file), write()]).await.status(),
            Status::ROFS
        );
    }
    Ok(())
}
