//! Restarts of NFS-Ganesha.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nfs4_client::{Client, Open};

use super::active_client::ActiveClient;
use super::{Round, row};
use crate::retry::retry;
use crate::scale::{Endpoint, PER_DIRECTORY, Row, Setup, Tree};
use crate::servers::ganesha::{self, DEFAULT_GRACE_PERIOD, Ganesha, Recovery};

/// `--shrink` leaves the active client this long to reclaim.
const SHORTEST_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// Descriptors for the active client's connection, record and files.
const SPARE_OPENS: usize = 32;

/// Ganesha keeps a descriptor for each open, so it may hold fewer than `wanted`.
pub(super) async fn measure(setup: &Setup, descriptors: u64, wanted: usize) -> Result<Row> {
    let name = format!("ganesha-{} stop-and-start", ganesha::version()?);
    let grace_period = (DEFAULT_GRACE_PERIOD / setup.shrink as u32).max(SHORTEST_GRACE_PERIOD);
    let grace_period = Duration::from_secs(grace_period.as_secs());
    let files = wanted.min(descriptors as usize);
    let mut rounds = Vec::new();
    for _ in 0..setup.rounds {
        rounds.push(round(setup, descriptors, files, grace_period).await?);
    }
    Ok(row(name, grace_period, &rounds))
}

/// Each has a new server, since the idle client loses its opens when the pause ends.
async fn round(setup: &Setup, descriptors: u64, files: usize, grace: Duration) -> Result<Round> {
    let scratch = setup.scratch.make(files)?;
    let export = scratch.export();
    ActiveClient::make_files(&export)?;
    let ganesha = Ganesha::configure(&scratch, Recovery::GracePeriod(grace))?;
    let mut server = ganesha.start(Some(descriptors))?;

    let endpoint = Endpoint::new(&server, setup);
    let (idle, root) = endpoint.connect_to_root().await?;
    let tree = Tree::make(&export, &root, &idle, files, PER_DIRECTORY).await?;
    let opens = open_until_refused(&idle, &tree).await?;
    setup.scratch.sync(&export)?;

    let active = ActiveClient::start(endpoint, endpoint.options(), root).await?;
    idle.renew().await?;
    let began = Instant::now();
    server.stop().await?;
    let stop = began.elapsed();
    server = ganesha.start(Some(descriptors))?;
    let total = began.elapsed();
    let seen = active.finish().await?;
    drop(server);
    Ok(Round {
        opens,
        stop_and_start: Some([stop, total - stop]),
        total,
        seen,
    })
}

/// Returns how many opens the client holds.
async fn open_until_refused(client: &Client, tree: &Tree) -> Result<usize> {
    let (mut owner, mut held) = (client.open_owner("idle"), Vec::new());
    for file in 0..tree.files {
        let (directory, name) = tree.directory_and_name(file);
        let opened = match file {
            // The first start has a grace period too.
            0 => retry!(owner.open(directory, &name, Open::read_write())),
            _ => owner.open(directory, &name, Open::read_write()).await,
        };
        match opened {
            Ok(open) => held.push(open),
            Err(error) if error.status().is_some() => {
                ensure!(file > SPARE_OPENS, "cannot open file {file}: {error}");
                for open in held.split_off(file - SPARE_OPENS) {
                    retry!(owner.close(&open))?;
                }
                break;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(held.len())
}
