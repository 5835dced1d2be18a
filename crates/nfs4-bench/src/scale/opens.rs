//! Very many files open at once.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, Open, Reply};
use nfs4_wire::{FileHandle, Op, OpenClaim, OpenResult, StateId};

use super::{MemoryLog, PER_DIRECTORY, Row, Setup, Testbed, Tree, for_each};
use crate::retry::retry;
use crate::servers::nfs4d::Durability;

pub(super) const OPENS: usize = 1_000_000;
/// As many as are sure to fit in a slot's cached reply.
pub(super) const PER_COMPOUND: usize = 8;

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
    let (client, tree) = testbed.fill(count, PER_DIRECTORY).await?;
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
            let results = results.into();
            let reply = Reply { results };
            batch.push(OpenState {
                handle: reply.handle()?,
                stateid: reply.get::<OpenResult>()?.stateid,
            });
        }
        Ok(batch)
    });
    let held: Vec<_> = batches.await?.into_iter().flatten().collect();
    let distinct = HashSet::<_>::from_iter(held.iter().map(|it| &it.handle)).len();
    ensure!(distinct == count, "{count} files have {distinct} handles");
    Ok(held)
}

async fn close_all(client: &Client, held: Vec<OpenState>) -> Result<()> {
    let client = client.clone();
    let closing = for_each((0..held.len()).step_by(PER_COMPOUND), async move |first| {
        let close = |file: &OpenState| [put_fh(&file.handle), op::close(file.stateid)];
        let batch = held.iter().skip(first).take(PER_COMPOUND);
        client.run(Vec::from_iter(batch.flat_map(close))).await?;
        Ok(())
    });
    closing.await.map(drop).context("cannot close a file")
}
