//! An open file behaves as it does locally, and nothing is held after its last CLOSE.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use nfs4_client::{Client, Open, Outcome, Result, op};
use nfs4_tests::{
    LocalProgram, Party, Scene, Setup, Storage, StorageKind, eventually, held_under,
    in_every_minor, with_sessions,
};
use nfs4_wire::LockType::{Read, Write};
use nfs4_wire::{Attributes, CloseArgs, OpCode, OpenClaim, Stability, StateId, Status, attr};
use nix::fcntl::OFlag;

use super::{has_writer, read, write};

in_every_minor!(
    an_open_file_outlives_a_local_removal_or_replacement,
    a_file_that_is_gone_can_still_be_closed,
    a_program_runs_as_soon_as_it_is_closed,
    the_writer_goes_with_the_last_open_for_writing,
    an_open_outlasts_a_chmod,
);

with_sessions!(
    a_program_is_not_delegated_for_writing,
    a_recall_s_local_program_finds_no_writer,
    an_open_under_a_delegation_outlasts_a_chmod,
);

const SCRIPT: &str = "#!/bin/sh\n";

/// Returns once the server has closed the files that were idle and had no state.
async fn outlast_the_cache(scene: &Scene) -> Result<()> {
    scene.client.lookup(&scene.root, "dir").await?;
    let is_cached = || !held_under(&scene.server, &scene.server.path("dir")).is_empty();
    eventually("a sweep", async || Ok(!is_cached())).await
}

async fn an_open_file_outlives_a_local_removal_or_replacement(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.write_file("other", Scene::TEXT);
    let (mut reader, replaced) = scene.open("a", "file", Open::read()).await?;
    let (mut writer, removed) = scene.open("b", "other", Open::read_write()).await?;
    outlast_the_cache(&scene).await?;
    scene.server.write_file("new", "new");
    fs::rename(scene.server.path("new"), scene.server.path("file")).unwrap();
    fs::remove_file(scene.server.path("other")).unwrap();

    let client = &scene.client;
    assert_eq!(
        client
            .getattr(&replaced.handle, &[attr::NUMLINKS])
            .await?
            .numlinks,
        Some(0)
    );
    outlast_the_cache(&scene).await?;
    assert_eq!(read(client, &replaced).await?, Scene::TEXT);
    write(client, &removed, "x").await?;
    client.commit(&removed.handle).await?;
    assert_eq!(read(client, &removed).await?, "x123456789");

    reader.close(&replaced).await?;
    writer.close(&removed).await?;
    for file in [replaced, removed] {
        assert_eq!(
            client.getattr(&file.handle, &[attr::SIZE]).await.status(),
            Status::STALE
        );
    }
    let held = held_under(&scene.server, &scene.server.path(""));
    assert!(!format!("{held:?}").contains("deleted"), "{held:?}");
    Ok(())
}

/// More files are open than there are descriptors, so most are lost when they are removed.
async fn a_file_that_is_gone_can_still_be_closed(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::default().flag("--limit", "descriptors=32"), minor).await?;
    let (client, mut files) = (&scene.client, Vec::new());
    let mut owner = client.open_owner("owner");
    for number in 0..200 {
        let how = Open::read_write().create(0o644);
        files.push(owner.open(&scene.dir, number.to_string(), how).await?);
    }
    for file in &files {
        write(client, file, "x").await?;
    }
    fs::remove_dir_all(scene.server.path("dir")).unwrap();
    assert_eq!(read(client, &files[0]).await.status(), Status::STALE);
    for file in &files {
        let close = CloseArgs {
            seqid: owner.seqid,
            stateid: file.stateid,
        };
        let ops = [
            op::put_fh(&file.handle),
            op::getattr(&[attr::SIZE]),
            close.into(),
        ];
        owner.run(OpCode::CLOSE, ops).await?;
    }
    if minor > 0 {
        client.destroy().await?;
    }
    Ok(())
}

#[tokio::test]
async fn files_without_state_give_up_their_descriptors_first() -> Result<()> {
    let scene = Scene::with(Setup::default().flag("--limit", "descriptors=64"), 1).await?;
    let (_owner, file) = scene.open("a", "file", Open::read()).await?;
    for number in 0..1000 {
        let name = number.to_string();
        scene.server.write_file(&name, "");
        scene.client.lookup(&scene.root, name).await?;
    }
    fs::remove_file(scene.server.path("file")).unwrap();
    assert_eq!(read(&scene.client, &file).await?, Scene::TEXT);
    Ok(())
}

async fn a_program_runs_as_soon_as_it_is_closed(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let (client, mut owner) = (&scene.client, scene.client.open_owner("owner"));
    let runs = || {
        Command::new(scene.server.path("program"))
            .status()
            .unwrap()
            .success()
    };
    // It is made and then overwritten, with and without a COMMIT.
    for commits in [false, true, false] {
        let file = owner
            .open(&scene.root, "program", Open::write().create(0o755))
            .await?;
        write(client, &file, SCRIPT).await?;
        if commits {
            client.commit(&file.handle).await?;
        }
        owner.close(&file).await?;
        assert!(runs());
    }

    let file = client.lookup(&scene.root, "program").await?;
    client
        .write(&file, StateId::ANONYMOUS, 0, SCRIPT, Stability::FileSync)
        .await?;
    assert!(runs());
    let size = Attributes {
        size: Some(SCRIPT.len() as u64),
        ..Attributes::default()
    };
    client.setattr(&file, &size).await?;
    assert!(runs());
    Ok(())
}

