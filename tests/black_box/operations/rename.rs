//! RENAME.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Scene, in_every_minor};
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
    let scene = Scene::new(minor).await?;
    scene
        .client
        .rename(&scene.root, "file", &scene.dir, "moved")
        .await?;
    assert!(!scene.exists("file"));
    assert_eq!(scene.client.lookup(&scene.dir, "moved").await?, scene.file);
    assert_eq!(
        scene
            .client
            .read(&scene.file, StateId::ANONYMOUS, 0, 99)
            .await?
            .data,
        Scene::TEXT
    );
    Ok(())
}

async fn rename_replaces_a_file(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.write_file("other", "other");
    scene
        .client
        .rename(&scene.root, "other", &scene.root, "file")
        .await?;
    assert_eq!(scene.contents("file"), "other");
    Ok(())
}

async fn rename_between_links_to_one_file_does_nothing(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.client.link(&scene.file, &scene.root, "twin").await?;
    scene
        .client
        .rename(&scene.root, "file", &scene.root, "twin")
        .await?;
    assert!(scene.exists("file") && scene.exists("twin"));
    Ok(())
}

async fn rename_of_a_missing_name_is_noent(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .rename(&scene.root, "absent", &scene.root, "new")
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}

async fn rename_over_another_type_is_exist(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .rename(&scene.root, "file", &scene.root, "dir")
            .await
            .status(),
        Status::EXIST
    );
    assert_eq!(
        scene
            .client
            .rename(&scene.root, "dir", &scene.root, "file")
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn rename_spares_a_directory_with_entries(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.write_file("dir/inner", "");
    scene.client.mkdir(&scene.root, "other", 0o755).await?;
    let status = scene
        .client
        .rename(&scene.root, "other", &scene.root, "dir")
        .await
        .status();
    assert!(
        [Status::EXIST, Status::NOTEMPTY].contains(&status),
        "{status}"
    );
    assert!(scene.exists("dir/inner"));
    Ok(())
}

async fn rename_of_a_directory_into_itself_is_inval(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .rename(&scene.root, "dir", &scene.dir, "inner")
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}
