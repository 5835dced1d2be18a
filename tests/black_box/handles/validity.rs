//! What handles survive, under a server with the test's rights and under an ordinary user's.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Scene, Setup, in_every_minor};
use nfs4_wire::{FileHandle, Status, attr};

in_every_minor!(
    handles_and_ids_survive_a_crash,
    a_handle_survives_a_local_rename_of_its_parent,
    a_removed_file_s_handle_is_stale_though_its_name_returns,
    a_handle_with_any_byte_changed_or_missing_is_refused,
    a_new_state_directory_makes_old_handles_stale,
    an_ordinary_user_s_server_acts_as_that_user_and_says_so,
    #[ignore = "needs root"]
    handles_are_the_same_with_and_without_privileges,
);

async fn both_servers(minor: u32) -> Result<[Scene; 2]> {
    Ok([
        Scene::new(minor).await?,
        Scene::with(Setup::unprivileged(), minor).await?,
    ])
}

/// A client that has cleanly left starts no grace period.
async fn restart(scene: &mut Scene) -> Result<()> {
    scene.client.destroy().await?;
    scene.server.restart();
    scene.client = scene.server.client(scene.client.minor()).await;
    Ok(())
}

async fn handles_and_ids_survive_a_crash(minor: u32) -> Result<()> {
    for mut scene in both_servers(minor).await? {
        let inner = scene.client.mkdir(&scene.dir, "inner", 0o755).await?;
        let wanted = [attr::FILEHANDLE, attr::FSID, attr::FILEID, attr::CHANGE];
        let mut before = Vec::new();
        for file in [&inner, &scene.file, &scene.link, &scene.fifo, &scene.root] {
            before.push((file.clone(), scene.client.getattr(file, &wanted).await?));
        }
        restart(&mut scene).await?;
        for (file, attributes) in before {
            let mut after = scene.client.getattr(&file, &wanted).await?;
            // Where ctime only ticks, a restart may move it forward.
            assert!(after.change >= attributes.change);
            after.change = attributes.change;
            assert_eq!(after, attributes);
        }
    }
    Ok(())
}

async fn a_handle_survives_a_local_rename_of_its_parent(minor: u32) -> Result<()> {
    for mut scene in both_servers(minor).await? {
        let inner = scene.client.mkdir(&scene.dir, "inner", 0o755).await?;
        fs::rename(scene.server.path("dir"), scene.server.path("moved")).unwrap();
        scene.client.mkdir(&inner, "before", 0o755).await?;
        restart(&mut scene).await?;
        scene.client.mkdir(&inner, "after", 0o755).await?;
        assert!(scene.exists("moved/inner/before") && scene.exists("moved/inner/after"));
    }
    Ok(())
}

async fn a_removed_file_s_handle_is_stale_though_its_name_returns(minor: u32) -> Result<()> {
    for scene in both_servers(minor).await? {
        scene.client.remove(&scene.root, "file").await?;
        assert_ne!(
            scene.client.create_file(&scene.root, "file", 0o644).await?,
            scene.file
        );
        assert_eq!(
            scene
                .client
                .getattr(&scene.file, &[attr::SIZE])
                .await
                .status(),
            Status::STALE
        );
    }
    Ok(())
}

async fn a_handle_with_any_byte_changed_or_missing_is_refused(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    for at in 0..scene.file.len() {
        let mut changed = scene.file.to_vec();
        changed[at] ^= 1;
        for bytes in [&changed, &scene.file[..at]] {
            let status = scene
                .client
                .getattr(&FileHandle::copy_from_slice(bytes), &[attr::SIZE])
                .await
                .status();
            assert!(
                [Status::BADHANDLE, Status::STALE].contains(&status),
                "{status} at byte {at}"
            );
        }
    }
    Ok(())
}

async fn a_new_state_directory_makes_old_handles_stale(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    scene.server.setup.state_dir.set_extension("new");
    restart(&mut scene).await?;
    assert_eq!(
        scene
            .client
            .getattr(&scene.file, &[attr::SIZE])
            .await
            .status(),
        Status::STALE
    );
    Ok(())
}

async fn an_ordinary_user_s_server_acts_as_that_user_and_says_so(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::unprivileged(), minor).await?;
    for uid in [0, 1234] {
        let name = uid.to_string();
        scene
            .client
            .as_user(uid, uid)
            .create_file(&scene.root, &name, 0o644)
            .await?;
        assert_eq!(scene.metadata(&name).uid(), scene.metadata("").uid());
    }
    scene.server.chmod("file", 0o444);
    assert_eq!(
        scene.open("a", "file", Open::write()).await.status(),
        Status::ACCESS
    );
    scene
        .server
        .wait_for_log("a client's own ids must allow its requests too");
    Ok(())
}

async fn handles_are_the_same_with_and_without_privileges(minor: u32) -> Result<()> {
    let mut scene = Scene::with(Setup::unprivileged(), minor).await?;
    scene.server.setup.user = None;
    restart(&mut scene).await?;
    assert_eq!(scene.client.lookup(&scene.root, "file").await?, scene.file);
    Ok(())
}

#[tokio::test]
async fn a_file_that_has_left_one_export_is_not_stale_in_another() -> Result<()> {
    let mut server = Setup::unprivileged().exports("").start();
    server.make_directories("inner");
    server.write_file("inner/file", "");
    server.reload("$ *(insecure,fsid=0)\n$/inner 127.0.0.2(insecure)");
    let through_outer = server.client_at(1).await.lookup_path("inner/file").await?;
    let through_inner = server.client_at(2).await.lookup_path("inner/file").await?;
    fs::rename(server.path("inner/file"), server.path("file")).unwrap();
    server.restart();
    let client = server.client_at(2).await;
    assert_eq!(
        client.getattr(&through_inner, &[attr::TYPE]).await.status(),
        Status::STALE
    );
    client
        .getattr(&through_outer, &[attr::TYPE])
        .await
        .map(drop)
}
