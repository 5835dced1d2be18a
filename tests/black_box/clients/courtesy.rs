//! A client whose lease has run out keeps its state until that is in someone's way.

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Party, Scene, Setup, eventually, in_every_minor};
use nfs4_wire::LockType::Write;
use nfs4_wire::Status;
use nfs4_wire::flags::share_deny;

in_every_minor!(
    a_lapsed_client_carries_on_if_nobody_conflicted,
    a_conflicting_lock_ends_a_lapsed_client,
    a_conflicting_open_ends_a_lapsed_client,
);

async fn lapsed_holder(minor: u32) -> Result<(Scene, Party)> {
    let scene = Scene::with(Setup::default().lease(1), minor).await?;
    let mut party = Party::with_open_file(&scene.server, minor).await?;
    party.lock(Write, 0, 10).await?;
    party.fall_silent();
    scene.server.outlast_a_lease().await;
    Ok((scene, party))
}

async fn assert_has_lost_its_state(scene: &Scene, party: &Party) {
    let stateid = party.file().stateid;
    let read = party.client.read(&scene.file, stateid, 0, 1).await;
    let expected = scene.by_minor(Status::EXPIRED, Status::BADSESSION);
    assert_eq!(read.status(), expected);
}

async fn a_lapsed_client_carries_on_if_nobody_conflicted(minor: u32) -> Result<()> {
    let (scene, mut lapsed) = lapsed_holder(minor).await?;
    let mut other = Party::with_open_file(&scene.server, minor).await?;
    other.lock(Write, 10, 10).await?;
    lapsed.unlock(0, 5).await?;
    assert_eq!(other.lock(Write, 5, 1).await.status(), Status::DENIED);
    Ok(())
}

async fn a_conflicting_lock_ends_a_lapsed_client(minor: u32) -> Result<()> {
    let (scene, lapsed) = lapsed_holder(minor).await?;
    let mut other = Party::with_open_file(&scene.server, minor).await?;
    eventually("the lock", async || match other.lock(Write, 0, 1).await {
        locked if locked.status() == Status::DELAY => Ok(false),
        locked => locked.map(|_| true),
    })
    .await?;
    assert_has_lost_its_state(&scene, &lapsed).await;
    Ok(())
}

async fn a_conflicting_open_ends_a_lapsed_client(minor: u32) -> Result<()> {
    let (scene, lapsed) = lapsed_holder(minor).await?;
    let mut other = Party::new(scene.server.client(minor).await).await?;
    let exclusive = Open::read().deny(share_deny::BOTH);
    other.open_despite(Status::DELAY, exclusive).await?;
    assert_has_lost_its_state(&scene, &lapsed).await;
    Ok(())
}
