//! A line has the path that its file had at the time, and the lines replay in their order.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nfs4_client::{Open, Result, op};
use nfs4_tests::{Disk, FileSystem, Fixture, Mount, Server, Setup, eventually, sized};
use nfs4_wire::{Attributes, FileHandle, OpenClaim, Status, attr};
use serde_json::Value;

use super::{AuditFile, text};

fn private() -> Attributes {
    Attributes {
        mode: Some(0o600),
        ..Attributes::default()
    }
}

/// Panics at a line that does not follow from those before it.
fn replay(lines: &[Value]) -> BTreeSet<PathBuf> {
    let mut names = BTreeSet::from([PathBuf::from("$")]);
    for line in lines.iter().filter(|it| it["status"] == "OK") {
        let path = Path::new(text(line, "path"));
        let follows = match text(line, "operation") {
            "create" | "link" => {
                names.contains(path.parent().unwrap()) && names.insert(path.into())
            }
            "remove" => names.remove(path) && !names.iter().any(|it| it.starts_with(path)),
            "rename" => {
                let (to, exists) = (Path::new(text(line, "to")), names.contains(path));
                let is_free = !names.iter().any(|it| it.parent() == Some(to));
                let moved = |old: PathBuf| match old.strip_prefix(path) {
                    Ok(rest) => to.iter().chain(rest).collect(),
                    Err(_) => old,
                };
                names = names.into_iter().map(moved).collect();
                exists && is_free && names.contains(to.parent().unwrap())
            }
            _ => true,
        };
        assert!(follows, "{line} does not follow from {names:?}");
    }
    names
}

fn names_under(directory: &Path, shown: PathBuf) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let below = entries.flat_map(|it| names_under(&it.path(), shown.join(it.file_name())));
    below.chain([shown.clone()]).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_changes_beneath_a_moving_directory_replay() -> Result<()> {
    let log = AuditFile::new();
    let server = log.flag(Setup::default().options("async")).start();
    let client = server.client(1).await;
    let root = client.root().await?;
    let top = client.mkdir(&root, "0", 0o777).await?;
    let inner = client.mkdir(&top, "inner", 0o777).await?;
    let mut racers = Vec::new();
    for seed in 0..4 {
        let (client, places) = (server.client(1).await, [top.clone(), inner.clone()]);
        racers.push(tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut pick = || (&places[random.usize(..2)], [random.u8(b'a'..b'c')]);
            for step in 0..sized(300, 10_000) {
                let ((directory, name), (other, other_name)) = (pick(), pick());
                let _ = match step % 3 {
                    0 => client.symlink(directory, name, "text").await.map(drop),
                    1 => (client.rename(directory, name, other, other_name).await).map(drop),
                    _ => client.remove(directory, name).await.map(drop),
                };
            }
        }));
    }
    let mut number = 0;
    while !racers.iter().all(|it| it.is_finished()) {
        let [old, new] = [number, number + 1].map(|it| it.to_string());
        client.rename(&root, old, &root, new).await?;
        number += 1;
    }
    let held = names_under(&server.setup.export, "$".into());
    assert_eq!(replay(&log.lines(&server).await?), held);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_changes_of_directories_and_their_entries_replay() -> Result<()> {
    let log = AuditFile::new();
    let server = log.flag(Setup::default().options("async")).start();
    let mut racers = Vec::new();
    for seed in 0..4 {
        let client = server.client(1).await;
        let root = client.root().await?;
        racers.push(tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..sized(300, 10_000) {
                let [name, other] = [(); 2].map(|()| ["d", "e"][random.usize(..2)]);
                match random.u8(..5) {
                    0 => _ = client.mkdir(&root, name, 0o777).await,
                    1 => _ = client.remove(&root, name).await,
                    2 => _ = client.rename(&root, name, &root, other).await,
                    _ => {
                        let Ok(directory) = client.lookup_path(name).await else {
                            continue;
                        };
                        let _ = client.symlink(&directory, "f", "text").await;
                        let _ = client.remove(&directory, "f").await;
                    }
                }
            }
        }));
    }
    for racer in racers {
        racer.await.unwrap();
    }
    let held = names_under(&server.setup.export, "$".into());
    assert_eq!(replay(&log.lines(&server).await?), held);
    Ok(())
}

#[tokio::test]
async fn a_path_follows_renames_by_clients_and_by_local_programs() -> Result<()> {
    let log = AuditFile::new();
    let fixture = Fixture::with(log.flag(Setup::default().options("async")), 1).await?;
    let (client, root, server) = (&fixture.client, &fixture.root, &fixture.server);
    let inner = client.mkdir(&fixture.dir, "inner", 0o777).await?;
    let file = client.create_file(&inner, "file", 0o644).await?;
    fs::rename(server.path("dir"), server.path("local")).unwrap();
    client.symlink(&inner, "first", "text").await?;
    for _ in 0..50 {
        let _ = client.remove(&inner, "absent").await;
    }
    client.rename(root, "local", root, "remote").await?;
    client.remove(&inner, "first").await?;
    let mut owner = client.open_owner("a");
    owner
        .open_claim(&file, OpenClaim::Fh, Open::write())
        .await?;
    client.remove(&inner, "file").await?;
    client.setattr(&file, &private()).await?;

    let mut summary = log.summary(server).await?;
    summary.dedup();
    let expected = [
        "create $/dir/inner OK",
        "create $/dir/inner/file OK",
        "create $/local/inner/first OK",
        "remove $/local/inner/absent NOENT",
        "rename $/local OK",
        "remove $/remote/inner/first OK",
        "open $/remote/inner/file OK",
        "remove $/remote/inner/file OK",
        "setattr $/remote/inner/file OK",
    ];
    assert_eq!(summary, expected);
    Ok(())
}

