//! What the tests of the grace period have in common.

use nfs4_client::{ClientOptions, Open, OpenFile, Result};
use nfs4_tests::{Server, Setup, StatefulClient};
use nfs4_wire::LockType::Write;
use nfs4_wire::{Attributes, Stability};

/// A server with the files `file` and `other`.
pub fn start(setup: Setup) -> Server {
    let server = setup.start();
    for name in ["file", "other"] {
        server.write_file(name, "before");
    }
    server
}

pub fn stop_and_start(server: &mut Server) {
    assert!(server.stop().success());
    server.restart();
}

pub async fn newcomer(server: &Server, minor: u32) -> Result<StatefulClient> {
    StatefulClient::new(server.client(minor).await).await
}

pub async fn with_callbacks(server: &Server, minor: u32) -> Result<StatefulClient> {
    StatefulClient::connect(server, ClientOptions::minor(minor).with_callbacks()).await
}

/// Has `file` open, with a write lock on its first ten bytes.
pub async fn locker(server: &Server, minor: u32) -> Result<StatefulClient> {
    let mut holder = StatefulClient::with_open_file(server, minor).await?;
    holder.lock(Write, 0, 10).await?;
    Ok(holder)
}

pub async fn open_by_name(
    stateful: &mut StatefulClient,
    name: &str,
    how: Open,
) -> Result<OpenFile> {
    stateful.opener.open(&stateful.root, name, how).await
}

/// Opens a file, writes, locks and closes it, and renames and removes it.
pub async fn work_on(stateful: &mut StatefulClient, name: &str) -> Result<()> {
    let file = open_by_name(stateful, name, Open::read_write().create(0o644)).await?;
    let StatefulClient {
        client,
        root,
        opener,
        ..
    } = stateful;
    (client.write(&file.handle, file.stateid, 0, "new", Stability::FileSync)).await?;
    let mut locker = client.lock_owner(format!("of {name}"));
    locker.lock(opener, &file, Write, 0, 1).await?;
    opener.close(&file).await?;
    client.rename(root, name, root, "renamed").await?;
    client.remove(root, "renamed").await.map(drop)
}

pub fn mode(mode: u32) -> Attributes {
    Attributes {
        mode: Some(mode),
        ..Attributes::default()
    }
}
