//! A client whose lease has run out keeps its state until another client's request conflicts with
//! it.

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup, StatefulClient, eventually, in_every_minor};
use nfs4_wire::LockType::Write;
use nfs4_wire::Status;
use nfs4_wire::flags::share_deny;

in_every_minor!(
    a_lapsed_client_carries_on_if_nobody_conflicted,
    a_conflicting_lock_ends_a_lapsed_client,
    a_conflicting_open_ends_a_lapsed_client,
);

async fn lapsed_holder(minor: u32) -> Result<(Fixture, StatefulClient)> {
    let fixture = Fixture::with(Setup::default().lease(1), minor).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
    stateful.lock(Write, 0, 10).await?;
    stateful.stop_renewing();
    fixture.server.wait_for_lease_expiry().await;
    Ok((fixture, stateful))
}

async fn assert_has_lost_its_state(fixture: &Fixture, stateful: &StatefulClient) {
    let stateid = stateful.file().stateid;
    let read = stateful.client.read(&fixture.file, stateid, 0, 1).await;
    let expected = fixture.by_minor(Status::EXPIRED, Status::BADSESSION);
    assert_eq!(read.status(), expected);
}

async fn a_lapsed_client_carries_on_if_nobody_conflicted(minor: u32) -> Result<()> {
    let (fixture, mut lapsed) = lapsed_holder(minor).await?;
    let mut other = StatefulClient::with_open_file(&fixture.server, minor).await?;
    other.lock(Write, 10, 10).await?;
    lapsed.unlock(0, 5).await?;
    assert_eq!(other.lock(Write, 5, 1).await.status(), Status::DENIED);
    Ok(())
}

async fn a_conflicting_lock_ends_a_lapsed_client(minor: u32) -> Result<()> {
    let (fixture, lapsed) = lapsed_holder(minor).await?;
    let mut other = StatefulClient::with_open_file(&fixture.server, minor).await?;
    eventually("the lock", async || match other.lock(Write, 0, 1).await {
        locked if locked.status() == Status::DELAY => Ok(false),
        locked => locked.map(|_| true),
    })
    .await?;
    assert_has_lost_its_state(&fixture, &lapsed).await;
    Ok(())
}

async fn a_conflicting_open_ends_a_lapsed_client(minor: u32) -> Result<()> {
    let (fixture, lapsed) = lapsed_holder(minor).await?;
    let mut other = StatefulClient::new(fixture.server.client(minor).await).await?;
    let exclusive = Open::read().deny(share_deny::BOTH);
    other.open_retrying_on(Status::DELAY, exclusive).await?;
    assert_has_lost_its_state(&fixture, &lapsed).await;
    Ok(())
}
