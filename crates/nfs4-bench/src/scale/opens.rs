//! Very many files open at once.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use nfs4_client::op::put_fh;
use nfs4_client::{Client, Open, Reply};
use nfs4_wire::{CloseArgs, FileHandle, Op, OpenClaim, OpenResult, StateId};

use super::Setup;
use super::memory::MemoryLog;
use super::streams::for_each;
use super::table::Row;
use super::testbed::Testbed;
use super::tree::{PER_DIRECTORY, Tree};
use crate::retry::retry;
use crate::servers::nfs4d::Durability;

pub(super) const OPENS: usize = 1_000_000;
/// As many as are sure to fit in a slot's cached reply.
const PER_COMPOUND: usize = 8;

#[derive(Clone)]
pub(super) struct OpenState {
    pub(super) handle: FileHandle,
    pub(super) stateid: StateId,
}

#[derive(Clone, Copy)]
pub(super) enum OnDelay {
    Fail,
    Retry,
}

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let count = setup.shrunk(OPENS);
    let testbed = Testbed::start(setup, count, Durability::Sync)?;
    let client = testbed.endpoint.connect().await?;
    let tree = Tree::make(&testbed, &client, count, PER_DIRECTORY).await?;
    let mut log = MemoryLog::start(&testbed.server, count)?;
    for (opened, closed) in [("open", "closed"), ("open again", "closed again")] {
        let held = open_all(&client, &tree, opened, OnDelay::Fail).await?;
        log.sample(opened, held.len())?;
        close_all(&client, held).await?;
        log.sample(closed, 0)?;
    }
    // The server refuses this if any open is left.
    client.destroy().await?;
    Ok(log.rows)
}

/// Opens every file under one owner, as one user of a Linux client does.
pub(super) async fn open_all(
    client: &Client,
    tree: &Tree,
    owner: &'static str,
    on_delay: OnDelay,
) -> Result<Vec<OpenState>> {
    let (owner, tree, count) = (client.open_owner(owner), tree.clone(), tree.files);
    let batches = for_each((0..count).step_by(PER_COMPOUND), async move |first| {
        let open = |file| {
            let (directory, name) = tree.directory_and_name(file);
            let args = owner.open_args(OpenClaim::Null(name.into()), Open::read_write());
            [put_fh(directory), args.into(), Op::GetFh]
        };
        let ops: Vec<_> = (first..count).take(PER_COMPOUND).flat_map(open).collect();
        let reply = match on_delay {
            OnDelay::Fail => owner.client.run(&ops).await,
            OnDelay::Retry => retry!(owner.client.run(&ops)),
        };
        let reply = reply.with_context(|| format!("cannot open file {first} or the next few"))?;
        let mut batch = Vec::new();
        for results in reply.results.chunks(3) {
            let reply = Reply {
                results: results.into(),
            };
            batch.push(OpenState {
                handle: reply.handle()?,
                stateid: reply.get::<OpenResult>()?.stateid,
            });
        }
        Ok(batch)
    });
    let held: Vec<_> = batches.await?.into_iter().flatten().collect();
    let distinct = held
        .iter()
        .map(|it| &it.handle)
        .collect::<HashSet<_>>()
        .len();
    ensure!(distinct == count, "{count} files have {distinct} handles");
    Ok(held)
}

async fn close_all(client: &Client, held: Vec<OpenState>) -> Result<()> {
    let client = client.clone();
    let closing = for_each((0..held.len()).step_by(PER_COMPOUND), async move |first| {
        let close = |file: &OpenState| {
            let args = CloseArgs {
                seqid: 0,
                stateid: file.stateid,
            };
            [put_fh(&file.handle), args.into()]
        };
        let batch = held.iter().skip(first).take(PER_COMPOUND);
        client
            .run(batch.flat_map(close).collect::<Vec<_>>())
            .await?;
        Ok(())
    });
    closing.await.map(drop).context("cannot close a file")
}
