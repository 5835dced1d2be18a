//! While an export's disk is unmounted, its clients wait and keep their state.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nfs4_client::{Client, Open, Outcome, Result, op};
use nfs4_tests::{
    LocalProgram, Mount, Setup, StatefulClient, Storage, StorageKind, descriptors_under,
    eventually, names, run, walk,
};
use nfs4_wire::LockType::Write;
use nfs4_wire::{DelegationType, Op, OpenClaim, Stability, Status, attr};

use super::{OPEN, find, line, read, serve_as_root, status_of, wait_for_status};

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
            Ok(descriptors_under(&server, &disk.path()).is_empty())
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
    wait_for_status(Status::OK, &client, &root).await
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
    wait_for_status(Status::OK, &client, &root).await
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
    wait_for_status(Status::DELAY, &client, &replaced).await?;
    wait_for_status(Status::DELAY, &client, &dropped).await?;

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
    let mut stateful = StatefulClient::with_open_file(&server, 1).await?;
    stateful.lock(Write, 0, 1).await?;
    let (client, file) = (&stateful.client, stateful.file());
    let write = async || {
        client
            .write(&file.handle, file.stateid, 0, "x", Stability::Unstable)
            .await
    };
    write().await?;

    run(Command::new("umount").arg("--lazy").arg(disk.path()));
    wait_for_status(Status::DELAY, client, &file.handle).await?;
    // The paths of a detached mount's files start at its root.
    eventually("no descriptor", async || {
        Ok(descriptors_under(&server, Path::new("/file")).is_empty())
    })
    .await?;
    disk.mount();
    wait_for_status(Status::OK, client, &file.handle).await?;
    write().await?;
    let is_locked = || LocalProgram::at(&disk.path().join("file")).finds_locked(0, 1);
    eventually("the mirrored lock", async || Ok(is_locked())).await?;
    stateful.unlock(0, 1).await?;
    stateful.close().await
}

#[tokio::test]
#[ignore = "needs root"]
async fn state_is_reclaimed_while_its_disk_is_away() -> Result<()> {
    for minor in [0, 1] {
        let mut disk = Storage::with(StorageKind::Ext4, "", |top| {
            fs::write(top.join("file"), "").unwrap()
        });
        let mut server = serve_as_root(&line(&disk.path(), "mp,fsid=0"));
        let mut stateful = StatefulClient::with_open_file(&server, minor).await?;
        stateful.lock(Write, 0, 1).await?;
        server.kill();
        disk.unmount();
        server.restart();

        let options = stateful.client.options().clone().reclaiming();
        let client = Client::connect(server.address(), options).await?;
        client
            .run([Op::PutRootFh, op::getattr(&[attr::LEASE_TIME])])
            .await?;
        assert_eq!(client.root().await.status(), Status::DELAY);
        let (mut opener, mut locker) = (client.open_owner("opener"), client.lock_owner("locker"));
        let file = opener
            .reclaim(&stateful.file().handle, Open::read_write())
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
    let stateful = StatefulClient::with_delegation(&server, 1, Open::read_write()).await?;
    server.kill();
    disk.unmount();
    server.restart();

    let options = stateful.client.options().clone().reclaiming();
    let client = Client::connect(server.address(), options).await?;
    let (handle, claim) = (
        &stateful.file().handle,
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
    let stateful = StatefulClient::with_open_file(&server, 1).await?;
    server.kill();
    disk.unmount();
    server.restart();

    let options = stateful.client.options().clone().reclaiming();
    let client = Client::connect(server.address(), options).await?;
    let stranger = client.as_user(4000, 4000);
    let mut opener = stranger.open_owner("opener");
    let file = opener
        .reclaim(&stateful.file().handle, Open::read_write())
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
    // A listing without the absent export would tell a backup that the export has been deleted.
    assert_eq!(names(&client, &outer).await.status(), Status::DELAY);
    assert_eq!(client.lookup(&outer, "point").await.status(), Status::DELAY);
    let _disk = Mount::tmpfs(server.path("outer/point"));
    let point = client.lookup(&outer, "point").await?;
    client.mkdir(&point, "made", 0o755).await?;
    assert!(server.path("outer/point/made").exists());
    Ok(())
}
