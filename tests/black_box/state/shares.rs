//! Share reservations, upgrades and OPEN_DOWNGRADE.

use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup, in_every_minor};
use nfs4_wire::flags::{share_access, share_deny};
use nfs4_wire::{StateId, Status};

in_every_minor!(
    every_pair_of_shares_conflicts_as_it_should,
    a_share_binds_every_name_of_the_file,
    a_share_binds_io_without_an_open,
    a_second_open_upgrades_the_stateid,
    a_denied_upgrade_leaves_the_open_as_it_was,
    a_downgrade_gives_up_access_and_denial,
    a_downgrade_adds_nothing,
    a_rebooted_client_loses_its_shares,
);

async fn every_pair_of_shares_conflicts_as_it_should(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let shares = || (1..=3).flat_map(|access| (0..=3).map(move |deny| (access, deny)));
    let mut holder = fixture.client.open_owner("a");
    let mut rival = fixture.server.client(minor).await.open_owner("a");
    for (held_access, held_deny) in shares() {
        let held = holder
            .open(
                &fixture.root,
                "file",
                Open::new(held_access).deny(held_deny),
            )
            .await?;
        for (access, deny) in shares() {
            let opened = rival
                .open(&fixture.root, "file", Open::new(access).deny(deny))
                .await;
            let conflict = access & held_deny != 0 || deny & held_access != 0;
            let expected = if conflict {
                Status::SHARE_DENIED
            } else {
                Status::OK
            };
            assert_eq!(
                opened.status(),
                expected,
                "{access}/{deny} against {held_access}/{held_deny}"
            );
            if let Ok(file) = opened {
                rival.close(&file).await?;
            }
        }
        holder.close(&held).await?;
    }
    Ok(())
}

async fn a_share_binds_every_name_of_the_file(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .client
        .link(&fixture.file, &fixture.root, "twin")
        .await?;
    fixture
        .open("a", "file", Open::read().deny(share_deny::WRITE))
        .await?;
    assert_eq!(
        fixture.open("b", "twin", Open::write()).await.status(),
        Status::SHARE_DENIED
    );
    Ok(())
}

async fn a_share_binds_io_without_an_open(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .open("a", "file", Open::read().deny(share_deny::BOTH))
        .await?;
    assert_eq!(
        fixture
            .write(&fixture.file, StateId::ANONYMOUS)
            .await
            .status(),
        Status::LOCKED
    );
    assert_eq!(
        fixture
            .write(&fixture.file, StateId::READ_BYPASS)
            .await
            .status(),
        Status::LOCKED
    );
    assert_eq!(
        fixture
            .client
            .read(&fixture.file, StateId::ANONYMOUS, 0, 1)
            .await
            .status(),
        Status::LOCKED
    );
    Ok(())
}

async fn a_second_open_upgrades_the_stateid(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, first) = fixture.open("a", "file", Open::read()).await?;
    let second = owner.open(&fixture.root, "file", Open::write()).await?;
    assert_eq!(
        second.stateid,
        StateId {
            seqid: first.stateid.seqid + 1,
            ..first.stateid
        }
    );
    assert_eq!(
        fixture.write(&fixture.file, second.stateid).await.status(),
        Status::OK
    );
    assert_eq!(
        fixture.write(&fixture.file, first.stateid).await.status(),
        Status::OLD_STATEID
    );
    owner.close(&second).await?;
    assert_eq!(
        fixture
            .open("b", "file", Open::read().deny(share_deny::BOTH))
            .await
            .status(),
        Status::OK
    );
    Ok(())
}

async fn a_denied_upgrade_leaves_the_open_as_it_was(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, file) = fixture.open("a", "file", Open::read()).await?;
    fixture
        .open("b", "file", Open::read().deny(share_deny::WRITE))
        .await?;
    assert_eq!(
        owner
            .open(&fixture.root, "file", Open::write())
            .await
            .status(),
        Status::SHARE_DENIED
    );
    assert_eq!(
        fixture
            .client
            .read(&fixture.file, file.stateid, 0, 1)
            .await
            .status(),
        Status::OK
    );
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::OPENMODE
    );
    Ok(())
}

async fn a_downgrade_gives_up_access_and_denial(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, _) = fixture.open("a", "file", Open::read()).await?;
    let mut file = owner
        .open(&fixture.root, "file", Open::write().deny(share_deny::WRITE))
        .await?;
    owner
        .downgrade(&mut file, share_access::READ, share_deny::NONE)
        .await?;
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::OPENMODE
    );
    assert_eq!(
        fixture
            .open("b", "file", Open::write().deny(share_deny::WRITE))
            .await
            .status(),
        Status::OK
    );
    Ok(())
}

async fn a_downgrade_adds_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, mut file) = fixture.open("a", "file", Open::read()).await?;
    assert_eq!(
        owner
            .downgrade(&mut file, share_access::BOTH, share_deny::NONE)
            .await
            .status(),
        Status::INVAL
    );
    assert_eq!(
        owner
            .downgrade(&mut file, share_access::READ, share_deny::READ)
            .await
            .status(),
        Status::INVAL
    );
    owner.close(&file).await?;
    Ok(())
}

async fn a_rebooted_client_loses_its_shares(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .open("a", "file", Open::read().deny(share_deny::BOTH))
        .await?;
    let rebooted = Client::connect(
        fixture.server.address(),
        fixture.client.options().clone().rebooted(),
    )
    .await?;
    assert_eq!(
        rebooted
            .open_owner("b")
            .open(&fixture.root, "file", Open::write())
            .await
            .status(),
        Status::OK
    );
    Ok(())
}

/// RFC 7530 section 16.16.6: ACCESS, whoever else has the file open.
#[tokio::test]
#[ignore = "needs root"]
async fn a_lack_of_permission_comes_before_a_share_conflict() -> Result<()> {
    for minor in 0..=2 {
        let fixture = Fixture::with(Setup::privileged(), minor).await?;
        fixture.server.chmod("file", 0o600);
        fixture
            .open("a", "file", Open::read().deny(share_deny::BOTH))
            .await?;
        for deny in [share_deny::NONE, share_deny::READ] {
            let mut stranger = fixture
                .client
                .as_user(1234, 1234)
                .open_owner(format!("b{deny}"));
            let opened = stranger
                .open(&fixture.root, "file", Open::read().deny(deny))
                .await;
            assert_eq!(opened.status(), Status::ACCESS);
        }
    }
    Ok(())
}
