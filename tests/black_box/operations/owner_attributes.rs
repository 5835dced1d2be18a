//! The `owner` and `owner_group` attributes, as numbers and as names.

use std::os::unix::fs::MetadataExt;

use nfs4_client::{Client, ClientOptions, Outcome, Result};
use nfs4_tests::{Fixture, Setup, in_every_minor};
use nfs4_wire::{Attributes, Status, attr};

in_every_minor!(
    an_unknown_owner_is_badowner,
    #[ignore = "needs root"]
    ids_without_a_name_stay_numbers,
);

async fn an_unknown_owner_is_badowner(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let owner = Attributes {
        owner: Some("no such user@example.invalid".into()),
        ..Attributes::default()
    };
    assert_eq!(
        fixture.client.setattr(&fixture.file, &owner).await.status(),
        Status::BADOWNER
    );
    Ok(())
}

async fn ids_without_a_name_stay_numbers(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), minor).await?;
    let ids = Attributes {
        owner: Some("54321".into()),
        owner_group: Some("54322".into()),
        ..Attributes::default()
    };
    fixture.client.setattr(&fixture.file, &ids).await?;
    let local = fixture.metadata("file");
    assert_eq!((local.uid(), local.gid()), (54321, 54322));
    assert_eq!(
        fixture
            .client
            .getattr(&fixture.file, &[attr::OWNER, attr::OWNER_GROUP])
            .await?,
        ids
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_owner_can_be_given_by_name() -> Result<()> {
    let fixture = Fixture::with(Setup::privileged().flag("--domain", "example.test"), 1).await?;
    let client = Client::connect(fixture.server.address(), ClientOptions::minor(2)).await?;
    for (owner, status) in [
        ("bin@elsewhere.test", Status::BADOWNER),
        ("no-such-user@example.test", Status::BADOWNER),
        ("bin@Example.Test", Status::OK),
    ] {
        let attributes = Attributes {
            owner: Some(owner.into()),
            ..Attributes::default()
        };
        assert_eq!(
            client.setattr(&fixture.file, &attributes).await.status(),
            status
        );
    }
    assert_eq!(
        client
            .getattr(&fixture.file, &[attr::OWNER])
            .await?
            .owner
            .unwrap(),
        "2"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_names_that_macos_sends_for_root_and_nobody_are_understood() -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), 0).await?;
    for (user, group, id) in [("nobody", "nobody", 65534), ("root", "wheel", 0)] {
        let owners = Attributes {
            owner: Some(user.into()),
            owner_group: Some(group.into()),
            ..Attributes::default()
        };
        fixture.client.setattr(&fixture.file, &owners).await?;
        let file = fixture.metadata("file");
        assert_eq!((file.uid(), file.gid()), (id, id));
    }
    Ok(())
}
