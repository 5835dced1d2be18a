//! An open file behaves as it does locally, and nothing is held after its last CLOSE.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use nfs4_client::{Client, Open, Outcome, Result, op};
use nfs4_tests::{
    Fixture, LocalProgram, Setup, StatefulClient, Storage, StorageKind, descriptors_under,
    eventually, in_every_minor, with_sessions,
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
async fn wait_for_cache_sweep(fixture: &Fixture) -> Result<()> {
    fixture.client.lookup(&fixture.root, "dir").await?;
    let is_cached = || !descriptors_under(&fixture.server, &fixture.server.path("dir")).is_empty();
    eventually("a sweep", async || Ok(!is_cached())).await
}

async fn an_open_file_outlives_a_local_removal_or_replacement(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("other", Fixture::TEXT);
    let (mut reader, replaced) = fixture.open("a", "file", Open::read()).await?;
    let (mut writer, removed) = fixture.open("b", "other", Open::read_write()).await?;
    wait_for_cache_sweep(&fixture).await?;
    fixture.server.write_file("new", "new");
    fs::rename(fixture.server.path("new"), fixture.server.path("file")).unwrap();
    fs::remove_file(fixture.server.path("other")).unwrap();

    let client = &fixture.client;
    assert_eq!(
        client
            .getattr(&replaced.handle, &[attr::NUMLINKS])
            .await?
            .numlinks,
        Some(0)
    );
    wait_for_cache_sweep(&fixture).await?;
    assert_eq!(read(client, &replaced).await?, Fixture::TEXT);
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
    let held = descriptors_under(&fixture.server, &fixture.server.path(""));
    assert!(!format!("{held:?}").contains("deleted"), "{held:?}");
    Ok(())
}

/// More files are open than there are descriptors, so most are lost when they are removed.
async fn a_file_that_is_gone_can_still_be_closed(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().flag("--limit", "descriptors=32"), minor).await?;
    let (client, mut files) = (&fixture.client, Vec::new());
    let mut owner = client.open_owner("owner");
    for number in 0..200 {
        let how = Open::read_write().create(0o644);
        files.push(owner.open(&fixture.dir, number.to_string(), how).await?);
    }
    for file in &files {
        // Making room flushes other files, which a busy disk may not do in time.
        eventually("a WRITE", async || match write(client, file, "x").await {
            delayed if delayed.status() == Status::DELAY => Ok(false),
            outcome => outcome.map(|_| true),
        })
        .await?;
    }
    fs::remove_dir_all(fixture.server.path("dir")).unwrap();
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
    let fixture = Fixture::with(Setup::default().flag("--limit", "descriptors=64"), 1).await?;
    let (_owner, file) = fixture.open("a", "file", Open::read()).await?;
    for number in 0..1000 {
        let name = number.to_string();
        fixture.server.write_file(&name, "");
        fixture.client.lookup(&fixture.root, name).await?;
    }
    fs::remove_file(fixture.server.path("file")).unwrap();
    assert_eq!(read(&fixture.client, &file).await?, Fixture::TEXT);
    Ok(())
}

async fn a_program_runs_as_soon_as_it_is_closed(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (client, mut owner) = (&fixture.client, fixture.client.open_owner("owner"));
    let runs = || {
        Command::new(fixture.server.path("program"))
            .status()
            .unwrap()
            .success()
    };
    // It is made and then overwritten, with and without a COMMIT.
    for commits in [false, true, false] {
        let file = owner
            .open(&fixture.root, "program", Open::write().create(0o755))
            .await?;
        write(client, &file, SCRIPT).await?;
        if commits {
            client.commit(&file.handle).await?;
        }
        owner.close(&file).await?;
        assert!(runs());
    }

    let file = client.lookup(&fixture.root, "program").await?;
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
    let fixture = Fixture::new(minor).await?;
    let mut stateful =
        StatefulClient::with_delegation(&fixture.server, minor, Open::read_write()).await?;
    let how = Open::read_write().create(0o755);
    let made = stateful.opener.open(&fixture.root, "program", how).await?;
    assert_eq!(made.result.delegation.stateid(), None);

    let mode = Attributes {
        mode: Some(0o755),
        ..Attributes::default()
    };
    stateful.client.setattr(&fixture.file, &mode).await?;
    stateful.recall().await;
    stateful.return_delegation().await
}

