//! Granting and returning delegations.

use std::fs::File;

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup, StatefulClient, in_every_minor, with_sessions};
use nfs4_wire::flags::{open_result, share_access};
use nfs4_wire::{Delegation, OpenWantBit, Stability, StateId, Status, WhyNoDelegation, attr};

in_every_minor!(
    readers_share_a_delegation_that_outlives_the_open,
    a_file_in_use_is_not_delegated,
);

with_sessions!(
    a_write_delegation_serves_for_the_holder_s_changes,
    a_writer_gets_a_delegation_beside_its_open,
    delegations_can_be_switched_off,
    a_client_that_wants_none_gets_none,
    a_wanted_delegation_that_is_refused_gets_a_reason,
);

async fn reachable(fixture: &Fixture, minor: u32) -> Result<StatefulClient> {
    StatefulClient::connect(
        &fixture.server,
        ClientOptions::minor(minor).with_callbacks(),
    )
    .await
}

async fn readers_share_a_delegation_that_outlives_the_open(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut a = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    let b = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    assert!(matches!(b.file().result.delegation, Delegation::Read(_)));
    a.close().await?;
    let (client, stateid) = (&a.client, a.delegation());
    assert_eq!(
        client.read(&fixture.file, stateid, 0, 99).await?.data,
        Fixture::TEXT
    );
    let written = client.write(&fixture.file, stateid, 0, "x", Stability::Unstable);
    assert_eq!(written.await.status(), Status::OPENMODE);
    a.return_delegation().await?;
    assert_eq!(a.return_delegation().await.status(), Status::BAD_STATEID);
    Ok(())
}

async fn a_file_in_use_is_not_delegated(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("idle", "");
    fixture.server.write_file("local", "");
    let _writer = StatefulClient::with_open_file(&fixture.server, minor).await?;
    let _local = File::options()
        .write(true)
        .open(fixture.server.path("local"))
        .unwrap();
    let mut stateful = reachable(&fixture, minor).await?;
    stateful.obtain_delegation("idle", Open::read()).await?;
    for name in ["file", "local"] {
        let file = stateful
            .opener
            .open(&fixture.root, name, Open::read())
            .await?;
        assert_eq!(file.result.delegation, Delegation::None, "{name}");
    }
    Ok(())
}

async fn a_write_delegation_serves_for_the_holder_s_changes(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut holder =
        StatefulClient::with_delegation(&fixture.server, minor, Open::read_write()).await?;
    assert!(matches!(
        holder.file().result.delegation,
        Delegation::Write(_)
    ));
    holder.close().await?;
    let (client, stateid) = (&holder.client, holder.delegation());
    client
        .write(&fixture.file, stateid, 10, "x", Stability::FileSync)
        .await?;
    assert_eq!(
        client.getattr(&fixture.file, &[attr::SIZE]).await?.size,
        Some(11)
    );
    assert!(client.callbacks().try_next().is_none());
    holder.return_delegation().await?;
    assert_eq!(fixture.contents("file"), "0123456789x");
    Ok(())
}

/// Without it Linux opens and reads again each file that it has just written.
async fn a_writer_gets_a_delegation_beside_its_open(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut holder = StatefulClient::with_delegation(&fixture.server, minor, Open::write()).await?;
    assert!(matches!(
        holder.file().result.delegation,
        Delegation::Write(_)
    ));
    assert_eq!(holder.file().result.flags & open_result::NO_OPEN_STATEID, 0);
    holder.close().await?;
    let read = holder
        .client
        .read(&fixture.file, holder.delegation(), 0, 99);
    assert_eq!(read.await?.data, Fixture::TEXT);
    Ok(())
}

async fn delegations_can_be_switched_off(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().switch("--no-delegations"), minor).await?;
    let mut stateful = reachable(&fixture, minor).await?;
    for how in [Open::read(), Open::read_write()] {
        stateful.open(how).await?;
        assert_eq!(stateful.file().result.delegation, Delegation::None);
    }
    Ok(())
}

async fn a_client_that_wants_none_gets_none(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut stateful = reachable(&fixture, minor).await?;
    stateful
        .open(Open::new(share_access::READ | share_access::WANT_NO_DELEG))
        .await?;
    let expected = Delegation::NoneExt(WhyNoDelegation::NotWanted);
    assert_eq!(stateful.file().result.delegation, expected);
    Ok(())
}

#[tokio::test]
async fn a_delegation_can_stand_for_the_open() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let offered = fixture
        .client
        .getattr(&fixture.root, &[attr::OPEN_ARGUMENTS])
        .await?;
    let wants = offered.open_arguments.unwrap().share_access_want;
    assert!(wants.contains(OpenWantBit::OPEN_XOR_DELEGATION.0));

    let how = Open::new(share_access::BOTH | share_access::WANT_OPEN_XOR_DELEGATION);
    let holder = StatefulClient::with_delegation(&fixture.server, 2, how.clone()).await?;
    assert_ne!(holder.file().result.flags & open_result::NO_OPEN_STATEID, 0);
    assert_eq!(holder.file().stateid, StateId::ANONYMOUS);
    holder.return_delegation().await?;
    holder.stop_renewing();
    // This would be CLIENTID_BUSY if an open were left.
    holder.client.destroy().await?;

    let (_, undelegated) = fixture.open("unreachable", "file", how).await?;
    assert_eq!(undelegated.result.flags & open_result::NO_OPEN_STATEID, 0);
    Ok(())
}

/// RFC 8881 section 18.16.3.
async fn a_wanted_delegation_that_is_refused_gets_a_reason(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.open("writer", "file", Open::write()).await?;
    let how = Open::new(share_access::READ | share_access::WANT_SIGNAL_DELEG_WHEN_RESRC_AVAIL);
    let (_, file) = fixture.open("reader", "file", how).await?;
    assert!(matches!(file.result.delegation, Delegation::NoneExt(_)));
    Ok(())
}
