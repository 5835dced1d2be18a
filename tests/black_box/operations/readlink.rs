//! READLINK.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Scene, in_every_minor};
use nfs4_wire::Status;

in_every_minor!(readlink_gives_the_target, readlink_needs_a_symlink,);

async fn readlink_gives_the_target(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(scene.client.readlink(&scene.link).await?, "dir");
    Ok(())
}

async fn readlink_needs_a_symlink(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let expected = scene.by_minor(Status::INVAL, Status::WRONG_TYPE);
    assert_eq!(scene.client.readlink(&scene.file).await.status(), expected);
    Ok(())
}
