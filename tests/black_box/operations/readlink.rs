//! READLINK.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, in_every_minor};
use nfs4_wire::Status;

in_every_minor!(readlink_gives_the_target, readlink_needs_a_symlink,);

async fn readlink_gives_the_target(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(fixture.client.readlink(&fixture.link).await?, "dir");
    Ok(())
}

async fn readlink_needs_a_symlink(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let expected = fixture.by_minor(Status::INVAL, Status::WRONG_TYPE);
    assert_eq!(
        fixture.client.readlink(&fixture.file).await.status(),
        expected
    );
    Ok(())
}
