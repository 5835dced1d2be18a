//! An export serves the directory that is at its path now.

use std::fs;
use std::os::unix::fs::{lchown, symlink};

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Mount, Server, names, serve, walk};
use nfs4_wire::{Stability, Status};

use super::{OPEN, serve_as_root, status_of, wait_for_status};

#[tokio::test]
async fn a_path_that_appears_is_served_without_a_reload() -> Result<()> {
    let server = serve(&["there"], "$/there *(insecure)\n$/late/data *(insecure)");
    let client = server.client(1).await;
    let top = walk(&server, &client, "").await?;
    assert_eq!(names(&client, &top).await?, ["there"]);
    assert_eq!(
        walk(&server, &client, "late/data").await.status(),
        Status::NOENT
    );
    server.make_directories("late/data/inside");
    walk(&server, &client, "late/data/inside").await?;
    assert_eq!(names(&client, &top).await?, ["late", "there"]);
    Ok(())
}

#[tokio::test]
async fn a_directory_that_takes_an_export_s_place_is_served() -> Result<()> {
    let server = serve(&["current", "next/new"], &format!("$/current *({OPEN})"));
    let client = server.client(1).await;
    let old = walk(&server, &client, "current").await?;
    let mut owner = client.open_owner("writer");
    let log = owner.open(&old, "log", Open::write().create(0o644)).await?;

    fs::rename(server.path("current"), server.path("previous")).unwrap();
    fs::rename(server.path("next"), server.path("current")).unwrap();
    let new = walk(&server, &client, "current").await?;
    assert_eq!(names(&client, &new).await?, ["new"]);
    assert_eq!(
        client.mkdir(&old, "no", 0o755).await.status(),
        Status::STALE
    );

    client
        .write(&log.handle, log.stateid, 0, "kept", Stability::FileSync)
        .await?;
    owner.close(&log).await?;
    assert_eq!(fs::read(server.path("previous/log")).unwrap(), b"kept");
    assert_eq!(status_of(&client, &log.handle).await, Status::STALE);
    Ok(())
}

#[tokio::test]
async fn a_served_directory_that_is_made_anew_is_the_root_at_once() -> Result<()> {
    let server = Server::start();
    let client = server.client(1).await;
    let old = client.root().await?;
    fs::remove_dir(server.path("")).unwrap();
    server.make_directories("new");
    assert_eq!(names(&client, &client.root().await?).await?, ["new"]);
    assert_eq!(status_of(&client, &old).await, Status::STALE);
    Ok(())
}

#[tokio::test]
async fn a_symlink_is_followed_when_it_changes() -> Result<()> {
    let mut server = serve(&["one/a", "two/b"], "");
    symlink("one", server.path("current")).unwrap();
    server.reload("$/current *(insecure,fsid=0)");
    let client = server.client(1).await;
    assert_eq!(names(&client, &client.root().await?).await?, ["a"]);
    symlink("two", server.path("new")).unwrap();
    fs::rename(server.path("new"), server.path("current")).unwrap();
    assert_eq!(names(&client, &client.root().await?).await?, ["b"]);
    Ok(())
}

#[tokio::test]
async fn a_symlink_that_clients_can_replace_is_not_followed_to_a_new_target() -> Result<()> {
    let mut server = serve(&["top/one/a", "top/two/b"], "");
    symlink("one", server.path("top/current")).unwrap();
    server.reload("$/top 192.0.2.1(rw)\n$/top/current *(insecure,fsid=0)");
    let client = server.client(1).await;
    client.lookup_path("a").await?;
    symlink("two", server.path("new")).unwrap();
    fs::rename(server.path("new"), server.path("top/current")).unwrap();
    assert_eq!(client.lookup_path("b").await.status(), Status::NOENT);
    server.wait_for_log("clients could have made the symlink");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn another_user_s_symlink_does_not_choose_what_is_exported() -> Result<()> {
    let mut server = serve_as_root("");
    server.make_directories("share");
    server.make_directories("private/secret");
    server.reload("$/share *(insecure,fsid=0)");
    fs::remove_dir(server.path("share")).unwrap();
    symlink("private", server.path("share")).unwrap();
    lchown(server.path("share"), Some(4000), None).unwrap();
    let client = server.client(1).await;
    assert_eq!(client.lookup_path("secret").await.status(), Status::NOENT);
    server.wait_for_log("another user has made the symlink");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn nothing_is_written_beneath_a_disk_that_is_mounted_late() -> Result<()> {
    let mut server = serve_as_root("");
    server.make_directories("data");
    server.make_directories("outer/point/below");
    server.reload(&format!("$/data *({OPEN})\n$/outer *({OPEN},crossmnt)"));
    let client = server.client(1).await;
    let mut covered = Vec::new();
    for path in ["data", "outer/point", "outer/point/below"] {
        covered.push(walk(&server, &client, path).await?);
        assert_eq!(
            status_of(&client, covered.last().unwrap()).await,
            Status::OK
        );
    }

    let mounts = ["data", "outer/point"].map(|it| Mount::tmpfs(server.path(it)));
    for path in ["data", "outer/point"] {
        let disk = walk(&server, &client, path).await?;
        client.mkdir(&disk, "backup", 0o755).await?;
        assert!(server.path(path).join("backup").exists());
    }
    for directory in &covered {
        assert_eq!(
            client.mkdir(directory, "no", 0o755).await.status(),
            Status::STALE
        );
    }

    drop(mounts);
    for directory in &covered {
        wait_for_status(Status::OK, &client, directory).await?;
        assert!(!names(&client, directory).await?.contains(&"backup".into()));
    }
    Ok(())
}
