//! The grace period after a crash, and who may reclaim what.

use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup, StatefulClient, eventually, in_every_minor, with_sessions};
use nfs4_wire::LockType::Write;
use nfs4_wire::flags::{open_result, share_deny};
use nfs4_wire::{Delegation, DelegationType, OpenClaim, Status};

in_every_minor!(
    a_lock_survives_a_crash,
    a_delegation_is_reclaimed_as_recalled,
    a_stranger_cannot_reclaim,
    a_second_crash_in_grace_loses_nothing,
    a_client_that_missed_a_grace_period_cannot_reclaim_in_the_next,
    no_state_means_no_grace,
    a_lapsed_client_causes_no_grace,
    a_writer_reclaims_its_read_delegation,
);

with_sessions!(
    grace_ends_at_the_last_reclaim_complete,
    an_unmounted_client_causes_no_grace,
);

/// A 4.0 client makes the grace period last this long.
const SHORT_LEASE: u32 = 3;

async fn holder_of_a_lock(setup: Setup, minor: u32) -> Result<(Fixture, StatefulClient)> {
    let fixture = Fixture::with(setup, minor).await?;
    let mut holder = StatefulClient::with_open_file(&fixture.server, minor).await?;
    holder.lock(Write, 0, 10).await?;
    Ok((fixture, holder))
}

async fn newcomer(fixture: &Fixture) -> Result<StatefulClient> {
    StatefulClient::new(fixture.server.client(fixture.client.minor()).await).await
}

async fn lock_after_grace(stateful: &mut StatefulClient, length: u64) -> Result<Status> {
    let mut status = Status::GRACE;
    eventually("the end of the grace period", async || {
        status = stateful.lock(Write, 0, length).await.status();
        Ok(status != Status::GRACE)
    })
    .await?;
    Ok(status)
}

/// Any client on record may have the file open, so only the end of the grace period lets this in.
fn denying() -> Open {
    Open::read().deny(share_deny::WRITE)
}

async fn a_lock_survives_a_crash(minor: u32) -> Result<()> {
    let (mut fixture, a) = holder_of_a_lock(Setup::default().lease(SHORT_LEASE), minor).await?;
    fixture.server.restart();
    let mut b = newcomer(&fixture).await?;
    b.open(Open::read_write()).await?;
    let tested = b.locker.test(&fixture.file, Write, 0, 1).await;
    assert_eq!(tested.status(), Status::GRACE);

    let mut a = a.reconnect(&fixture.server).await?;
    a.reclaim_open().await?;
    a.reclaim_lock(0, 10).await?;
    assert_eq!(a.lock(Write, 20, 1).await.status(), Status::GRACE);
    a.client.reclaim_complete().await?;

    assert_eq!(lock_after_grace(&mut b, 1).await?, Status::DENIED);
    assert_eq!(a.reclaim_lock(20, 1).await.status(), Status::NO_GRACE);
    assert_eq!(a.reclaim_open().await.status(), Status::NO_GRACE);
    Ok(())
}

async fn a_delegation_is_reclaimed_as_recalled(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    fixture.server.restart();
    let mut holder = holder.reconnect(&fixture.server).await?;
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = holder
        .opener
        .open_claim(&fixture.file, claim, Open::read())
        .await?;
    let Delegation::Read(delegation) = file.result.delegation else {
        panic!("no delegation in {file:?}");
    };
    assert!(delegation.recall);
    holder
        .client
        .return_delegation(&fixture.file, delegation.stateid)
        .await
}

async fn a_stranger_cannot_reclaim(minor: u32) -> Result<()> {
    let (mut fixture, holder) = holder_of_a_lock(Setup::default(), minor).await?;
    fixture.server.restart();
    let options = holder
        .client
        .options()
        .clone()
        .named("stranger")
        .reclaiming();
    let mut stranger = StatefulClient::connect(&fixture.server, options).await?;
    let reclaimed = stranger.opener.reclaim(&fixture.file, Open::read()).await;
    assert_eq!(reclaimed.status(), Status::RECLAIM_BAD);
    Ok(())
}

