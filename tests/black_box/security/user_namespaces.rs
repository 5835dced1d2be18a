//! A server that is root of a user namespace, in which some ids are not mapped.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::attributes::{mode, size};
use nfs4_tests::{Server, Setup, StatefulClient};
use nfs4_wire::{Attributes, CreateHow, Status};

use super::{creator_writes_after_a_crash, read, set_owner_and_mode, with_groups};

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
    set_owner_and_mode(&server, "", (BASE, BASE), 0o777);
    for (name, ids, mode) in [
        ("roots", (BASE, BASE), 0o660),
        ("public", (BASE, BASE), 0o644),
        ("users", (BASE + 1000, BASE + 1000), 0o600),
        ("unmapped-owners", (5, BASE), 0o660),
        ("not-for-its-group", (BASE, 5), 0o604),
    ] {
        server.write_file(name, "text");
        set_owner_and_mode(&server, name, ids, mode);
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
    set_owner_and_mode(&server, "users", (BASE + 65534, BASE + 65534), 0o600);
    let nobody = server.client(2).await.as_user(65534, 65534);
    assert_eq!(read(&nobody, "users").await, Status::OK);
    set_owner_and_mode(&server, "users", (5, BASE), 0o600);
    assert_eq!(read(&nobody, "users").await, Status::ACCESS);
    Ok(())
}

/// Its files look like those of unmapped owners, so it cannot reclaim them as their owner.
#[tokio::test]
#[ignore = "needs root"]
async fn nobody_reclaims_a_file_whose_mode_it_has_changed() -> Result<()> {
    for (setgroups, gid, before, after) in [
        ("allow", 65534, 0o644, 0o400),
        ("allow", 65534, 0o644, 0o444),
        ("deny", 100, 0o600, 0o660),
    ] {
        let mut server = in_namespace(65536, setgroups, "root_squash");
        server.write_file("file", "text");
        set_owner_and_mode(&server, "file", (BASE + 65534, BASE + gid), before);
        let mut nobody = StatefulClient::new(server.client(2).await.as_user(65534, 65534)).await?;
        nobody.open(Open::write()).await?;
        let (client, handle) = (&nobody.client, &nobody.file().handle);
        client.setattr(handle, &mode(after)).await?;

        server.restart();
        let returned = &nobody.reconnect(&server).await?.client;
        let mut owner = returned.as_user(65534, 65534).open_owner("opener");
        owner.reclaim(handle, Open::write()).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn nobody_reclaims_a_file_that_it_has_created_read_only() -> Result<()> {
    for setgroups in ["allow", "deny"] {
        let mut server = in_namespace(65536, setgroups, "root_squash");
        creator_writes_after_a_crash(&mut server, 2, 65534, 0o444).await?;
    }
    Ok(())
}

/// The file shows the gid 65534 before and after.
#[tokio::test]
#[ignore = "needs root"]
async fn a_reader_reclaims_a_file_whose_unmapped_group_became_its_own() -> Result<()> {
    let mut server = in_namespace(65536, "allow", "root_squash");
    server.write_file("file", "text");
    set_owner_and_mode(&server, "file", (BASE + 1000, 5), 0o604);
    let mut reader = StatefulClient::new(server.client(2).await.as_user(2000, 65534)).await?;
    reader.open(Open::read()).await?;
    let (client, handle) = (&reader.client, &reader.file().handle);
    let group = Attributes {
        owner_group: Some("65534".into()),
        ..Attributes::default()
    };
    client.as_user(1000, 65534).setattr(handle, &group).await?;

    server.restart();
    let returned = &reader.reconnect(&server).await?.client;
    let mut owner = returned.as_user(2000, 65534).open_owner("opener");
    owner.reclaim(handle, Open::read()).await.map(drop)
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
