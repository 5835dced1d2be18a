//! Clients and local programs that use the same files.

mod change_attribute;
mod delegated_files;
mod locks;
mod open_files;
mod reloads;

use nfs4_client::{Client, OpenFile, Result};
use nfs4_tests::{Server, descriptors_under};
use nfs4_wire::Stability;
use nix::fcntl::OFlag;

fn has_writer(server: &Server) -> bool {
    let held = descriptors_under(server, &server.path(""));
    held.iter()
        .any(|(_, flags)| flags.intersects(OFlag::O_RDWR | OFlag::O_WRONLY))
}

async fn write(client: &Client, file: &OpenFile, text: &'static str) -> Result<()> {
    let written = client.write(&file.handle, file.stateid, 0, text, Stability::Unstable);
    written.await.map(drop)
}

async fn read(client: &Client, file: &OpenFile) -> Result<bytes::Bytes> {
    Ok(client.read(&file.handle, file.stateid, 0, 100).await?.data)
}
