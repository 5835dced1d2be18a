//! LINK.

use std::os::unix::fs::MetadataExt;

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Scene, in_every_minor};
use nfs4_wire::{Status, attr};

in_every_minor!(
    link_adds_a_name,
    link_replaces_nothing,
    link_to_a_directory_is_isdir,
);

async fn link_adds_a_name(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.client.link(&scene.file, &scene.dir, "twin").await?;
    assert_eq!(
        scene.metadata("dir/twin").ino(),
        scene.metadata("file").ino()
    );
    assert_eq!(
        scene
            .client
            .getattr(&scene.file, &[attr::NUMLINKS])
            .await?
            .numlinks,
        Some(2)
    );
    Ok(())
}

async fn link_replaces_nothing(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .link(&scene.file, &scene.root, "fifo")
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn link_to_a_directory_is_isdir(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .link(&scene.dir, &scene.root, "twin")
            .await
            .status(),
        Status::ISDIR
    );
    Ok(())
}