async fn a_program_is_not_delegated_for_writing(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut party = Party::with_delegation(&scene.server, minor, Open::read_write()).await?;
    let how = Open::read_write().create(0o755);
    let made = party.opener.open(&scene.root, "program", how).await?;
    assert_eq!(made.result.delegation.stateid(), None);

    let mode = Attributes {
        mode: Some(0o755),
        ..Attributes::default()
    };
    party.client.setattr(&scene.file, &mode).await?;
    party.recall().await;
    party.return_delegation().await
}

async fn a_recall_s_local_program_finds_no_writer(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut party = Party::with_delegation(&scene.server, minor, Open::read_write()).await?;
    write(&party.client, party.file(), "x").await?;
    party.close().await?;
    let server = Arc::new(scene.server);
    let local = std::thread::spawn({
        let server = Arc::clone(&server);
        move || fs::File::open(server.path("file")).map(|_| has_writer(&server))
    });
    party.recall().await;
    party.return_delegation().await?;
    assert!(!local.join().unwrap().unwrap());
    Ok(())
}

async fn the_writer_goes_with_the_last_open_for_writing(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut reader = Party::new(scene.server.client(minor).await).await?;
    reader.open(Open::read()).await?;
    reader.lock(Read, 5, 1).await?;
    let mut writer = Party::with_open_file(&scene.server, minor).await?;
    writer.lock(Write, 0, 1).await?;
    write(&writer.client, writer.file(), "x").await?;
    assert!(has_writer(&scene.server));
    writer.close().await?;
    assert!(!has_writer(&scene.server));
    assert!(!LocalProgram::at(&scene.server.path("file")).lock(5, 1));

    scene.client.commit(&scene.file).await?;
    reader.close().await?;
    let held = held_under(&scene.server, &scene.server.path("file"));
    assert!(
        held.iter().all(|(_, flags)| flags.contains(OFlag::O_PATH)),
        "{held:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_client_that_expires_leaves_no_writer() -> Result<()> {
    let scene = Scene::with(Setup::default().lease(1), 1).await?;
    let mut party = Party::with_open_file(&scene.server, 1).await?;
    party.lock(Write, 0, 1).await?;
    // A lapsed client keeps no lock in a file that a local program has open.
    let _local = LocalProgram::at(&scene.server.path("file"));
    party.fall_silent();
    let mut watcher = Party::new(scene.server.client(1).await).await?;
    watcher.open(Open::read()).await?;
    eventually("no writer", async || {
        watcher.client.getattr(&scene.file, &[attr::SIZE]).await?;
        Ok(!has_writer(&scene.server))
    })
    .await
}

async fn an_open_outlasts_a_chmod(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.chmod("file", 0o666);
    let (user, stranger) = (
        scene.client.as_user(4001, 4001),
        scene.client.as_user(4002, 4002),
    );
    let mut owner = user.open_owner("user");
    let file = owner.open(&scene.root, "file", Open::read_write()).await?;
    let (_, others) = scene.open("other", "file", Open::read()).await?;
    scene.server.chmod("file", 0o000);

    write(&user, &file, "x").await?;
    assert_eq!(read(&user, &file).await?, "x123456789");
    let size = Attributes {
        size: Some(1),
        ..Attributes::default()
    };
    user.run([op::put_fh(&file.handle), op::setattr(file.stateid, &size)])
        .await?;
    assert_eq!(write(&stranger, &file, "y").await.status(), Status::ACCESS);
    assert_eq!(read(&stranger, &file).await.status(), Status::ACCESS);

    owner.close(&file).await?;
    assert_eq!(read(&user, &others).await.status(), Status::ACCESS);
    let anonymous = user.write(
        &file.handle,
        StateId::ANONYMOUS,
        0,
        "y",
        Stability::Unstable,
    );
    assert_eq!(anonymous.await.status(), Status::ACCESS);
    Ok(())
}

async fn an_open_under_a_delegation_outlasts_a_chmod(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.chmod("file", 0o666);
    let options = nfs4_client::ClientOptions::minor(minor).with_callbacks();
    let user = Client::connect(scene.server.address(), options)
        .await?
        .as_user(4001, 4001);
    let mut party = Party::new(user).await?;
    party.obtain_delegation("file", Open::read_write()).await?;
    party.close().await?;
    scene.server.chmod("file", 0o644);
    party.recall().await;

    let claim = OpenClaim::DelegateCurFh(party.delegation());
    let file = party
        .opener
        .open_claim(&scene.file, claim, Open::read_write())
        .await?;
    party.return_delegation().await?;
    write(&party.client, &file, "x").await
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_fuse_an_open_file_outlasts_dropped_caches_and_leaves_nothing() -> Result<()> {
    for kind in [
        StorageKind::Ntfs,
        StorageKind::Bindfs,
        StorageKind::Mergerfs,
    ] {
        let storage = Storage::new(kind);
        let (directory, path) = (storage.path().join("dir"), storage.path().join("dir/file"));
        let server = Setup {
            export: storage.path(),
            ..Setup::privileged()
        }
        .start();
        let options = nfs4_client::ClientOptions::minor(1).with_callbacks();
        let client = Client::connect(server.address(), options).await?;
        let dir = client.mkdir(&client.root().await?, "dir", 0o755).await?;
        let mut owner = client.open_owner("owner");
        let file = owner
            .open(&dir, "file", Open::read_write().create(0o644))
            .await?;
        write(&client, &file, "text").await?;
        owner.close(&file).await?;
        fs::remove_file(&path).unwrap();
        fs::remove_dir(&directory).unwrap();

        fs::write(storage.path().join("file"), "text").unwrap();
        let file = owner
            .open(&client.root().await?, "file", Open::read())
            .await?;
        fs::remove_file(storage.path().join("file")).unwrap();
        storage.drop_caches();
        assert_eq!(read(&client, &file).await?, "text", "{kind:?}");
        owner.close(&file).await?;
    }
    Ok(())
}
