//! A slow or failed disk, client or log does not stop the others.

mod background;
mod congestion;
mod connections;
mod descriptors;
mod hung_disks;
mod hung_mounts;
mod listings_and_searches;
mod log;
mod network_threads;
mod panics;
mod rate_limits;
mod slow_io;
mod slow_open;
mod state;
mod threads;
mod users;
mod workers;

use std::path::Path;

use nfs4_client::{Client, Result, op};
use nfs4_tests::in_time;
use nfs4_wire::{CreateKind, Op};

/// One request, so that a DELAY shows.
async fn make_directory(client: &Client, parent: &Path, name: &str) -> Result<()> {
    let steps = parent
        .iter()
        .skip(1)
        .map(|it| op::lookup(it.as_encoded_bytes()));
    let create = op::create(name, CreateKind::Directory, op::mode(0o755));
    let ops: Vec<_> = [Op::PutRootFh]
        .into_iter()
        .chain(steps)
        .chain([create])
        .collect();
    in_time("CREATE", client.run(ops)).await.map(drop)
}
