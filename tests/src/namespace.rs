//! Serving an exports table, and finding the way through it as a client.

use nfs4_client::{Client, Result, op};
use nfs4_wire::{FileHandle, Op, attr};

use crate::{Server, Setup};

/// Serves `table`, in which `$` is a directory that holds `directories`.
pub fn serve(directories: &[&str], table: &str) -> Server {
    let mut server = Setup::default().exports("").start();
    directories
        .iter()
        .for_each(|path| server.make_directories(path));
    server.reload(table);
    server
}

/// Goes from the pseudo root to a path in the server's directory.
pub async fn walk(server: &Server, client: &Client, path: &str) -> Result<FileHandle> {
    client
        .lookup_path(server.path(path).to_str().unwrap())
        .await
}

pub async fn names(client: &Client, directory: &FileHandle) -> Result<Vec<String>> {
    let entries = client
        .readdir(directory, &[attr::TYPE, attr::FILEHANDLE])
        .await?;
    let mut names: Vec<_> = entries
        .iter()
        .map(|entry| String::from_utf8_lossy(&entry.name).into_owned())
        .collect();
    names.sort();
    Ok(names)
}

pub async fn parent(client: &Client, directory: &FileHandle) -> Result<FileHandle> {
    client
        .run([op::put_fh(directory), Op::LookupP, Op::GetFh])
        .await?
        .handle()
}