async fn a_second_crash_in_grace_loses_nothing(minor: u32) -> Result<()> {
    let (mut fixture, quick) = holder_of_a_lock(Setup::default(), minor).await?;
    let mut slow = StatefulClient::with_open_file(&fixture.server, minor).await?;
    slow.lock(Write, 10, 10).await?;
    fixture.server.restart();
    quick
        .reconnect(&fixture.server)
        .await?
        .reclaim_open()
        .await?;
    fixture.server.restart();
    for (stateful, offset) in [(quick, 0), (slow, 10)] {
        let mut stateful = stateful.reconnect(&fixture.server).await?;
        stateful.reclaim_open().await?;
        stateful.reclaim_lock(offset, 10).await?;
    }
    Ok(())
}

/// The second edge condition of RFC 8881 section 8.4.3.
async fn a_client_that_missed_a_grace_period_cannot_reclaim_in_the_next(minor: u32) -> Result<()> {
    let (mut fixture, absent) = holder_of_a_lock(Setup::default().lease(2), minor).await?;
    fixture.server.setup.flags.clear();
    fixture.server.restart();
    let mut other = newcomer(&fixture).await?;
    other.open(Open::read_write()).await?;
    assert_eq!(lock_after_grace(&mut other, 10).await?, Status::OK);
    other.unlock(0, 10).await?;
    fixture.server.restart();
    let reclaimed = absent
        .reconnect(&fixture.server)
        .await?
        .reclaim_open()
        .await;
    assert_eq!(reclaimed.status(), Status::RECLAIM_BAD);
    Ok(())
}

async fn no_state_means_no_grace(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    fixture.server.restart();
    newcomer(&fixture).await?.open(denying()).await
}

async fn a_lapsed_client_causes_no_grace(minor: u32) -> Result<()> {
    let (mut fixture, lapsed) = holder_of_a_lock(Setup::default().lease(1), minor).await?;
    lapsed.stop_renewing();
    fixture.server.wait_for_lease_expiry().await;
    // Records are stored in order, so this client's is stored after the other's removal.
    let mut later = StatefulClient::with_open_file(&fixture.server, 1).await?;
    later.close().await?;
    later.client.destroy().await?;
    fixture.server.restart();
    newcomer(&fixture).await?.open(denying()).await?;
    let reclaimed = lapsed
        .reconnect(&fixture.server)
        .await?
        .reclaim_open()
        .await;
    assert_eq!(reclaimed.status(), Status::NO_GRACE);
    Ok(())
}

async fn grace_ends_at_the_last_reclaim_complete(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(StatefulClient::with_open_file(&fixture.server, minor).await?);
    }
    fixture.server.restart();
    let mut other = newcomer(&fixture).await?;
    for stateful in clients {
        assert_eq!(other.open(denying()).await.status(), Status::GRACE);
        stateful
            .reconnect(&fixture.server)
            .await?
            .client
            .reclaim_complete()
            .await?;
    }
    other.open(denying()).await
}

async fn an_unmounted_client_causes_no_grace(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
    stateful.stop_renewing();
    stateful.close().await?;
    stateful.client.destroy().await?;
    fixture.server.restart();
    newcomer(&fixture).await?.open(denying()).await
}

/// RFC 7530 section 9.1.11.
#[tokio::test]
async fn a_reclaim_needs_no_confirming() -> Result<()> {
    let mut fixture = Fixture::new(0).await?;
    fixture.open("a", "file", Open::write()).await?;
    fixture.server.restart();
    let options = fixture.client.options().clone().reclaiming();
    fixture.client = Client::connect(fixture.server.address(), options).await?;
    let mut owner = fixture.client.open_owner("a");
    let file = owner.reclaim(&fixture.file, Open::write()).await?;
    assert_eq!(file.result.flags & open_result::CONFIRM, 0);
    fixture.write(&fixture.file, file.result.stateid).await?;
    owner.close(&file).await
}

/// RFC 8881 section 10.2.1. A holder's own OPEN for writing leaves its delegation alone.
async fn a_writer_reclaims_its_read_delegation(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    let mut holder = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    holder.open(Open::read_write()).await?;
    fixture.server.restart();
    let options = holder.client.options().clone().reclaiming();
    let client = Client::connect(fixture.server.address(), options).await?;
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = client
        .open_owner("a")
        .open_claim(&fixture.file, claim, Open::read_write())
        .await?;
    assert!(matches!(file.result.delegation, Delegation::Read(it) if it.recall));
    Ok(())
}