async fn a_recall_s_local_program_finds_no_writer(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut stateful =
        StatefulClient::with_delegation(&fixture.server, minor, Open::read_write()).await?;
    write(&stateful.client, stateful.file(), "x").await?;
    stateful.close().await?;
    let server = Arc::new(fixture.server);
    let local = std::thread::spawn({
        let server = Arc::clone(&server);
        move || fs::File::open(server.path("file")).map(|_| has_writer(&server))
    });
    stateful.recall().await;
    stateful.return_delegation().await?;
    assert!(!local.join().unwrap().unwrap());
    Ok(())
}

async fn the_writer_goes_with_the_last_open_for_writing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut reader = StatefulClient::new(fixture.server.client(minor).await).await?;
    reader.open(Open::read()).await?;
    reader.lock(Read, 5, 1).await?;
    let mut writer = StatefulClient::with_open_file(&fixture.server, minor).await?;
    writer.lock(Write, 0, 1).await?;
    write(&writer.client, writer.file(), "x").await?;
    assert!(has_writer(&fixture.server));
    writer.close().await?;
    assert!(!has_writer(&fixture.server));
    assert!(!LocalProgram::at(&fixture.server.path("file")).lock(5, 1));

    fixture.client.commit(&fixture.file).await?;
    reader.close().await?;
    let held = descriptors_under(&fixture.server, &fixture.server.path("file"));
    assert!(
        held.iter().all(|(_, flags)| flags.contains(OFlag::O_PATH)),
        "{held:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_client_that_expires_leaves_no_writer() -> Result<()> {
    let fixture = Fixture::with(Setup::default().lease(1), 1).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, 1).await?;
    stateful.lock(Write, 0, 1).await?;
    // A lapsed client keeps no lock in a file that a local program has open.
    let _local = LocalProgram::at(&fixture.server.path("file"));
    stateful.stop_renewing();
    let mut watcher = StatefulClient::new(fixture.server.client(1).await).await?;
    watcher.open(Open::read()).await?;
    eventually("no writer", async || {
        watcher.client.getattr(&fixture.file, &[attr::SIZE]).await?;
        Ok(!has_writer(&fixture.server))
    })
    .await
}

async fn an_open_outlasts_a_chmod(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.chmod("file", 0o666);
    let (user, stranger) = (
        fixture.client.as_user(4001, 4001),
        fixture.client.as_user(4002, 4002),
    );
    let mut owner = user.open_owner("user");
    let file = owner
        .open(&fixture.root, "file", Open::read_write())
        .await?;
    let (_, others) = fixture.open("other", "file", Open::read()).await?;
    fixture.server.chmod("file", 0o000);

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
    let fixture = Fixture::new(minor).await?;
    fixture.server.chmod("file", 0o666);
    let options = nfs4_client::ClientOptions::minor(minor).with_callbacks();
    let user = Client::connect(fixture.server.address(), options)
        .await?
        .as_user(4001, 4001);
    let mut stateful = StatefulClient::new(user).await?;
    stateful
        .obtain_delegation("file", Open::read_write())
        .await?;
    stateful.close().await?;
    fixture.server.chmod("file", 0o644);
    stateful.recall().await;

    let claim = OpenClaim::DelegateCurFh(stateful.delegation());
    let file = stateful
        .opener
        .open_claim(&fixture.file, claim, Open::read_write())
        .await?;
    stateful.return_delegation().await?;
    write(&stateful.client, &file, "x").await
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
