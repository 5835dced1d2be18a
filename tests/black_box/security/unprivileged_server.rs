//! A server that cannot take on a caller's ids gives the caller no more than those ids allow.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_tests::attributes::{mode, size};
use nfs4_tests::{Server, Setup, in_every_minor, run};
use nfs4_wire::*;

use super::{
    ANONYMOUS, LONG_AGO, NOW, STRANGER, creator_writes_after_a_crash, make_file, read,
    set_owner_and_mode, times, unprivileged, with_groups, write,
};

in_every_minor!(
    another_user_has_only_its_own_rights,
    a_creator_owns_its_file_until_it_closes_it,
    a_creator_reclaims_its_open,
);

fn mode_of(server: &Server, name: &str) -> u32 {
    fs::metadata(server.path(name)).unwrap().mode() & 0o7777
}

fn set(attributes: &Attributes) -> Op {
    op::setattr(ANONYMOUS, attributes)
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

async fn a_creator_reclaims_its_open(minor: u32) -> Result<()> {
    let (mut server, _) = unprivileged("root_squash");
    creator_writes_after_a_crash(&mut server, minor, STRANGER, 0o600).await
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

    // On disk the file belongs to the server's user, who may later keep secrets in it.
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
fn make_test_files(server: &Server) -> Vec<String> {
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
            set_owner_and_mode(server, name, (1234, 1234), 0o666);
        }
        for name in [file, directory] {
            set_owner_and_mode(server, &name, (1234, 1234), mode);
            if let Some(acl) = acl {
                run(Command::new("setfacl")
                    .args(["-m", acl])
                    .arg(server.path(&name)));
            }
            names.push(name);
        }
    }
    fs::create_dir(server.path("elsewhere")).unwrap();
    set_owner_and_mode(server, "elsewhere", (1234, 1234), 0o777);
    set_owner_and_mode(server, "", (1234, 1234), 0o777);
    names
}

/// Tries every operation on `name`, and describes each result.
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
        let [names, _] = servers.each_ref().map(make_test_files);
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
