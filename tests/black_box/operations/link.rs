//! LINK.

use std::os::unix::fs::MetadataExt;

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, in_every_minor};
use nfs4_wire::{Status, attr};

in_every_minor!(
    link_adds_a_name,
    link_replaces_nothing,
    link_to_a_directory_is_isdir,
);

async fn link_adds_a_name(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .client
        .link(&fixture.file, &fixture.dir, "twin")
        .await?;
    assert_eq!(
        fixture.metadata("dir/twin").ino(),
        fixture.metadata("file").ino()
    );
    assert_eq!(
        fixture
            .client
            .getattr(&fixture.file, &[attr::NUMLINKS])
            .await?
            .numlinks,
        Some(2)
    );
    Ok(())
}

async fn link_replaces_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .link(&fixture.file, &fixture.root, "fifo")
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn link_to_a_directory_is_isdir(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .link(&fixture.dir, &fixture.root, "twin")
            .await
            .status(),
        Status::ISDIR
    );
    Ok(())
}
