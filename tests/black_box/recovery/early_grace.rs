//! After a crash, others work while an idle client has yet to notice it.

use std::fs;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Setup, StatefulClient, eventually, in_every_minor, with_sessions};
use nfs4_wire::LockType::Write;
use nfs4_wire::flags::share_access;
use nfs4_wire::{Attributes, CreateHow, DelegationType, OpenClaim, Stability, Status, attr};

use super::scene::{locker, newcomer, open_by_name, start, with_callbacks, work_on};

in_every_minor!(
    an_idle_client_reclaims_its_lock_after_others_have_worked,
    a_delegated_file_is_not_written_while_its_holder_is_awaited,
    a_retried_exclusive_create_does_not_make_an_old_file_new,
    an_idle_holder_holds_up_only_its_own_files,
);

with_sessions!(
    an_idle_client_reclaims_its_lock_and_its_write_delegation,
    a_delegation_that_was_asked_for_holds_up_only_its_file,
    a_file_removed_during_grace_can_be_reclaimed_and_lasts_while_it_is_open,
    removals_leave_pins_for_reclaims,
);

async fn an_idle_client_reclaims_its_lock_after_others_have_worked(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let idle = locker(&server, minor).await?;
    server.restart();

    let mut busy = newcomer(&server, minor).await?;
    work_on(&mut busy, "new").await?;
    busy.open(Open::read_write()).await?;
    let (client, file) = (&busy.client, busy.file());
    client
        .write(&file.handle, file.stateid, 0, "during", Stability::FileSync)
        .await?;
    client.remove(&busy.root, "other").await?;
    assert_eq!(busy.lock(Write, 0, 1).await.status(), Status::GRACE);

    let mut idle = idle.reconnect(&server).await?;
    idle.reclaim_open().await?;
    idle.reclaim_lock(0, 10).await?;
    idle.client.reclaim_complete().await?;
    // A 4.0 client might have more to reclaim.
    let refusal = [Status::GRACE, Status::DENIED][usize::from(minor > 0)];
    assert_eq!(busy.lock(Write, 0, 1).await.status(), refusal);
    work_on(&mut idle, "newer").await
}

async fn an_idle_client_reclaims_its_lock_and_its_write_delegation(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let mut idle = with_callbacks(&server, minor).await?;
    idle.obtain_delegation("file", Open::read_write()).await?;
    idle.lock(Write, 0, 10).await?;
    server.restart();

    let mut busy = newcomer(&server, minor).await?;
    work_on(&mut busy, "new").await?;
    assert_eq!(busy.open(Open::read()).await.status(), Status::GRACE);

    let mut idle = idle.reconnect(&server).await?;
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

async fn a_delegated_file_is_not_written_while_its_holder_is_awaited(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let mut idle = with_callbacks(&server, minor).await?;
    idle.obtain_delegation("file", Open::read()).await?;
    server.restart();

    let mut busy = newcomer(&server, minor).await?;
    work_on(&mut busy, "new").await?;
    let empty = Attributes {
        size: Some(0),
        ..Attributes::default()
    };
    let truncating = Open::write().create_how(CreateHow::Unchecked(empty.to_fattr()));
    assert_eq!(busy.open(truncating).await.status(), Status::GRACE);
    let removed = busy.client.remove(&busy.root, "file").await;
    assert_eq!(removed.status(), Status::GRACE);
    assert_eq!(fs::read(server.path("file")).unwrap(), b"before");

    let mut idle = idle.reconnect(&server).await?;
    let handle = idle.file().handle.clone();
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = idle.opener.open_claim(&handle, claim, Open::read()).await?;
    assert!(file.result.delegation.stateid().is_some());
    Ok(())
}

/// The record is narrowed in the background, so each round crashes the server to see how far it is.
async fn an_idle_holder_holds_up_only_its_own_files(minor: u32) -> Result<()> {
    for seconds in (3..30).step_by(4) {
        let mut server = start(Setup::default());
        let mut idle = with_callbacks(&server, minor).await?;
        idle.obtain_delegation("file", Open::read()).await?;
        tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
        server.restart();

        let mut busy = newcomer(&server, minor).await?;
        assert_eq!(busy.open(Open::write()).await.status(), Status::GRACE);
        if work_on(&mut busy, "other").await.is_ok() {
            return busy.open(Open::read()).await;
        }
    }
    panic!("the record was never narrowed");
}

async fn a_delegation_that_was_asked_for_holds_up_only_its_file(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let mut holder = with_callbacks(&server, minor).await?;
    let asking = Open::new(share_access::BOTH | share_access::WANT_WRITE_DELEG);
    holder.obtain_delegation("file", asking).await?;
    server.restart();

    let mut busy = newcomer(&server, minor).await?;
    assert_eq!(busy.open(Open::read()).await.status(), Status::GRACE);
    work_on(&mut busy, "other").await
}

async fn a_retried_exclusive_create_does_not_make_an_old_file_new(minor: u32) -> Result<()> {
    let mut server = Setup::default().start();
    let exclusive = || Open::read_write().create_how(CreateHow::Exclusive(*b"verifier"));
    let mut idle = newcomer(&server, minor).await?;
    idle.open(exclusive()).await?;
    idle.lock(Write, 0, 10).await?;
    server.restart();

    let mut busy = newcomer(&server, minor).await?;
    busy.open(exclusive()).await?;
    assert_eq!(busy.lock(Write, 0, 1).await.status(), Status::GRACE);
    Ok(())
}

async fn a_file_removed_during_grace_can_be_reclaimed_and_lasts_while_it_is_open(
    minor: u32,
) -> Result<()> {
    let mut server = start(Setup::default());
    let idle = StatefulClient::with_open_file(&server, minor).await?;
    server.restart();

    let mut busy = newcomer(&server, minor).await?;
    let unopened = open_by_name(&mut busy, "other", Open::read()).await?;
    busy.opener.close(&unopened).await?;
    for name in ["file", "other"] {
        busy.client.remove(&busy.root, name).await?;
    }
    let mut idle = idle.reconnect(&server).await?;
    idle.reclaim_open().await?;
    idle.client.reclaim_complete().await?;
    eventually("the file that nobody reclaimed to go", async || {
        let found = busy.client.getattr(&unopened.handle, &[attr::SIZE]).await;
        Ok(found.status() == Status::STALE)
    })
    .await?;
    let file = idle.file();
    let read = idle.client.read(&file.handle, file.stateid, 0, 10).await?;
    assert_eq!(read.data, "before");
    Ok(())
}

async fn removals_leave_pins_for_reclaims(minor: u32) -> Result<()> {
    // Four pins, of which removals may take one.
    let mut server = start(Setup::with_limit("descriptors=16"));
    let idle = locker(&server, minor).await?;
    server.restart();

    let busy = newcomer(&server, minor).await?;
    server.write_file("third", "");
    busy.client.remove(&busy.root, "other").await?;
    let removed = busy.client.remove(&busy.root, "third").await;
    assert_eq!(removed.status(), Status::GRACE);
    let mut idle = idle.reconnect(&server).await?;
    idle.reclaim_open().await?;
    idle.reclaim_lock(0, 10).await.map(drop)
}
