//! With `early_grace`, others work while an idle client has yet to notice a restart.

use std::fs;

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_server::Config;
use nfs4_tests::{StatefulClient, eventually, in_every_minor, with_sessions};
use nfs4_wire::LockType::Write;
use nfs4_wire::{Attributes, CreateHow, DelegationType, OpenClaim, Stability, Status, attr};

use crate::in_process::InProcessServer;

in_every_minor!(
    an_idle_client_reclaims_its_lock_after_others_have_worked,
    only_new_files_are_written_while_a_delegation_is_awaited,
    a_retried_exclusive_create_does_not_make_an_old_file_new,
);

with_sessions!(
    an_idle_client_reclaims_its_lock_and_its_write_delegation,
    a_file_removed_during_grace_can_be_reclaimed_and_lasts_while_it_is_open,
    removals_leave_pins_for_reclaims,
    a_lock_taken_without_the_setting_is_awaited_with_it,
);

fn early(_: &mut Config) {}

fn start() -> InProcessServer {
    let server = InProcessServer::configured(early);
    for name in ["file", "other"] {
        fs::write(server.path(name), "before").unwrap();
    }
    server
}

async fn newcomer(server: &InProcessServer, minor: u32) -> Result<StatefulClient> {
    StatefulClient::new(server.client(minor).await).await
}

async fn with_callbacks(server: &InProcessServer, minor: u32) -> Result<StatefulClient> {
    let options = ClientOptions::minor(minor).with_callbacks();
    StatefulClient::new(Client::connect(server.address(), options).await?).await
}

/// Creates a file, writes, locks and closes it, and renames and removes it.
async fn work_on_a_new_file(stateful: &mut StatefulClient) -> Result<()> {
    let StatefulClient {
        client,
        root,
        opener,
        ..
    } = stateful;
    let how = Open::read_write().create_new(0o644);
    let file = opener.open(root, "new", how).await?;
    client
        .write(&file.handle, file.stateid, 0, "new", Stability::FileSync)
        .await?;
    let mut locker = client.lock_owner("of the new file");
    locker.lock(opener, &file, Write, 0, 1).await?;
    opener.close(&file).await?;
    client.rename(root, "new", root, "newer").await?;
    client.remove(root, "newer").await.map(drop)
}

async fn an_idle_client_reclaims_its_lock_after_others_have_worked(minor: u32) -> Result<()> {
    let server = start();
    let mut idle = newcomer(&server, minor).await?;
    idle.open(Open::read_write()).await?;
    idle.lock(Write, 0, 10).await?;
    let server = server.restart(early);

    let mut busy = newcomer(&server, minor).await?;
    work_on_a_new_file(&mut busy).await?;
    busy.open(Open::read_write()).await?;
    let (client, file) = (&busy.client, busy.file());
    client
        .write(&file.handle, file.stateid, 0, "during", Stability::FileSync)
        .await?;
    client.remove(&busy.root, "other").await?;
    assert_eq!(busy.lock(Write, 0, 1).await.status(), Status::GRACE);

    let mut idle = idle.reconnect_to(server.address()).await?;
    idle.reclaim_open().await?;
    idle.reclaim_lock(0, 10).await?;
    idle.client.reclaim_complete().await?;
    // A 4.0 client might have more to reclaim.
    let refusal = [Status::GRACE, Status::DENIED][usize::from(minor > 0)];
    assert_eq!(busy.lock(Write, 0, 1).await.status(), refusal);
    Ok(())
}

async fn an_idle_client_reclaims_its_lock_and_its_write_delegation(minor: u32) -> Result<()> {
    let server = start();
    let mut idle = with_callbacks(&server, minor).await?;
    idle.obtain_delegation("file", Open::read_write()).await?;
    idle.lock(Write, 0, 10).await?;
    let server = server.restart(early);

    let mut busy = newcomer(&server, minor).await?;
    work_on_a_new_file(&mut busy).await?;
    assert_eq!(busy.open(Open::read()).await.status(), Status::GRACE);

    let mut idle = idle.reconnect_to(server.address()).await?;
    let handle = idle.file().handle.clone();
    let claim = OpenClaim::Previous(DelegationType::WRITE);
    let file = idle
        .opener
        .open_claim(&handle, claim, Open::read_write())
        .await?;
    let delegation = file.result.delegation.stateid().expect("it is reclaimed");
    idle.reclaim_open().await?;
    idle.reclaim_lock(0, 10).await?;
    idle.client.reclaim_complete().await?;
    idle.client.return_delegation(&handle, delegation).await?;
    busy.open(Open::read_write()).await?;
    assert_eq!(busy.lock(Write, 0, 1).await.status(), Status::DENIED);
    Ok(())
}

