//! The exports table: options, client rules, paths, mounts, referrals and reloads.

mod absent_disks;
mod check;
mod exports_file;
mod mounts;
mod name_service;
mod namespace;
mod options;
mod paths;
mod referrals;
mod watching;

use std::path::Path;

use nfs4_client::{Client, Outcome, Result};
use nfs4_tests::{Server, Setup, eventually};
use nfs4_wire::{FileHandle, StateId, Status, attr};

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

async fn wait_for_status(wanted: Status, client: &Client, file: &FileHandle) -> Result<()> {
    let what = format!("{wanted:?}");
    eventually(&what, async || Ok(status_of(client, file).await == wanted)).await
}

async fn find(client: &Client, path: &Path) -> Result<FileHandle> {
    client.lookup_path(path.to_str().unwrap()).await
}

async fn read(client: &Client, file: &FileHandle) -> Result<bytes::Bytes> {
    Ok(client.read(file, StateId::ANONYMOUS, 0, 100).await?.data)
}
