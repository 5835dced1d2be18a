//! CREATE, REMOVE, RENAME and LINK.

use std::os::unix::fs::MetadataExt;

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Scene, in_every_minor};
use nfs4_wire::{CreateKind, CreateResult, Fattr, FileType, StateId, Status, attr};

in_every_minor!(
    create_makes_each_type,
    a_symlink_holds_any_target,
    create_makes_no_regular_file,
    create_replaces_nothing,
    create_needs_a_directory,
    changes_need_write_permission,
    change_info_forms_an_unbroken_chain,
    remove_takes_any_type,
    remove_of_a_missing_name_is_noent,
    remove_spares_a_directory_with_entries,
    rename_moves_a_file_and_keeps_its_handle,
    rename_replaces_a_file,
    rename_between_links_to_one_file_does_nothing,
    rename_of_a_missing_name_is_noent,
    rename_over_another_type_is_exist,
    rename_spares_a_directory_with_entries,
    rename_of_a_directory_into_itself_is_inval,
    rename_and_link_need_a_saved_handle,
    link_adds_a_name,
    link_replaces_nothing,
    link_to_a_directory_is_isdir,
);

async fn create_makes_each_type(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    for kind in [CreateKind::Directory, CreateKind::Fifo, CreateKind::Socket] {
        let (name, file_type) = (format!("{kind:?}"), kind.file_type());
        let new = scene
            .client
            .create(&scene.root, &name, kind, op::mode(0o773))
            .await?;
        assert_eq!(
            scene.client.getattr(&new, &[attr::TYPE]).await?.file_type,
            Some(file_type)
        );
        assert_eq!(
            scene.mode(&name),
            0o773,
            "the server's umask must not apply"
        );
    }
    Ok(())
}

async fn a_symlink_holds_any_target(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene
        .client
        .symlink(&scene.root, "new", "../no/such file")
        .await?;
    assert_eq!(
        scene.server.path("new").read_link().unwrap().as_os_str(),
        "../no/such file"
    );
    Ok(())
}

async fn create_makes_no_regular_file(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let kind = CreateKind::Other(FileType::REGULAR);
    assert_eq!(
        scene
            .client
            .create(&scene.root, "new", kind, Fattr::default())
            .await
            .status(),
        Status::BADTYPE
    );
    Ok(())
}

async fn create_replaces_nothing(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .mkdir(&scene.root, "file", 0o755)
            .await
            .status(),
        Status::EXIST
    );
    assert_eq!(
        scene
            .client
            .symlink(&scene.root, "dir", "target")
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn create_needs_a_directory(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.client.mkdir(&scene.file, "new", 0o755).await.status(),
        Status::NOTDIR
    );
    Ok(())
}

async fn changes_need_write_permission(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.write_file("dir/old", "");
    scene.server.chmod("dir", 0o555);
    let user = scene.client.as_user(1234, 1234);
    assert_eq!(
        user.mkdir(&scene.dir, "new", 0o755).await.status(),
        Status::ACCESS
    );
    assert_eq!(
        user.create_file(&scene.dir, "new", 0o644).await.status(),
        Status::ACCESS
    );
    assert_eq!(
        user.remove(&scene.dir, "old").await.status(),
        Status::ACCESS
    );
    assert_eq!(
        user.rename(&scene.dir, "old", &scene.dir, "new")
            .await
            .status(),
        Status::ACCESS
    );
    scene.server.chmod("dir", 0o755);
    Ok(())
}

async fn change_info_forms_an_unbroken_chain(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let (client, dir) = (&scene.client, &scene.dir);
    let mut change = client.getattr(dir, &[attr::CHANGE]).await?.change.unwrap();
    let mkdir = op::create("a", CreateKind::Directory, op::mode(0o755));
    let steps = [
        scene
            .on(dir, mkdir)
            .await?
            .get::<CreateResult>()?
            .change_info,
        client.link(&scene.file, dir, "b").await?,
        client.rename(dir, "b", dir, "c").await?.target,
        client.remove(dir, "c").await?,
    ];
    for step in steps {
        assert!(
            step.atomic && step.before == change && step.after != change,
            "{steps:?}"
        );
        change = step.after;
    }
    assert_eq!(
        client.getattr(dir, &[attr::CHANGE]).await?.change,
        Some(change)
    );
    Ok(())
}

async fn remove_takes_any_type(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    for name in ["link", "file", "dir", "fifo"] {
        assert!(scene.exists(name));
        scene.client.remove(&scene.root, name).await?;
        assert!(!scene.exists(name));
    }
    Ok(())
}

async fn remove_of_a_missing_name_is_noent(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.client.remove(&scene.root, "absent").await.status(),
        Status::NOENT
    );
    Ok(())
}

async fn remove_spares_a_directory_with_entries(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.write_file("dir/inner", "");
    assert_eq!(
        scene.client.remove(&scene.root, "dir").await.status(),
        Status::NOTEMPTY
    );
    Ok(())
}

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

async fn rename_and_link_need_a_saved_handle(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .on(&scene.root, op::rename("file", "new"))
            .await
            .status(),
        Status::NOFILEHANDLE
    );
    assert_eq!(
        scene.on(&scene.root, op::link("new")).await.status(),
        Status::NOFILEHANDLE
    );
    Ok(())
}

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
