//! An export serves what is at its path now.

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nfs4_client::{Client, Open, Outcome, Result, op};
use nfs4_tests::{
    Disk, FileSystem, Mount, Party, Server, Setup, Storage, StorageKind, eventually, run,
};
use nfs4_wire::LockType::Write;
use nfs4_wire::{DelegationType, FileHandle, Op, OpenClaim, Stability, StateId, Status, attr};

use crate::exports::namespace::{names, serve, walk};
use crate::local_programs::locks::LocalProgram;
use crate::local_programs::open_files::held_under;

const OPEN: &str = "rw,insecure,no_root_squash";

fn serve_as_root(table: &str) -> Server {
    Setup::privileged().exports(table).start()
}

fn line(path: &Path, options: &str) -> String {
    format!("{} *({OPEN},{options})\n", path.display())
}

async fn status_of(client: &Client, file: &FileHandle) -> Status {
    client.getattr(file, &[attr::SIZE]).await.status()
}

async fn comes_to(wanted: Status, client: &Client, file: &FileHandle) -> Result<()> {
    let what = format!("{wanted:?}");
    eventually(&what, async || Ok(status_of(client, file).await == wanted)).await
}

async fn find(client: &Client, path: &Path) -> Result<FileHandle> {
    client.lookup_path(path.to_str().unwrap()).await
}

async fn read(client: &Client, file: &FileHandle) -> Result<bytes::Bytes> {
    Ok(client.read(file, StateId::ANONYMOUS, 0, 100).await?.data)
}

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
        comes_to(Status::OK, &client, directory).await?;
        assert!(!names(&client, directory).await?.contains(&"backup".into()));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_stand_in_for_a_mount_goes_with_it() -> Result<()> {
    let server = Setup::privileged().start();
    server.make_directories("point/below");
    let mount = Mount::tmpfs(server.path("point"));
    let client = server.client(1).await;
    let stand_in = client.lookup_path("point").await?;
    assert!(names(&client, &stand_in).await?.is_empty());
    drop(mount);
    assert_eq!(status_of(&client, &stand_in).await, Status::STALE);
    client.lookup_path("point/below").await.map(drop)
}

