//! Granting and returning delegations.

use std::fs::File;

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Party, Scene, Setup, in_every_minor, with_sessions};
use nfs4_wire::flags::{open_result, share_access};
use nfs4_wire::{Delegation, OpenWantBit, Stability, StateId, Status, WhyNoDelegation, attr};

in_every_minor!(
    readers_share_a_delegation_that_outlives_the_open,
    a_file_in_use_is_not_delegated,
);

with_sessions!(
    a_write_delegation_serves_for_the_holder_s_changes,
    delegations_can_be_switched_off,
    a_client_that_wants_none_gets_none,
    any_wish_for_a_delegation_is_given_a_reason,
);

async fn reachable(scene: &Scene, minor: u32) -> Result<Party> {
    Party::connect(&scene.server, ClientOptions::minor(minor).with_callbacks()).await
}

async fn readers_share_a_delegation_that_outlives_the_open(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut a = Party::with_delegation(&scene.server, minor, Open::read()).await?;
    let b = Party::with_delegation(&scene.server, minor, Open::read()).await?;
    assert!(matches!(b.file().result.delegation, Delegation::Read(_)));
    a.close().await?;
    let (client, stateid) = (&a.client, a.delegation());
    assert_eq!(
        client.read(&scene.file, stateid, 0, 99).await?.data,
        Scene::TEXT
    );
    let written = client.write(&scene.file, stateid, 0, "x", Stability::Unstable);
    assert_eq!(written.await.status(), Status::OPENMODE);
    a.return_delegation().await?;
    assert_eq!(a.return_delegation().await.status(), Status::BAD_STATEID);
    Ok(())
}

async fn a_file_in_use_is_not_delegated(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.write_file("idle", "");
    scene.server.write_file("local", "");
    let _writer = Party::with_open_file(&scene.server, minor).await?;
    let _local = File::options()
        .write(true)
        .open(scene.server.path("local"))
        .unwrap();
    let mut party = reachable(&scene, minor).await?;
    party.obtain_delegation("idle", Open::read()).await?;
    for name in ["file", "local"] {
        let file = party.opener.open(&scene.root, name, Open::read()).await?;
        assert_eq!(file.result.delegation, Delegation::None, "{name}");
    }
    Ok(())
}

async fn a_write_delegation_serves_for_the_holder_s_changes(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut holder = Party::with_delegation(&scene.server, minor, Open::read_write()).await?;
    assert!(matches!(
        holder.file().result.delegation,
        Delegation::Write(_)
    ));
    holder.close().await?;
    let (client, stateid) = (&holder.client, holder.delegation());
    client
        .write(&scene.file, stateid, 10, "x", Stability::FileSync)
        .await?;
    assert_eq!(
        client.getattr(&scene.file, &[attr::SIZE]).await?.size,
        Some(11)
    );
    assert!(client.callbacks().try_next().is_none());
    holder.return_delegation().await?;
    assert_eq!(scene.contents("file"), "0123456789x");
    Ok(())
}

async fn delegations_can_be_switched_off(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::default().switch("--no-delegations"), minor).await?;
    let mut party = reachable(&scene, minor).await?;
    for how in [Open::read(), Open::read_write()] {
        party.open(how).await?;
        assert_eq!(party.file().result.delegation, Delegation::None);
    }
    Ok(())
}

async fn a_client_that_wants_none_gets_none(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut party = reachable(&scene, minor).await?;
    party
        .open(Open::new(share_access::READ | share_access::WANT_NO_DELEG))
        .await?;
    let expected = Delegation::NoneExt(WhyNoDelegation::NotWanted);
    assert_eq!(party.file().result.delegation, expected);
    Ok(())
}

#[tokio::test]
async fn a_delegation_can_stand_for_the_open() -> Result<()> {
    let scene = Scene::new(2).await?;
    let offered = scene
        .client
        .getattr(&scene.root, &[attr::OPEN_ARGUMENTS])
        .await?;
    let wants = offered.open_arguments.unwrap().share_access_want;
    assert!(wants.contains(OpenWantBit::OPEN_XOR_DELEGATION.0));

    let how = Open::new(share_access::BOTH | share_access::WANT_OPEN_XOR_DELEGATION);
    let holder = Party::with_delegation(&scene.server, 2, how.clone()).await?;
    assert_ne!(holder.file().result.flags & open_result::NO_OPEN_STATEID, 0);
    assert_eq!(holder.file().stateid, StateId::ANONYMOUS);
    holder.return_delegation().await?;
    holder.fall_silent();
    // This would be CLIENTID_BUSY if an open were left.
    holder.client.destroy().await?;

    let (_, undelegated) = scene.open("unreachable", "file", how).await?;
    assert_eq!(undelegated.result.flags & open_result::NO_OPEN_STATEID, 0);
    Ok(())
}

/// RFC 8881 section 18.16.3.
async fn any_wish_for_a_delegation_is_given_a_reason(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.open("writer", "file", Open::write()).await?;
    let how = Open::new(share_access::READ | share_access::WANT_SIGNAL_DELEG_WHEN_RESRC_AVAIL);
    let (_, file) = scene.open("reader", "file", how).await?;
    assert!(matches!(file.result.delegation, Delegation::NoneExt(_)));
    Ok(())
}
