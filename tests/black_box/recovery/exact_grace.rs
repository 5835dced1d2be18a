//! After a planned stop, only what conflicts with an awaited client's state has to wait.

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Setup, StatefulClient, in_every_minor};
use nfs4_wire::LockType::{Read, Write};
use nfs4_wire::flags::share_deny;
use nfs4_wire::{DelegationType, OpenClaim, Status};

use super::scene::{
    locker, mode, newcomer, open_by_name, start, stop_and_start, with_callbacks, work_on,
};

in_every_minor!(
    a_lock_holds_up_only_its_range,
    a_deny_mode_holds_up_only_what_it_denies,
    a_read_delegation_holds_up_only_writers_of_its_file,
    a_returning_client_works_while_another_is_awaited,
    an_absent_client_keeps_its_lock_through_many_stops,
    a_client_that_holds_nothing_is_not_awaited,
);

async fn a_lock_holds_up_only_its_range(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let idle = locker(&server, minor).await?;
    stop_and_start(&mut server);

    let mut busy = StatefulClient::with_open_file(&server, minor).await?;
    work_on(&mut busy, "other").await?;
    assert_eq!(busy.lock(Write, 9, 1).await.status(), Status::GRACE);
    busy.lock(Write, 10, 1).await?;

    let mut idle = idle.reconnect(&server).await?;
    idle.reclaim_open().await?;
    assert_eq!(idle.reclaim_lock(11, 1).await.status(), Status::RECLAIM_BAD);
    idle.reclaim_lock(0, 10).await?;
    assert_eq!(busy.lock(Write, 9, 1).await.status(), Status::DENIED);
    idle.unlock(0, 10).await?;
    busy.lock(Write, 9, 1).await.map(drop)
}

async fn a_deny_mode_holds_up_only_what_it_denies(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let denying = || Open::read().deny(share_deny::WRITE);
    let mut idle = newcomer(&server, minor).await?;
    idle.open(denying()).await?;
    stop_and_start(&mut server);

    let mut busy = newcomer(&server, minor).await?;
    assert_eq!(busy.open(Open::write()).await.status(), Status::GRACE);
    let denying_reads = Open::read().deny(share_deny::READ);
    assert_eq!(
        busy.open(denying_reads.clone()).await.status(),
        Status::GRACE
    );
    busy.open(denying()).await?;
    open_by_name(&mut busy, "other", denying_reads).await?;

    let mut idle = idle.reconnect(&server).await?;
    let handle = idle.file().handle.clone();
    idle.opener.reclaim(&handle, denying()).await.map(drop)
}

async fn a_read_delegation_holds_up_only_writers_of_its_file(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let mut idle = with_callbacks(&server, minor).await?;
    idle.obtain_delegation("file", Open::read()).await?;
    stop_and_start(&mut server);

    let mut busy = with_callbacks(&server, minor).await?;
    assert_eq!(busy.open(Open::write()).await.status(), Status::GRACE);
    busy.open(Open::read()).await?;
    busy.obtain_delegation("other", Open::read()).await?;

    let mut idle = idle.reconnect(&server).await?;
    let handle = idle.file().handle.clone();
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = idle.opener.open_claim(&handle, claim, Open::read()).await?;
    assert!(file.result.delegation.stateid().is_some());
    Ok(())
}

async fn a_returning_client_works_while_another_is_awaited(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let _absent = locker(&server, minor).await?;
    let active = StatefulClient::with_open_file(&server, minor).await?;
    stop_and_start(&mut server);

    let mut active = active.reconnect(&server).await?;
    active.reclaim_open().await?;
    active.client.reclaim_complete().await?;
    let other = active.client.lookup(&active.root, "other").await?;
    active.client.setattr(&other, &mode(0o600)).await?;
    work_on(&mut active, "other").await
}

async fn an_absent_client_keeps_its_lock_through_many_stops(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let absent = locker(&server, minor).await?;
    for round in 0..3 {
        stop_and_start(&mut server);
        let mut busy = StatefulClient::with_open_file(&server, minor).await?;
        assert_eq!(busy.lock(Write, 0, 1).await.status(), Status::GRACE);
        busy.lock(Write, 10 + round, 1).await?;
    }
    let mut absent = absent.reconnect(&server).await?;
    absent.reclaim_open().await?;
    absent.reclaim_lock(0, 10).await.map(drop)
}

async fn a_client_that_holds_nothing_is_not_awaited(minor: u32) -> Result<()> {
    let mut server = start(Setup::default());
    let mut done = locker(&server, minor).await?;
    done.close().await?;
    stop_and_start(&mut server);
    let mut done = done.reconnect(&server).await?;
    assert_eq!(done.reclaim_open().await.status(), Status::NO_GRACE);
    Ok(())
}

/// Linux forgets a lock before it sends LOCKU, and so never reclaims it.
#[tokio::test]
async fn a_4_0_release_that_meets_the_restart_holds_up_nobody() -> Result<()> {
    let mut server = start(Setup::default());
    let mut leaving = locker(&server, 0).await?;
    stop_and_start(&mut server);
    let mut busy = newcomer(&server, 1).await?;
    busy.open(Open::read()).await?;

    leaving.locker.client = leaving.client.reconnect().await?;
    assert_eq!(leaving.unlock(4, 2).await.status(), Status::STALE_STATEID);
    assert_eq!(busy.lock(Read, 3, 3).await.status(), Status::GRACE);
    busy.lock(Read, 4, 2).await?;

    let denying = || Open::read().deny(share_deny::WRITE);
    assert_eq!(busy.open(denying()).await.status(), Status::GRACE);
    leaving.opener.client = leaving.locker.client.clone();
    assert_eq!(leaving.close().await.status(), Status::STALE_STATEID);
    busy.open(denying()).await
}

/// Linux returns a delegation before it removes the file, and ignores the error.
#[tokio::test]
async fn a_4_0_delegation_whose_return_meets_the_restart_holds_up_nobody() -> Result<()> {
    let mut server = start(Setup::default());
    let mut holder = StatefulClient::with_delegation(&server, 0, Open::read()).await?;
    stop_and_start(&mut server);

    holder.client = holder.client.reconnect().await?;
    let root = holder.client.root().await?;
    let remove = || holder.client.remove(&root, "file");
    assert_eq!(remove().await.status(), Status::GRACE);
    let returned = holder.return_delegation().await;
    assert_eq!(returned.status(), Status::STALE_STATEID);
    remove().await.map(drop)
}
