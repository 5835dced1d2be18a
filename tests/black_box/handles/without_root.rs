//! Handles of a server with few capabilities or none, on each kind of file system.

use std::fs;
use std::path::Path;
use std::process::Command;

use nfs4_client::{Open, Outcome, Result, op};
use nfs4_tests::{Disk, FileSystem, Mount, Server, Setup, eventually, run, sized};
use nfs4_wire::{Bitmap, ReadDirArgs, ReadDirResult, Stability, StateId, Status, attr};

const DOCKER: &str = "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap";

fn with_capabilities(set: &str) -> Setup {
    let wrapper = ["setpriv", "--inh-caps=-all", "--bounding-set", set];
    Setup {
        wrapper: wrapper.map(String::from).into(),
        ..Setup::privileged()
    }
}

async fn serves_in_each_confinement(top: &Path) -> Result<()> {
    for directory in top.ancestors().take(2) {
        run(Command::new("chmod").arg("a+rx").arg(directory));
    }
    let ordinary = Setup {
        user: Some(4000),
        ..Setup::default()
    };
    for (name, setup) in [
        ("user", ordinary),
        ("bare", with_capabilities("-all")),
        ("docker", with_capabilities(DOCKER)),
    ] {
        handles_follow_local_renames(
            Setup {
                export: top.join(name),
                ..setup
            }
            .start(),
        )
        .await?;
    }
    Ok(())
}

async fn handles_follow_local_renames(mut server: Server) -> Result<()> {
    server.make_directories("a/b");
    server.make_directories("elsewhere");
    let client = server.client(1).await;
    let b = client.lookup_path("a/b").await?;
    let mut owner = client.open_owner("owner");
    let mut handles = Vec::new();
    for name in ["stays", "moves", "goes"] {
        let file = owner
            .open(&b, name, Open::read_write().create(0o444))
            .await?;
        client
            .write(&file.handle, file.stateid, 0, name, Stability::FileSync)
            .await?;
        owner.close(&file).await?;
        handles.push(file.handle);
    }
    client.destroy().await?;

    server.kill();
    fs::rename(server.path("a/b/moves"), server.path("elsewhere/moved")).unwrap();
    fs::remove_file(server.path("a/b/goes")).unwrap();
    fs::rename(server.path("a"), server.path("elsewhere/z")).unwrap();
    server.restart();
    let client = server.client(1).await;
    let read = async |index: usize| {
        client
            .read(&handles[index], StateId::ANONYMOUS, 0, 10)
            .await
    };
    assert_eq!(read(0).await?.data, "stays");
    assert_eq!(read(1).await?.data, "moves");
    assert_eq!(read(2).await.status(), Status::STALE);
    client.mkdir(&b, "made", 0o755).await?;
    assert!(server.path("elsewhere/z/b/made").is_dir());
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_ext4_xfs_and_btrfs() -> Result<()> {
    for file_system in [FileSystem::Ext4, FileSystem::Xfs, FileSystem::Btrfs] {
        serves_in_each_confinement(&Disk::new(file_system).path()).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_tmpfs() -> Result<()> {
    let home = tempfile::tempdir().unwrap();
    let _mount = Mount::tmpfs(home.path().join("top"));
    serves_in_each_confinement(&home.path().join("top")).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_overlayfs() -> Result<()> {
    let home = tempfile::tempdir().unwrap();
    let [lower, upper, work, top] =
        ["lower", "upper", "work", "top"].map(|name| home.path().join(name));
    for directory in [&lower.join("merged"), &upper.join("merged"), &work] {
        fs::create_dir_all(directory).unwrap();
    }
    let count = sized(300, 5000);
    for number in 0..count {
        let layer = if number % 2 == 0 { &lower } else { &upper };
        fs::write(layer.join(format!("merged/{number}")), "lower").unwrap();
    }
    let layers = format!(
        "lowerdir={},upperdir={},workdir={}",
        lower.display(),
        upper.display(),
        work.display()
    );
    let _mount = Mount::new(&["-t", "overlay", "-o", &layers, "overlay"], top.clone());
    serves_in_each_confinement(&top).await?;

    let mut server = Setup {
        export: top.join("merged"),
        ..with_capabilities(DOCKER).options("async")
    }
    .start();
    let client = server.client(1).await;
    let copied_up = client.lookup_path("0").await?;
    client.read(&copied_up, StateId::ANONYMOUS, 0, 10).await?;
    client
        .write(
            &copied_up,
            StateId::ANONYMOUS,
            0,
            "upper",
            Stability::FileSync,
        )
        .await?;
    server.restart();
    let client = server.client(1).await;
    assert_eq!(
        client
            .read(&copied_up, StateId::ANONYMOUS, 0, 10)
            .await?
            .data,
        "upper"
    );

    let (root, mut cookie, mut removed) = (client.root().await?, 0, 0);
    loop {
        let page = ReadDirArgs {
            cookie,
            verifier: [0; 8],
            dir_count: 2048,
            max_count: 2048,
            request: Bitmap::EMPTY,
        };
        let reply = client.run([op::put_fh(&root), page.into()]).await?;
        let page = reply.get::<ReadDirResult>()?;
        for entry in &page.entries {
            client.remove(&root, &entry.name).await?;
            (cookie, removed) = (entry.cookie, removed + 1);
        }
        if page.eof {
            break;
        }
    }
    assert_eq!(removed, count);
    Ok(())
}

/// A directory that cannot be listed hides its files from a search, so only the index finds them.
#[tokio::test]
#[ignore = "needs root"]
async fn the_index_outlasts_a_crash_and_a_damaged_one_is_left_alone() -> Result<()> {
    let mut server = Setup {
        user: Some(4000),
        ..Setup::default()
    }
    .start();
    server.make_directories("unlisted/dir");
    server.make_directories("listed");
    server.chmod("unlisted", 0o111);
    let client = server.client(1).await;
    let (listed, hidden) = (
        client.lookup_path("listed").await?,
        client.lookup_path("unlisted/dir").await?,
    );
    let index = server.setup.state_dir.join("names.redb");
    server.stop();
    for _ in 0..2 {
        server.restart();
        server
            .client(1)
            .await
            .getattr(&hidden, &[attr::TYPE])
            .await?;
    }

    server.kill();
    fs::write(&index, "not an index").unwrap();
    server.restart();
    server
        .client(1)
        .await
        .getattr(&listed, &[attr::TYPE])
        .await?;
    eventually("a warning", async || {
        Ok(server.log().contains("safe to delete"))
    })
    .await?;
    assert_eq!(fs::read(&index).unwrap(), b"not an index");
    Ok(())
}
