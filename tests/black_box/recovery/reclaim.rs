//! The grace period after a crash, and who may reclaim what.

use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_tests::{Party, Scene, Setup, in_every_minor, with_sessions};
use nfs4_wire::LockType::Write;
use nfs4_wire::flags::open_result;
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

async fn holder_of_a_lock(setup: Setup, minor: u32) -> Result<(Scene, Party)> {
    let scene = Scene::with(setup, minor).await?;
    let mut holder = Party::with_open_file(&scene.server, minor).await?;
    holder.lock(Write, 0, 10).await?;
    Ok((scene, holder))
}

async fn newcomer(scene: &Scene) -> Result<Party> {
    Party::new(scene.server.client(scene.client.minor()).await).await
}

async fn a_lock_survives_a_crash(minor: u32) -> Result<()> {
    let (mut scene, a) = holder_of_a_lock(Setup::default().lease(SHORT_LEASE), minor).await?;
    scene.server.restart();
    let mut b = newcomer(&scene).await?;
    assert_eq!(b.open(Open::read_write()).await.status(), Status::GRACE);
    let tested = b.locker.test(&scene.file, Write, 0, 1).await;
    assert_eq!(tested.status(), Status::GRACE);

    let mut a = a.come_back(&scene.server).await?;
    a.reclaim_open().await?;
    a.reclaim_lock(0, 10).await?;
    assert_eq!(a.lock(Write, 20, 1).await.status(), Status::GRACE);
    a.client.reclaim_complete().await?;

    b.open_despite(Status::GRACE, Open::read_write()).await?;
    assert_eq!(b.lock(Write, 0, 1).await.status(), Status::DENIED);
    assert_eq!(a.reclaim_lock(20, 1).await.status(), Status::NO_GRACE);
    assert_eq!(a.reclaim_open().await.status(), Status::NO_GRACE);
    Ok(())
}

async fn a_delegation_is_reclaimed_as_recalled(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    let holder = Party::with_delegation(&scene.server, minor, Open::read()).await?;
    scene.server.restart();
    let mut holder = holder.come_back(&scene.server).await?;
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = holder
        .opener
        .open_claim(&scene.file, claim, Open::read())
        .await?;
    let Delegation::Read(delegation) = file.result.delegation else {
        panic!("no delegation in {file:?}");
    };
    assert!(delegation.recall);
    holder
        .client
        .return_delegation(&scene.file, delegation.stateid)
        .await
}

async fn a_stranger_cannot_reclaim(minor: u32) -> Result<()> {
    let (mut scene, holder) = holder_of_a_lock(Setup::default(), minor).await?;
    scene.server.restart();
    let options = holder
        .client
        .options()
        .clone()
        .named("stranger")
        .reclaiming();
    let mut stranger = Party::connect(&scene.server, options).await?;
    let reclaimed = stranger.opener.reclaim(&scene.file, Open::read()).await;
    assert_eq!(reclaimed.status(), Status::RECLAIM_BAD);
    Ok(())
}

async fn a_second_crash_in_grace_loses_nothing(minor: u32) -> Result<()> {
    let (mut scene, quick) = holder_of_a_lock(Setup::default(), minor).await?;
    let slow = Party::with_open_file(&scene.server, minor).await?;
    scene.server.restart();
    quick.come_back(&scene.server).await?.reclaim_open().await?;
    scene.server.restart();
    for (party, offset) in [(quick, 0), (slow, 10)] {
        let mut party = party.come_back(&scene.server).await?;
        party.reclaim_open().await?;
        party.reclaim_lock(offset, 10).await?;
    }
    Ok(())
}

/// The second edge condition of RFC 8881 section 8.4.3.
async fn a_client_that_missed_a_grace_period_cannot_reclaim_in_the_next(minor: u32) -> Result<()> {
    let (mut scene, absent) = holder_of_a_lock(Setup::default().lease(2), minor).await?;
    scene.server.setup.flags.clear();
    scene.server.restart();
    let mut other = newcomer(&scene).await?;
    other
        .open_despite(Status::GRACE, Open::read_write())
        .await?;
    other.lock(Write, 0, 10).await?;
    other.unlock(0, 10).await?;
    scene.server.restart();
    let reclaimed = absent.come_back(&scene.server).await?.reclaim_open().await;
    assert_eq!(reclaimed.status(), Status::RECLAIM_BAD);
    Ok(())
}

async fn no_state_means_no_grace(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    scene.server.restart();
    newcomer(&scene).await?.open(Open::read()).await
}

async fn a_lapsed_client_causes_no_grace(minor: u32) -> Result<()> {
    let (mut scene, lapsed) = holder_of_a_lock(Setup::default().lease(1), minor).await?;
    lapsed.fall_silent();
    scene.server.outlast_a_lease().await;
    // Records are stored in order, so this client's is stored after the other's removal.
    let mut later = Party::with_open_file(&scene.server, 1).await?;
    later.close().await?;
    later.client.destroy().await?;
    scene.server.restart();
    newcomer(&scene).await?.open(Open::read()).await?;
    let reclaimed = lapsed.come_back(&scene.server).await?.reclaim_open().await;
    assert_eq!(reclaimed.status(), Status::NO_GRACE);
    Ok(())
}

async fn grace_ends_at_the_last_reclaim_complete(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    let mut parties = Vec::new();
    for _ in 0..3 {
        parties.push(Party::with_open_file(&scene.server, minor).await?);
    }
    scene.server.restart();
    let mut other = newcomer(&scene).await?;
    for party in parties {
        assert_eq!(other.open(Open::read()).await.status(), Status::GRACE);
        party
            .come_back(&scene.server)
            .await?
            .client
            .reclaim_complete()
            .await?;
    }
    other.open(Open::read()).await
}

async fn an_unmounted_client_causes_no_grace(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    let mut party = Party::with_open_file(&scene.server, minor).await?;
    party.fall_silent();
    party.close().await?;
    party.client.destroy().await?;
    scene.server.restart();
    newcomer(&scene).await?.open(Open::read()).await
}

/// RFC 7530 section 9.1.11.
#[tokio::test]
async fn a_reclaim_needs_no_confirming() -> Result<()> {
    let mut scene = Scene::new(0).await?;
    scene.open("a", "file", Open::write()).await?;
    scene.server.restart();
    let options = scene.client.options().clone().reclaiming();
    scene.client = Client::connect(scene.server.address(), options).await?;
    let mut owner = scene.client.open_owner("a");
    let file = owner.reclaim(&scene.file, Open::write()).await?;
    assert_eq!(file.result.flags & open_result::CONFIRM, 0);
    scene.write(&scene.file, file.result.stateid).await?;
    owner.close(&file).await
}

/// RFC 8881 section 10.2.1. A holder's own OPEN for writing leaves its delegation alone.
async fn a_writer_reclaims_its_read_delegation(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    scene.open("a", "file", Open::read_write()).await?;
    scene.server.restart();
    let options = scene.client.options().clone().reclaiming();
    let client = Client::connect(scene.server.address(), options).await?;
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = client
        .open_owner("a")
        .open_claim(&scene.file, claim, Open::read_write())
        .await?;
    assert!(matches!(file.result.delegation, Delegation::Read(it) if it.recall));
    Ok(())
}
