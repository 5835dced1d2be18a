//! Copying very many small files through the server.

use std::fs;

use anyhow::{Context, Result, ensure};
use nfs4_client::{Client, Open};
use nfs4_wire::Stability;

use super::{MemoryLog, PER_DIRECTORY, Row, Setup, Testbed, Tree, for_each};
use crate::retry::retry;
use crate::servers::nfs4d::Durability;

const FILES: usize = 1_000_000;
const FILE_BYTES: usize = 1024;

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let tenth = setup.shrunk(FILES / 10);
    let files = tenth * 10;
    let testbed = Testbed::start(setup, files, Durability::Async)?;
    let (client, root) = testbed.endpoint.connect_to_root().await?;
    let mut directories = Vec::new();
    for index in 0..files.div_ceil(PER_DIRECTORY) {
        directories.push(client.mkdir(&root, index.to_string(), 0o755).await?);
    }
    let tree = Tree {
        files,
        per_directory: PER_DIRECTORY,
        directories: directories.into(),
    };
    let mut log = MemoryLog::start(&testbed.server, files)?;
    for part in 1..=10 {
        let (client, tree, end) = (client.clone(), tree.clone(), part * tenth);
        for_each(end - tenth..end, async move |file| {
            let copied = copy(&client, &tree, file).await;
            copied.with_context(|| format!("cannot copy file {file}"))
        })
        .await?;
        log.sample(&format!("{part}0%"), end)?;

        let file = fastrand::usize(end - tenth..end);
        let path = format!("{}/{file}", file / PER_DIRECTORY);
        let stored = fs::read(testbed.scratch.export().join(&path))?;
        ensure!(stored == contents(file), "{path} is not what was written");
    }
    Ok(log.rows)
}

async fn copy(client: &Client, tree: &Tree, number: usize) -> Result<()> {
    let (directory, name) = tree.directory_and_name(number);
    let mut owner = client.open_owner("copier");
    let file = retry!(owner.open(directory, &name, Open::write().create_new(0o644)))?;
    let (handle, stateid) = (&file.handle, file.stateid);
    let written = retry!(client.write(handle, stateid, 0, contents(number), Stability::Unstable))?;
    let count = written.count as usize;
    ensure!(
        count == FILE_BYTES,
        "the server wrote {count} of {FILE_BYTES} bytes"
    );
    Ok(owner.close(&file).await?)
}

fn contents(file: usize) -> Vec<u8> {
    let mut data = vec![0; FILE_BYTES];
    fastrand::Rng::with_seed(file as u64).fill(&mut data);
    data
}
