//! RENAME.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, in_every_minor};
use nfs4_wire::{StateId, Status};

in_every_minor!(
    rename_moves_a_file_and_keeps_its_handle,
    rename_replaces_a_file,
    rename_between_links_to_one_file_does_nothing,
    rename_of_a_missing_name_is_noent,
    rename_over_another_type_is_exist,
    rename_spares_a_directory_with_entries,
    rename_of_a_directory_into_itself_is_inval,
);

async fn rename_moves_a_file_and_keeps_its_handle(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .client
        .rename(&fixture.root, "file", &fixture.dir, "moved")
        .await?;
    assert!(!fixture.exists("file"));
    assert_eq!(
        fixture.client.lookup(&fixture.dir, "moved").await?,
        fixture.file
    );
    assert_eq!(
        fixture
            .client
            .read(&fixture.file, StateId::ANONYMOUS, 0, 99)
            .await?
            .data,
        Fixture::TEXT
    );
    Ok(())
}

async fn rename_replaces_a_file(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("other", "other");
    fixture
        .client
        .rename(&fixture.root, "other", &fixture.root, "file")
        .await?;
    assert_eq!(fixture.contents("file"), "other");
    Ok(())
}

async fn rename_between_links_to_one_file_does_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .client
        .link(&fixture.file, &fixture.root, "twin")
        .await?;
    fixture
        .client
        .rename(&fixture.root, "file", &fixture.root, "twin")
        .await?;
    assert!(fixture.exists("file") && fixture.exists("twin"));
    Ok(())
}

async fn rename_of_a_missing_name_is_noent(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .rename(&fixture.root, "absent", &fixture.root, "new")
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}

async fn rename_over_another_type_is_exist(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .rename(&fixture.root, "file", &fixture.root, "dir")
            .await
            .status(),
        Status::EXIST
    );
    assert_eq!(
        fixture
            .client
            .rename(&fixture.root, "dir", &fixture.root, "file")
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn rename_spares_a_directory_with_entries(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("dir/inner", "");
    fixture.client.mkdir(&fixture.root, "other", 0o755).await?;
    let status = fixture
        .client
        .rename(&fixture.root, "other", &fixture.root, "dir")
        .await
        .status();
    assert!(
        [Status::EXIST, Status::NOTEMPTY].contains(&status),
        "{status}"
    );
    assert!(fixture.exists("dir/inner"));
    Ok(())
}

async fn rename_of_a_directory_into_itself_is_inval(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .rename(&fixture.root, "dir", &fixture.dir, "inner")
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}
