//! Mounts, subvolumes, clones and disks that come back under another number.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{
    Disk, FileSystem, Mount, Server, Setup, Storage, StorageKind, eventually, names, parent, run,
    walk,
};
use nfs4_wire::{Stability, Status, attr};

use super::{OPEN, find, line, read, serve_as_root, status_of};

const IDENTITY: [u32; 3] = [attr::FSID, attr::FILEID, attr::FILEHANDLE];

fn serve(table: &str) -> Server {
    Setup::privileged().exports(table).start()
}

fn on_disk(disk: &Disk, setup: Setup) -> Server {
    Setup {
        export: disk.path().join("export"),
        ..setup
    }
    .start()
}

#[tokio::test]
#[ignore = "needs root"]
async fn only_crossmnt_leads_into_a_mount() -> Result<()> {
    let mut server = serve("$ -rw,insecure,no_root_squash,fsid=0 127.0.0.1(crossmnt) 127.0.0.2");
    server.make_directories("a/mount point");
    let covered = server.path("a/mount point").metadata().unwrap().ino();
    let _mounts = [
        Mount::tmpfs(server.path("a/mount point")),
        Mount::new(&["-t", "proc", "proc"], server.path("proc")),
    ];
    let (one, two) = (server.client_at(1).await, server.client_at(2).await);
    let (a, inside) = (
        one.lookup_path("a").await?,
        one.lookup_path("a/mount point").await?,
    );
    let made = one.mkdir(&inside, "made", 0o755).await?;
    assert_eq!(parent(&one, &made).await?, inside);
    assert_eq!(parent(&one, &inside).await?, a);
    let wanted = [attr::FSID, attr::MOUNTED_ON_FILEID];
    let seen = one.getattr(&inside, &wanted).await?;
    assert_eq!(seen.mounted_on_fileid, Some(covered));
    assert_ne!(seen.fsid, one.getattr(&a, &wanted).await?.fsid);
    assert_eq!(one.readdir(&a, &wanted).await?[0].attributes, seen);
    assert!(
        names(&one, &one.lookup_path("proc").await?)
            .await?
            .is_empty()
    );

    let stand_in = two.lookup(&a, "mount point").await?;
    assert_eq!(names(&two, &a).await?, ["mount point"]);
    assert!(names(&two, &stand_in).await?.is_empty());
    assert_eq!(
        two.mkdir(&stand_in, "no", 0o755).await.status(),
        Status::ROFS
    );
    assert_eq!(parent(&two, &stand_in).await?, a);
    assert_eq!(two.getattr(&made, &IDENTITY).await.status(), Status::STALE);

    let before = one.getattr(&made, &IDENTITY).await?;
    server.kill();
    let _ = fs::remove_file(server.setup.state_dir.join("names.redb"));
    server.restart();
    assert_eq!(
        server.client(1).await.getattr(&made, &IDENTITY).await?,
        before
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_exported_mount_is_reached_through_one_that_is_not() -> Result<()> {
    let mut server = serve("");
    let _outer = Mount::tmpfs(server.path("outer"));
    let _inner = Mount::tmpfs(server.path("outer/inner"));
    server.write_file("outer/secret", "");
    server.reload("$ *(insecure,fsid=0)\n$/outer/inner *(rw,insecure,mp)");
    let client = server.client(1).await;
    let (outer, inner) = (
        client.lookup_path("outer").await?,
        client.lookup_path("outer/inner").await?,
    );
    assert_eq!(names(&client, &outer).await?, ["inner"]);
    client.mkdir(&inner, "made", 0o755).await?;
    assert_eq!(parent(&client, &inner).await?, outer);
    assert_eq!(parent(&client, &outer).await?, client.root().await?);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn one_directory_keeps_the_flags_of_each_mount_that_exports_it() -> Result<()> {
    let mut server = serve("");
    server.make_directories("real/dir");
    let real = server.path("real");
    let _view = Mount::new(
        &["-o", "bind,ro", real.to_str().unwrap()],
        server.path("view"),
    );
    server.reload("$/view *(rw,insecure)\n$/real *(rw,insecure)");
    let client = server.client(1).await;
    let (viewed, real) = (
        walk(&server, &client, "view/dir").await?,
        walk(&server, &client, "real/dir").await?,
    );
    client.mkdir(&real, "made", 0o755).await?;
    assert_eq!(
        client.mkdir(&viewed, "no", 0o755).await.status(),
        Status::ROFS
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn subvolumes_are_entered_and_their_files_are_distinct() -> Result<()> {
    for user in [None, Some(4000)] {
        let disk = Disk::new(FileSystem::Btrfs);
        run(Command::new("chmod")
            .arg("-R")
            .arg("a+rx")
            .arg(disk.path().parent().unwrap()));
        let mut server = on_disk(
            &disk,
            Setup {
                user,
                ..Setup::privileged()
            },
        );
        for subvolume in ["one", "one/two"] {
            run(Command::new("btrfs")
                .args(["subvolume", "create"])
                .arg(server.path(subvolume)));
        }
        let client = server.client(1).await;
        let (mut identities, mut files) = (HashSet::new(), Vec::new());
        for path in ["", "one", "one/two"] {
            server.make_directories(path);
            let directory = client.lookup_path(path).await?;
            files.push(client.mkdir(&directory, "made", 0o755).await?);
            for entry in client.readdir(&directory, &IDENTITY).await? {
                let fsid = entry.attributes.fsid.unwrap();
                assert!(identities.insert((fsid.major, fsid.minor, entry.attributes.fileid)));
            }
        }
        assert_eq!(identities.len(), 5);
        let mut fileids = HashSet::new();
        for path in ["", "made", "one", "one/made", "one/two"] {
            let directory = client.lookup_path(path).await?;
            let found = client
                .getattr(&directory, &[attr::FILEID, attr::MOUNTED_ON_FILEID])
                .await?;
            if matches!(path, "one" | "one/two") {
                let covered = found.mounted_on_fileid;
                assert!(!fileids.contains(&covered), "{path} looks like a loop");
            }
            fileids.insert(found.fileid);
        }
        client
            .rename(
                &client.root().await?,
                "one",
                &client.root().await?,
                "renamed",
            )
            .await?;

        let before = client.getattr(&files[2], &IDENTITY).await?;
        server.restart();
        assert_eq!(
            server.client(1).await.getattr(&files[2], &IDENTITY).await?,
            before
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_new_device_number_changes_no_handle_fsid_or_fileid() -> Result<()> {
    for file_system in [FileSystem::Ext4, FileSystem::Xfs, FileSystem::Btrfs] {
        let disk = Disk::new(file_system);
        let mut server = on_disk(&disk, Setup::privileged());
        let client = server.client(1).await;
        let made = client.mkdir(&client.root().await?, "made", 0o755).await?;
        let before = client.getattr(&made, &IDENTITY).await?;
        server.stop();
        disk.reattach();
        server.restart();
        assert_eq!(
            server.client(1).await.getattr(&made, &IDENTITY).await?,
            before
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_disk_and_its_clone_are_served_only_under_different_fsids() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    fs::create_dir(disk.path().join("dir")).unwrap();
    let clone = disk.cloned();
    let (one, other) = (
        disk.path().display().to_string(),
        clone.path().display().to_string(),
    );
    let mut server = serve(&format!(
        "$ *(insecure)\n{one} *(insecure)\n{other} *(insecure)"
    ));
    server.wait_for_log("give each its own `fsid=`");
    let client = server.client(1).await;
    assert_eq!(client.lookup_path(&one).await.status(), Status::NOENT);

    let line = |path, fsid| format!("{path} *(rw,insecure,no_root_squash,fsid={fsid})\n");
    server.reload(&(line(&one, 1) + &line(&other, 2)));
    let (original, copy) = (
        client.lookup_path(&format!("{one}/dir")).await?,
        client.lookup_path(&format!("{other}/dir")).await?,
    );
    assert_ne!(
        client.getattr(&original, &[attr::FSID]).await?,
        client.getattr(&copy, &[attr::FSID]).await?
    );
    client.mkdir(&copy, "made", 0o755).await?;
    assert!(names(&client, &original).await?.is_empty());

    server.setup.exports = Some(line(&other, 2) + &line(&one, 1));
    server.restart();
    assert_eq!(names(&server.client(1).await, &copy).await?, ["made"]);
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
