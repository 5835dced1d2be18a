//! A well-behaved client's latency beside each bad neighbour, and beside a load that only uses as
//! much CPU.
//!
//! A neighbour is a function that sets up a [`SharedServer`], starts its fault, measures the probe
//! client, and then checks that the fault took effect. After the start of the fault it waits for no
//! reply, so a server that hangs gives a row too.

mod cpu_load;
mod exhaustion;
mod locks;
mod log;
mod probe_client;
mod shared_server;
mod stalls;
mod teardown;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::{Row, Setup};
use crate::scratch::unshare_mounts;

use probe_client::{PROBES, ProbeResults};
use shared_server::{Measurement, ServerPlan, SharedServer};

/// Where the neighbours connect from. The probe client is at 127.0.0.1.
const NEIGHBOUR: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));
/// After this long, a request counts as unanswered.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Between the requests with which a neighbour keeps up its pressure.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Neighbour {
    /// Clients use an ext4 that is frozen
    FrozenExt4,
    /// Clients use an ext4 whose disk completes no write
    StalledDisk,
    /// A client writes to very many files on such a disk
    StalledWriteback,
    /// Clients use a FUSE file system whose daemon is stopped
    StoppedFuse,
    /// The log is a full pipe, and a peer provokes lines
    UnreadLog,
    /// A client opens as many files as the server may have descriptors
    Descriptors,
    /// A client locks files until it is refused
    Pins,
    /// A client takes delegations until it is refused, and returns none
    Delegations,
    /// An address holds idle connections up to the limit
    Connections,
    /// A client keeps more READDIRs in flight than there are workers
    Workers,
    /// An address asks for more data than the buffers hold, and reads none
    Buffers,
    /// A client unlocks 20,000 ranges with one LOCKU
    UnlockRanges,
    /// A client closes a file in which it has 20,000 ranges
    CloseRanges,
    /// A client with 1,000,000 opens is evicted
    Eviction,
}

/// The result of one neighbour.
struct Outcome {
    measurement: Measurement,
    /// How many descriptors, locks, requests or other resources the neighbour held.
    held: usize,
}

impl Neighbour {
    async fn run(self, plan: ServerPlan<'_>) -> Result<Outcome> {
        match self {
            Self::FrozenExt4 => stalls::frozen_ext4(plan).await,
            Self::StalledDisk => stalls::stalled_disk(plan).await,
            Self::StalledWriteback => stalls::stalled_writeback(plan).await,
            Self::StoppedFuse => stalls::stopped_fuse(plan).await,
            Self::UnreadLog => log::unread(plan).await,
            Self::Descriptors => exhaustion::descriptors(plan).await,
            Self::Pins => exhaustion::pins(plan).await,
            Self::Delegations => exhaustion::delegations(plan).await,
            Self::Connections => exhaustion::connections(plan).await,
            Self::Workers => exhaustion::workers(plan).await,
            Self::Buffers => exhaustion::buffers(plan).await,
            Self::UnlockRanges => teardown::ranges(plan, teardown::Release::Unlock).await,
            Self::CloseRanges => teardown::ranges(plan, teardown::Release::Close).await,
            Self::Eviction => teardown::eviction(plan).await,
        }
    }
}

pub(super) async fn run(setup: &Setup, descriptors: u64) -> Result<Vec<Row>> {
    unshare_mounts()?;
    let mut plan = ServerPlan {
        setup,
        descriptors: descriptors as usize,
        probe_cores: 0.0,
        files: 0,
        other_export: None,
        flags: Vec::new(),
    };
    // The server for the runs beside a pure CPU load. No neighbour touches it.
    let control = SharedServer::start(plan.clone()).await?;
    let alone = control.measure().await?;
    plan.probe_cores = alone.cores();
    let mut rows = vec![row("alone", 0, &alone.results, &alone.results, [0.0; 2])];

    let neighbours = match &setup.neighbours[..] {
        [] => Neighbour::value_variants(),
        named => named,
    };
    for neighbour in neighbours {
        let name = &neighbour.to_string();
        let outcome = neighbour.run(plan.clone()).await;
        let Outcome { measurement, held } = outcome.with_context(|| name.to_owned())?;

        let probe_client = control.probe_client().await?;
        let burned = cpu_load::replay(&measurement.load).await?;
        let reference = probe_client.stop().await?;
        if let Some(error) = &reference.first_error {
            bail!("beside the CPU load for {name}: {error}");
        }
        let cores = [measurement.cores(), burned];
        rows.push(row(name, held, &measurement.results, &reference, cores));
    }
    Ok(rows)
}

fn row(
    name: &str,
    held: usize,
    beside: &ProbeResults,
    reference: &ProbeResults,
    cores: [f64; 2],
) -> Row {
    if let Some(error) = &beside.first_error {
        eprintln!("{name}: {error}");
    }
    let mut row = Row::new(name)
        .with("held", held as f64, 0)
        .with("errors", beside.errors as f64, 0)
        .with("delays", beside.delays as f64, 0)
        .with("cores", cores[0], 2)
        .with("burned", cores[1], 2);
    for probe in PROBES {
        let [p99_column, ratio_column] = probe.columns();
        let [p99, usual] = [beside, reference].map(|it| it.milliseconds(probe, 99.0));
        row = row.with(p99_column, p99, 2);
        row = row.with(ratio_column, p99 / usual, 1);
    }
    let longest = PROBES.map(|probe| beside.milliseconds(probe, 100.0));
    row.with("max_ms", longest.into_iter().fold(f64::NAN, f64::max), 1)
}