/// Under load a search can outlast a request, and then goes on in the next.
async fn assert_is_found(
    log: &AuditFile,
    server: &Server,
    file: &FileHandle,
    path: &str,
) -> Result<()> {
    let client = server.client(1).await;
    eventually("a path", async || {
        client.setattr(file, &private()).await?;
        let line = log.lines(server).await?.pop().unwrap();
        assert!(line["path"] == path || line["inode"].is_u64(), "{line}");
        Ok(line["path"] == path)
    })
    .await
}

/// As git does with each object.
#[tokio::test]
async fn a_file_that_has_lost_its_first_name_is_shown_by_another() -> Result<()> {
    let log = AuditFile::new();
    let fixture = Fixture::with(log.flag(Setup::default()), 1).await?;
    let (client, root) = (&fixture.client, &fixture.root);
    let (_owner, file) = fixture.open("a", "file", Open::read()).await?;
    client.link(&file.handle, &fixture.dir, "final").await?;
    client.remove(root, "file").await?;
    assert_is_found(&log, &fixture.server, &file.handle, "$/dir/final").await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_file_that_is_known_only_by_its_handle_is_found() -> Result<()> {
    for setup in [Setup::privileged(), Setup::unprivileged()] {
        let (log, disk) = (AuditFile::new(), Disk::new(FileSystem::Ext4));
        let export = disk.path().join("export");
        let mut server = log.flag(Setup { export, ..setup }).start();
        server.make_directories("a/b");
        server.write_file("a/b/file", "");
        let file = server.client(0).await.lookup_path("a/b/file").await?;
        assert!(server.stop().success());
        disk.remount();
        server.restart();
        // The name index has it, so the first request needs no search.
        let client = server.client(1).await;
        client.setattr(&file, &private()).await?;
        client.link(&file, &client.root().await?, "link").await?;
        let lines = log.lines(&server).await?;
        assert_eq!(lines[0]["path"], "$/a/b/file");
        assert_eq!(lines[1]["source"], "$/a/b/file");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn lines_name_the_export_in_nested_mounts_and_exports() -> Result<()> {
    let log = AuditFile::new();
    let mut server = log.flag(Setup::privileged()).exports("").start();
    server.make_directories("inner");
    server.make_directories("away");
    let _mount = Mount::tmpfs(server.path("mount"));
    let rule = "127.0.0.1(rw,insecure,no_root_squash";
    server.reload(&format!(
        "$ {rule},crossmnt)\n$/inner {rule})\n$/away {rule},refer=/there@192.0.2.1)"
    ));
    let client = server.client(1).await;
    for name in ["mount", "inner"] {
        let directory = client
            .lookup_path(server.path(name).to_str().unwrap())
            .await?;
        client.mkdir(&directory, "made", 0o755).await?;
    }
    let top = client
        .lookup_path(server.path("").to_str().unwrap())
        .await?;
    let [enter, remove] = [op::lookup("away"), op::remove("x")];
    let moved = client.compound([op::put_fh(&top), enter, remove]).await?;
    assert_eq!(moved.status, Status::MOVED);
    let _ = client.mkdir(&client.root().await?, "outside", 0o755).await;

    let lines = log.lines(&server).await?;
    let shown = lines
        .iter()
        .map(|it| (text(it, "path"), it["export"].as_str()));
    let expected = [
        ("$/mount/made", Some("$")),
        ("$/inner/made", Some("$/inner")),
        ("/outside", None),
    ];
    assert_eq!(Vec::from_iter(shown), expected);
    Ok(())
}

#[tokio::test]
async fn a_name_that_is_too_deep_for_a_path_has_its_directory_s_inode() -> Result<()> {
    let log = AuditFile::new();
    let server = log.flag(Setup::default().options("async")).start();
    let client = server.client(1).await;
    let mut directory = client.root().await?;
    for _ in 0..17 {
        directory = client.mkdir(&directory, [b'x'; 255], 0o755).await?;
    }
    client.mkdir(&directory, "deep", 0o755).await?;
    let inode = client.getattr(&directory, &[attr::FILEID]).await?.fileid;
    let line = log.lines(&server).await?.pop().unwrap();
    assert!(line["path"].is_null() && line["name"] == "deep", "{line}");
    assert_eq!(line["inode"].as_u64(), inode);
    client
        .rename(&directory, "deep", &directory, "moved")
        .await?;
    let line = log.lines(&server).await?.pop().unwrap();
    assert!(line["to"].is_null() && line["to_name"] == "moved", "{line}");
    assert_eq!(line["to_inode"].as_u64(), inode);
    Ok(())
}
