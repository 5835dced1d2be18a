//! One user's latency while another floods the server over the same connection and session.

mod flood;
mod probes;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nfs4_client::Client;
use nfs4_wire::FileHandle;
use tokio::time::sleep;

use super::{Endpoint, Row, Setup};
use crate::latency::Latencies;
use crate::scratch::Scratch;
use crate::servers::RunningServer;
use crate::servers::program::Program;
use flood::{Flood, Kind};
use probes::{PROBES, Prober};

const FLOODER: u32 = 1001;
const OTHER_USER: u32 = 1002;
/// What Linux asks for.
const SLOTS: u32 = 64;
/// Room for the files that a round of creates makes in a second.
const CREATES_A_SECOND: f64 = 100_000.0;
/// The time in which a flood fills the server's queues, as a part of a round.
const WARM_UP: f64 = 0.7;

#[derive(Clone, Copy)]
struct Scene {
    name: &'static str,
    flood: Option<Kind>,
    /// The flooder's limit, as `nfs4d limit` takes it.
    limit: Option<[&'static str; 2]>,
}

const SCENES: [Scene; 5] = [
    Scene::new("alone", None, None),
    Scene::new("writes", Some(Kind::Writes), None),
    Scene::new("creates", Some(Kind::Creates), None),
    Scene::new(
        "writes at 10 MiB/s",
        Some(Kind::Writes),
        Some(["--bytes", "10M"]),
    ),
    Scene::new(
        "1,000 operations/s",
        Some(Kind::Creates),
        Some(["--operations", "1000"]),
    ),
];

impl Scene {
    const fn new(
        name: &'static str,
        flood: Option<Kind>,
        limit: Option<[&'static str; 2]>,
    ) -> Self {
        Self { name, flood, limit }
    }
}

/// All rounds of one program in one scene.
#[derive(Default)]
struct Observed {
    latencies: [Latencies; PROBES.len()],
    flood_requests: u64,
    time: Duration,
}

impl Observed {
    fn milliseconds(&self, probe: usize, percent: f64) -> f64 {
        match self.time.is_zero() {
            true => f64::NAN,
            false => self.latencies[probe].percentile_ms(percent),
        }
    }

    /// Mebibytes or files a second.
    fn flood_rate(&self) -> f64 {
        self.flood_requests as f64 / self.time.as_secs_f64()
    }
}

pub(super) async fn run(setup: &Setup, descriptors: u64) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for scene in SCENES {
        let (mut now, mut earlier) = <(Observed, Observed)>::default();
        for _ in 0..setup.rounds {
            let round = async |program, observed: &mut Observed| {
                let mount = Mount::start(setup, program, descriptors).await?;
                mount.measure(setup, scene, observed).await
            };
            round(setup.nfs4d.as_deref(), &mut now)
                .await
                .context(scene.name)?;
            if let (Some(program), None) = (&setup.earlier, scene.limit) {
                round(Some(program), &mut earlier)
                    .await
                    .context(scene.name)?;
            }
        }
        rows.extend(PROBES.iter().enumerate().map(|(index, probe)| {
            let [p99, earlier_p99] = [&now, &earlier].map(|it| it.milliseconds(index, 99.0));
            Row::new(format!("{probe}, {}", scene.name))
                .with("samples", now.latencies[index].count() as f64, 0)
                .with("p50_ms", now.milliseconds(index, 50.0), 2)
                .with("p99_ms", p99, 2)
                .with("flood_s", now.flood_rate(), 1)
                .with("earlier_p50_ms", earlier.milliseconds(index, 50.0), 2)
                .with("earlier_p99_ms", earlier_p99, 2)
                .with("earlier_flood_s", earlier.flood_rate(), 1)
                .with("p99_ratio", p99 / earlier_p99, 2)
        }));
    }
    Ok(rows)
}

/// A server on a file system of its own, and the one client that both users share.
struct Mount {
    client: Client,
    root: FileHandle,
    program: Program,
    // Declared in this order, so that the server is killed before its file system is unmounted.
    _server: RunningServer,
    _scratch: Scratch,
}

impl Mount {
    async fn start(setup: &Setup, path: Option<&Path>, descriptors: u64) -> Result<Self> {
        let seconds = setup.round.as_secs_f64() * (WARM_UP + PROBES.len() as f64);
        let scratch = setup.scratch.make((seconds * CREATES_A_SECOND) as usize)?;
        scratch.bypass_page_cache()?;
        let (export, program) = (scratch.export(), Program::find(path, scratch.state())?);
        program.export(std::slice::from_ref(&export))?;
        let server = program.serve(descriptors, &[], None).await?;
        let options = Endpoint::new(&server, setup).options().slots(SLOTS);
        let client = Client::connect(server.address(), options).await?;
        Ok(Self {
            root: client.lookup_path(&export.to_string_lossy()).await?,
            client,
            program,
            _server: server,
            _scratch: scratch,
        })
    }

    async fn measure(&self, setup: &Setup, scene: Scene, observed: &mut Observed) -> Result<()> {
        let user = |uid| self.client.as_user(uid, uid);
        let prober = Prober::prepare(user(OTHER_USER), &self.root).await?;
        let flood = Flood::prepare(user(FLOODER), &self.root, scene.flood, setup).await?;
        if let Some([flag, rate]) = scene.limit {
            let uid = FLOODER.to_string();
            self.program
                .ask(&["limit", "--user", &uid, flag, rate])
                .await?;
        }
        let probing = async {
            sleep(setup.round.mul_f64(WARM_UP)).await;
            let (began, before) = (Instant::now(), flood.finished());
            for (probe, latencies) in PROBES.into_iter().zip(&mut observed.latencies) {
                prober.measure(probe, setup.round, latencies).await?;
            }
            observed.flood_requests += flood.finished() - before;
            observed.time += began.elapsed();
            Ok(())
        };
        tokio::select! {
            outcome = probing => outcome,
            error = flood.run() => Err(error.context("the flood failed")),
        }
    }
}
