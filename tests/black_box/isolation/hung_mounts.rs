//! A mount or an export that hangs holds up no request for the directories around it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nfs4_client::{Result, op};
use nfs4_tests::{Mount, Setup, Storage, StorageKind, in_time};
use nfs4_wire::{Bitmap, Op, ReadDirArgs, attr};
use tokio::task::JoinSet;

#[tokio::test]
#[ignore = "needs root"]
async fn a_hung_mount_leaves_workers_for_the_export_around_it() -> Result<()> {
    others_are_served("$ 127.0.0.1(rw,insecure,crossmnt)").await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_hung_mount_that_is_not_served_leaves_workers_too() -> Result<()> {
    others_are_served("$ 127.0.0.1(rw,insecure)").await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_hung_export_leaves_workers_for_the_one_around_it() -> Result<()> {
    others_are_served("$ 127.0.0.1(rw,insecure)\n$/inner 127.0.0.1(rw,insecure,fsid=7)").await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_hung_export_leaves_workers_for_the_pseudo_directories() -> Result<()> {
    others_are_served("$/sound 127.0.0.1(rw,insecure)\n$/inner 127.0.0.1(rw,insecure,fsid=7)").await
}

/// Looks up and lists `inner` more often than there are workers, while its daemon is stopped.
async fn others_are_served(table: &str) -> Result<()> {
    const WORKERS: usize = 12;
    let options = "attr_timeout=0,entry_timeout=0";
    let storage = Storage::with(StorageKind::Bindfs, options, |_| ());
    let setup = Setup::privileged().flag("--limit", &format!("workers={WORKERS}"));
    let home = tempfile::tempdir().unwrap();
    let top = home.path();
    fs::set_permissions(top, Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(top.join("sound")).unwrap();
    let source = storage.path().display().to_string();
    let _inner = Mount::new(&["--bind", &source], top.join("inner"));
    let server = setup
        .exports(&table.replace('$', top.to_str().unwrap()))
        .start();
    let client = server.client(1).await;
    let directory = client.lookup_path(top.to_str().unwrap()).await?;
    let list = Op::from(ReadDirArgs {
        cookie: 0,
        verifier: Default::default(),
        dir_count: 4096,
        max_count: 4096,
        request: Bitmap::of(&[attr::SIZE, attr::RDATTR_ERROR]),
    });

    let paused = storage.pause();
    let mut waiting = JoinSet::new();
    for _ in 0..WORKERS {
        for op in [op::lookup("inner"), list.clone()] {
            let (sender, put) = (server.client(1).await, op::put_fh(&directory));
            let connection = sender.connection().clone();
            waiting.spawn(async move { sender.compound([put, op]).await.map(drop) });
            tokio::task::yield_now().await;
            // Requests are read in order.
            connection.null().await?;
        }
    }
    let listing = in_time("READDIR", client.readdir(&directory, &[attr::SIZE])).await?;
    assert_eq!(listing.len(), 2);
    drop(paused);
    waiting.join_all().await.into_iter().collect()
}