async fn only_new_files_are_written_while_a_delegation_is_awaited(minor: u32) -> Result<()> {
    let server = start();
    let mut idle = with_callbacks(&server, minor).await?;
    idle.obtain_delegation("file", Open::read()).await?;
    let server = server.restart(early);

    let mut busy = newcomer(&server, minor).await?;
    work_on_a_new_file(&mut busy).await?;
    busy.open(Open::read()).await?;
    let empty = Attributes {
        size: Some(0),
        ..Attributes::default()
    };
    let truncating = Open::write().create_how(CreateHow::Unchecked(empty.to_fattr()));
    assert_eq!(busy.open(truncating).await.status(), Status::GRACE);
    let removed = busy.client.remove(&busy.root, "file").await;
    assert_eq!(removed.status(), Status::GRACE);
    assert_eq!(fs::read(server.path("file")).unwrap(), b"before");

    let mut idle = idle.reconnect_to(server.address()).await?;
    let handle = idle.file().handle.clone();
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = idle.opener.open_claim(&handle, claim, Open::read()).await?;
    assert!(file.result.delegation.stateid().is_some());
    Ok(())
}

async fn a_retried_exclusive_create_does_not_make_an_old_file_new(minor: u32) -> Result<()> {
    let server = InProcessServer::configured(early);
    let exclusive = || Open::read_write().create_how(CreateHow::Exclusive(*b"verifier"));
    let mut idle = newcomer(&server, minor).await?;
    idle.open(exclusive()).await?;
    idle.lock(Write, 0, 10).await?;
    let server = server.restart(early);

    let mut busy = newcomer(&server, minor).await?;
    busy.open(exclusive()).await?;
    assert_eq!(busy.lock(Write, 0, 1).await.status(), Status::GRACE);
    Ok(())
}

async fn a_file_removed_during_grace_can_be_reclaimed_and_lasts_while_it_is_open(
    minor: u32,
) -> Result<()> {
    let server = start();
    let mut idle = newcomer(&server, minor).await?;
    idle.open(Open::read_write()).await?;
    let server = server.restart(early);

    let busy = newcomer(&server, minor).await?;
    let unopened = busy.client.lookup(&busy.root, "other").await?;
    for name in ["file", "other"] {
        busy.client.remove(&busy.root, name).await?;
    }
    let mut idle = idle.reconnect_to(server.address()).await?;
    idle.reclaim_open().await?;
    idle.client.reclaim_complete().await?;
    eventually("the file that nobody reclaimed to go", async || {
        Ok(busy.client.getattr(&unopened, &[attr::SIZE]).await.status() == Status::STALE)
    })
    .await?;
    let file = idle.file();
    let read = idle.client.read(&file.handle, file.stateid, 0, 10).await?;
    assert_eq!(read.data, "before");
    Ok(())
}

async fn removals_leave_pins_for_reclaims(minor: u32) -> Result<()> {
    let server = start();
    let mut idle = newcomer(&server, minor).await?;
    idle.open(Open::read_write()).await?;
    idle.lock(Write, 0, 10).await?;
    let server = server.restart(|config| {
        early(config);
        // Four pins, of which removals may take one.
        config.limits.set("descriptors=16").unwrap();
    });

    let busy = newcomer(&server, minor).await?;
    fs::write(server.path("third"), "").unwrap();
    busy.client.remove(&busy.root, "other").await?;
    let removed = busy.client.remove(&busy.root, "third").await;
    assert_eq!(removed.status(), Status::GRACE);
    let mut idle = idle.reconnect_to(server.address()).await?;
    idle.reclaim_open().await?;
    idle.reclaim_lock(0, 10).await.map(drop)
}

async fn a_lock_taken_without_the_setting_is_awaited_with_it(minor: u32) -> Result<()> {
    let server = start();
    let mut idle = newcomer(&server, minor).await?;
    idle.open(Open::read_write()).await?;
    let server = server.restart(|_| ());
    let mut idle = idle.reconnect_to(server.address()).await?;
    idle.reclaim_open().await?;
    idle.client.reclaim_complete().await?;
    idle.lock(Write, 0, 10).await?;
    let server = server.restart(early);

    let busy = newcomer(&server, minor).await?;
    let tested = busy.locker.test(&idle.file().handle, Write, 0, 1).await;
    assert_eq!(tested.status(), Status::GRACE);
    let mut idle = idle.reconnect_to(server.address()).await?;
    idle.reclaim_open().await?;
    idle.reclaim_lock(0, 10).await.map(drop)
}