/// The export is a mount point with and without `mp`, lies inside one, or holds one.
#[tokio::test]
#[ignore = "needs root"]
async fn clients_wait_for_a_disk_that_is_away_also_across_a_restart() -> Result<()> {
    for (export, options) in [
        ("", "mp"),
        ("", "sync"),
        ("dir", "sync"),
        ("..", "crossmnt"),
    ] {
        let fill = |top: &Path| {
            fs::create_dir(top.join("dir")).unwrap();
            fs::write(top.join("dir/file"), "text").unwrap();
        };
        let mut disk = Storage::with(StorageKind::Ext4, "", fill);
        let export = disk.path().join(export).canonicalize().unwrap();
        let mut server = serve_as_root(&line(&export, options));
        let client = server.client(1).await;
        let file = find(&client, &disk.path().join("dir/file")).await?;

        eventually("an idle disk", async || {
            Ok(held_under(&server, &disk.path()).is_empty())
        })
        .await?;
        disk.unmount();
        assert_eq!(status_of(&client, &file).await, Status::DELAY, "{export:?}");
        server.stop();
        server.restart();
        let client = server.client(1).await;
        assert_eq!(status_of(&client, &file).await, Status::DELAY, "{export:?}");
        if options == "mp" || export.ends_with("dir") {
            assert_eq!(find(&client, &export).await.status(), Status::DELAY);
        }

        disk.mount();
        assert_eq!(read(&client, &file).await?, "text", "{export:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn clients_wait_for_a_disk_that_an_earlier_release_served() -> Result<()> {
    let mut disk = Storage::new(StorageKind::Ext4);
    let mut server = serve_as_root(&line(&disk.path(), "mp"));
    let root = find(&server.client(1).await, &disk.path()).await?;
    server.stop();
    fs::remove_file(server.setup.state_dir.join("roots")).unwrap();
    disk.unmount();
    server.restart();
    let client = server.client(1).await;
    assert_eq!(status_of(&client, &root).await, Status::DELAY);
    disk.mount();
    comes_to(Status::OK, &client, &root).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_symlink_on_a_late_disk_leads_to_its_export_again() -> Result<()> {
    let mut disk = Storage::with(StorageKind::Ext4, "", |top| {
        fs::create_dir(top.join("second")).unwrap();
        symlink("second", top.join("current")).unwrap();
    });
    let inner = line(&disk.path().join("current"), "fsid=0");
    let mut server = serve_as_root(&(line(&disk.path(), "mp") + &inner));
    let root = server.client(1).await.root().await?;
    server.kill();
    disk.unmount();
    server.restart();
    let client = server.client(1).await;
    assert_eq!(status_of(&client, &root).await, Status::DELAY);
    disk.mount();
    comes_to(Status::OK, &client, &root).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn nobody_waits_for_a_disk_that_is_replaced_or_no_longer_exported() -> Result<()> {
    let mut server = serve_as_root("");
    let mounts = ["replaced", "dropped"].map(|it| Mount::tmpfs(server.path(it)));
    let kept = "$/replaced *(insecure,mp)\n$/never *(insecure,mp)\n";
    server.reload(&format!("{kept}$/dropped *(insecure,mp)"));
    let client = server.client(1).await;
    let replaced = walk(&server, &client, "replaced").await?;
    let dropped = walk(&server, &client, "dropped").await?;
    drop(mounts);
    comes_to(Status::DELAY, &client, &replaced).await?;
    comes_to(Status::DELAY, &client, &dropped).await?;

    let _other = Mount::tmpfs(server.path("replaced"));
    assert_eq!(status_of(&client, &replaced).await, Status::STALE);
    server.reload(kept);
    assert_eq!(status_of(&client, &dropped).await, Status::STALE);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_lock_outlasts_its_disk_s_absence_and_the_disk_is_let_go() -> Result<()> {
    let mut disk = Storage::with(StorageKind::Ext4, "", |top| {
        fs::write(top.join("file"), "").unwrap()
    });
    let server = serve_as_root(&line(&disk.path(), "mp,fsid=0"));
    let mut party = Party::with_open_file(&server, 1).await?;
    party.lock(Write, 0, 1).await?;
    let (client, file) = (&party.client, party.file());
    let write = async || {
        client
            .write(&file.handle, file.stateid, 0, "x", Stability::Unstable)
            .await
    };
    write().await?;

    run(Command::new("umount").arg("--lazy").arg(disk.path()));
    comes_to(Status::DELAY, client, &file.handle).await?;
    // The paths of a detached mount's files start at its root.
    eventually("no descriptor", async || {
        Ok(held_under(&server, Path::new("/file")).is_empty())
    })
    .await?;
    disk.mount();
    comes_to(Status::OK, client, &file.handle).await?;
    write().await?;
    let is_locked = || LocalProgram::at(&disk.path().join("file")).finds_locked(0, 1);
    eventually("the mirrored lock", async || Ok(is_locked())).await?;
    party.unlock(0, 1).await?;
    party.close().await
}

#[tokio::test]
#[ignore = "needs root"]
async fn state_is_reclaimed_while_its_disk_is_away() -> Result<()> {
    for minor in [0, 1] {
        let mut disk = Storage::with(StorageKind::Ext4, "", |top| {
            fs::write(top.join("file"), "").unwrap()
        });
        let mut server = serve_as_root(&line(&disk.path(), "mp,fsid=0"));
        let mut party = Party::with_open_file(&server, minor).await?;
        party.lock(Write, 0, 1).await?;
        server.kill();
        disk.unmount();
        server.restart();

        let options = party.client.options().clone().reclaiming();
        let client = Client::connect(server.address(), options).await?;
        client
            .run([Op::PutRootFh, op::getattr(&[attr::LEASE_TIME])])
            .await?;
        assert_eq!(client.root().await.status(), Status::DELAY);
        let (mut opener, mut locker) = (client.open_owner("opener"), client.lock_owner("locker"));
        let file = opener
            .reclaim(&party.file().handle, Open::read_write())
            .await?;
        locker.reclaim = true;
        locker.lock(&mut opener, &file, Write, 0, 1).await?;
        let write = async || {
            client
                .write(&file.handle, file.stateid, 0, "x", Stability::FileSync)
                .await
        };
        assert_eq!(write().await.status(), Status::DELAY);

        disk.mount();
        write().await?;
        let is_locked = || LocalProgram::at(&disk.path().join("file")).finds_locked(0, 1);
        eventually("the mirrored lock", async || Ok(is_locked())).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_delegation_is_reclaimed_while_its_disk_is_away_and_waits_for_it() -> Result<()> {
    const LEASE: u32 = 3;
    let mut disk = Storage::with(StorageKind::Ext4, "", |top| {
        fs::write(top.join("file"), "").unwrap()
    });
    let setup = Setup::privileged().lease(LEASE);
    let mut server = setup.exports(&line(&disk.path(), "mp,fsid=0")).start();
    let party = Party::with_delegation(&server, 1, Open::read_write()).await?;
    server.kill();
    disk.unmount();
    server.restart();

    let options = party.client.options().clone().reclaiming();
    let client = Client::connect(server.address(), options).await?;
    let (handle, claim) = (
        &party.file().handle,
        OpenClaim::Previous(DelegationType::WRITE),
    );
    let mut opener = client.open_owner("opener");
    let file = opener.open_claim(handle, claim, Open::read_write()).await?;
    let delegation = file.result.delegation.stateid().expect("it is reclaimed");
    client.reclaim_complete().await?;
    for _ in 0..2 * LEASE {
        tokio::time::sleep(Duration::from_secs(1)).await;
        client.renew().await?;
    }
    disk.mount();
    (client.write(handle, delegation, 0, "x", Stability::FileSync)).await?;
    client.return_delegation(handle, delegation).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_reclaim_without_permission_ends_when_its_disk_is_back() -> Result<()> {
    let mut disk = Storage::with(StorageKind::Ext4, "", |top| {
        fs::write(top.join("file"), "").unwrap();
        fs::set_permissions(top.join("file"), fs::Permissions::from_mode(0o644)).unwrap();
    });
    let mut server = serve_as_root(&line(&disk.path(), "mp,fsid=0"));
    let party = Party::with_open_file(&server, 1).await?;
    server.kill();
    disk.unmount();
    server.restart();

    let options = party.client.options().clone().reclaiming();
    let client = Client::connect(server.address(), options).await?;
    let stranger = client.as_user(4000, 4000);
    let mut opener = stranger.open_owner("opener");
    let file = opener
        .reclaim(&party.file().handle, Open::read_write())
        .await?;
    client.reclaim_complete().await?;
    disk.mount();
    eventually("the revocation", async || {
        let read = stranger.read(&file.handle, file.stateid, 0, 1).await;
        Ok(read.status() == Status::ADMIN_REVOKED)
    })
    .await
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_idle_mount_is_let_go_while_another_of_its_disk_is_in_use() -> Result<()> {
    let mut server = serve_as_root("");
    let _disk = Mount::tmpfs(server.path("first"));
    let first = server.path("first");
    let _view = Mount::new(&["--bind", first.to_str().unwrap()], server.path("second"));
    server.make_directories("first/inner");
    server.reload(&format!("$/first *({OPEN})\n$/second/inner *({OPEN})"));
    let client = server.client(1).await;
    walk(&server, &client, "first").await?;
    let busy = walk(&server, &client, "second/inner").await?;
    let how = Open::write().create(0o644);
    client.open_owner("opener").open(&busy, "file", how).await?;
    eventually("the unmount", async || {
        let unmount = Command::new("umount").arg(&first).output();
        Ok(unmount.unwrap().status.success())
    })
    .await
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_export_that_is_away_costs_its_neighbours_nothing() -> Result<()> {
    let mut server = serve_as_root("");
    server.make_directories("outer/point");
    server.make_directories("outer/beside");
    server.reload(&format!("$/outer *({OPEN})\n$/outer/point *({OPEN},mp)"));
    let client = server.client(1).await;
    let outer = walk(&server, &client, "outer").await?;
    for wanted in [&[attr::TYPE][..], &[attr::RDATTR_ERROR, attr::FILEHANDLE]] {
        assert_eq!(client.readdir(&outer, wanted).await?.len(), 2);
    }
    // To leave it out would tell a backup that it has been deleted.
    assert_eq!(names(&client, &outer).await.status(), Status::DELAY);
    assert_eq!(client.lookup(&outer, "point").await.status(), Status::DELAY);
    let _disk = Mount::tmpfs(server.path("outer/point"));
    let point = client.lookup(&outer, "point").await?;
    client.mkdir(&point, "made", 0o755).await?;
    assert!(server.path("outer/point/made").exists());
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_bound_file_is_listed_and_with_crossmnt_used() -> Result<()> {
    let mut server = serve_as_root(&format!("$ -{OPEN},fsid=0 127.0.0.1(crossmnt) 127.0.0.2"));
    let elsewhere = Storage::with(StorageKind::Tmpfs, "", |top| {
        fs::write(top.join("far"), "far").unwrap()
    });
    server.write_file("near", "near");
    let sources = [
        server.path("near"),
        elsewhere.path().join("far"),
        "/dev/null".into(),
    ];
    let _mounts = [("a", 0), ("b", 1), ("c", 2)].map(|(name, source)| {
        server.write_file(name, "covered");
        Mount::on_file(&sources[source], server.path(name))
    });
    let (one, two) = (server.client_at(1).await, server.client_at(2).await);
    for client in [&one, &two] {
        assert_eq!(
            names(client, &client.root().await?).await?,
            ["a", "b", "c", "near"]
        );
        assert_eq!(
            read(client, &client.lookup_path("c").await?).await.status(),
            Status::ACCESS
        );
    }
    assert_eq!(
        read(&two, &two.lookup_path("a").await?).await.status(),
        Status::ACCESS
    );
    assert_eq!(read(&one, &one.lookup_path("a").await?).await?, "near");

    let mut owner = one.open_owner("writer");
    let file = owner
        .open(&one.root().await?, "b", Open::write().create(0o644))
        .await?;
    one.write(&file.handle, file.stateid, 0, "b", Stability::FileSync)
        .await?;
    owner.close(&file).await?;
    assert_eq!(fs::read(&sources[1]).unwrap(), b"bar");
    server.restart();
    assert_eq!(
        status_of(&server.client(1).await, &file.handle).await,
        Status::OK
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn only_a_clone_that_comes_later_is_refused() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = serve_as_root(&line(&disk.path(), "mp"));
    let client = server.client(1).await;
    let root = find(&client, &disk.path()).await?;
    disk.sync();
    let clone = disk.cloned();
    server.reload(&(line(&clone.path(), "mp") + &line(&disk.path(), "mp")));
    server.wait_for_log("give each its own `fsid=`");
    for name in ["after a reload", "after a restart"] {
        let client = server.client(1).await;
        assert_eq!(find(&client, &clone.path()).await.status(), Status::NOENT);
        client.mkdir(&root, name, 0o755).await?;
        assert!(disk.path().join(name).exists());
        server.restart();
    }

    run(Command::new("umount").arg("--lazy").arg(disk.path()));
    server.restart();
    assert_eq!(
        status_of(&server.client(1).await, &root).await,
        Status::DELAY
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_read_only_or_noexec_view_costs_the_real_directory_nothing() -> Result<()> {
    let mut server = serve_as_root("");
    server.make_directories("real");
    server.write_file("real/file", "text");
    let real = server.path("real");
    let _view = Mount::new(
        &["-o", "bind,ro,noexec", real.to_str().unwrap()],
        server.path("view"),
    );
    server.reload(&format!("$/view *({OPEN})\n$/real *({OPEN})"));
    let client = server.client(1).await;
    let (view, real) = (
        walk(&server, &client, "view").await?,
        walk(&server, &client, "real").await?,
    );
    let (mut reader, mut writer) = (client.open_owner("reader"), client.open_owner("writer"));
    let viewed = reader.open(&view, "file", Open::read()).await?;
    assert_eq!(read(&client, &viewed.handle).await?, "text");

    let file = writer.open(&real, "file", Open::write()).await?;
    client
        .write(&file.handle, file.stateid, 0, "n", Stability::FileSync)
        .await?;
    assert_eq!(
        reader.open(&view, "file", Open::write()).await.status(),
        Status::ROFS
    );
    writer.close(&file).await?;
    assert_eq!(read(&client, &viewed.handle).await?, "next");
    client.remove(&real, "file").await?;
    reader.close(&viewed).await
}
