//! Very many clients at once.

use anyhow::{Context, Result};
use nfs4_client::{Open, OpenFile, OpenOwner};

use super::{Endpoint, MemoryLog, PER_DIRECTORY, Row, Setup, Testbed, Tree, for_each};
use crate::servers::nfs4d::Durability;

pub(super) const CLIENTS: usize = 10_000;

/// A client, and the file that it has open.
pub(super) struct ClientWithFile {
    pub(super) owner: OpenOwner,
    pub(super) file: OpenFile,
}

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let count = setup.shrunk(CLIENTS);
    let testbed = Testbed::start(setup, count, Durability::Sync)?;
    let (_client, tree) = testbed.fill(count, PER_DIRECTORY).await?;
    let mut log = MemoryLog::start(&testbed.server, count)?;
    for (joined, left) in [
        ("connected", "destroyed"),
        ("connected again", "destroyed again"),
    ] {
        let holders = join_all(testbed.endpoint, &tree).await?;
        log.sample(joined, holders.len())?;
        let leaving = for_each(holders.into_iter(), ClientWithFile::leave);
        leaving.await.context("a client cannot leave")?;
        // No reply tells when the server has seen the last connections close.
        tokio::time::sleep(setup.round).await;
        log.sample(left, 0)?;
    }
    Ok(log.rows)
}

/// One client for each file.
pub(super) async fn join_all(endpoint: Endpoint, tree: &Tree) -> Result<Vec<ClientWithFile>> {
    let tree = tree.clone();
    for_each(0..tree.files, async move |index| {
        let joined = ClientWithFile::join(endpoint, &tree, index).await;
        joined.with_context(|| format!("client {index} cannot join"))
    })
    .await
}

impl ClientWithFile {
    pub(super) async fn join(endpoint: Endpoint, tree: &Tree, file: usize) -> Result<Self> {
        let mut owner = endpoint.connect().await?.open_owner("member");
        let (directory, name) = tree.directory_and_name(file);
        let file = owner.open(directory, name, Open::read_write()).await?;
        Ok(Self { owner, file })
    }

    pub(super) async fn leave(mut self) -> Result<()> {
        self.owner.close(&self.file).await?;
        self.owner.client.destroy().await?;
        self.owner.client.connection().close().await;
        Ok(())
    }
}
