//! The server that a neighbour and the probe client share, and the measurement on its healthy
//! export.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use nfs4_client::{Client, ClientOptions, ConnectOptions};

use super::NEIGHBOUR;
use super::cpu_load::{self, Slice, thread_cpu_time};
use super::probe_client::{ProbeClient, ProbeResults};
use crate::scale::{PER_DIRECTORY, Setup, Testbed, Tree};
use crate::servers::RunningServer;
use crate::servers::program::Program;

/// Ten ticks of the server's CPU time.
const SLICE: Duration = Duration::from_millis(100);
/// With this many cores in use, the server is still cleaning up after an event.
const BUSY_CORES: f64 = 0.4;
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);

/// How a neighbour connects.
pub(super) const FROM_NEIGHBOUR: ConnectOptions = ConnectOptions {
    source: Some(NEIGHBOUR),
    privileged_port: false,
    silence_timeout: Some(Duration::from_secs(60)),
};

/// Changes a neighbour's options.
type Adjust = fn(ClientOptions) -> ClientOptions;

/// The settings of a [`SharedServer`].
#[derive(Clone)]
pub(super) struct ServerPlan<'a> {
    pub(super) setup: &'a Setup,
    pub(super) descriptors: usize,
    /// The cores that the server uses for the probe client. They are not charged to the neighbour.
    pub(super) probe_cores: f64,
    /// How many files the healthy export needs room for.
    pub(super) files: usize,
    pub(super) other_export: Option<PathBuf>,
    pub(super) flags: Vec<String>,
}

pub(super) struct SharedServer<'a> {
    testbed: Testbed,
    pub(super) program: Program,
    plan: ServerPlan<'a>,
}

/// The probe client's results, and the CPU used by the neighbour and by the server on its behalf.
pub(super) struct Measurement {
    pub(super) results: ProbeResults,
    pub(super) load: Vec<Slice>,
}

impl Measurement {
    pub(super) fn cores(&self) -> f64 {
        let used = |slice: &Slice| slice.cores * slice.length.as_secs_f64();
        self.load.iter().map(used).sum::<f64>() / cpu_load::length(&self.load).as_secs_f64()
    }
}

impl<'a> SharedServer<'a> {
    pub(super) async fn start(plan: ServerPlan<'a>) -> Result<Self> {
        Self::start_logging_to(plan, None).await
    }

    pub(super) async fn start_logging_to(plan: ServerPlan<'a>, log: Option<Stdio>) -> Result<Self> {
        let scratch = plan.setup.scratch.make(plan.files)?;
        ProbeClient::make_files(&scratch.export())?;
        let program = Program::find(plan.setup.nfs4d.as_deref(), scratch.state())?;
        let mut exports = vec![scratch.export()];
        exports.extend(plan.other_export.clone());
        program.export(&exports)?;
        let serving = program.serve(plan.descriptors as u64, &plan.flags, log);
        Ok(Self {
            testbed: Testbed::new(plan.setup, serving.await?, scratch),
            program,
            plan,
        })
    }

    /// Also connects a neighbour, and makes `files` empty files for it in the healthy export.
    pub(super) async fn start_with_files(
        mut plan: ServerPlan<'a>,
        files: usize,
        adjust: Adjust,
    ) -> Result<(Self, Client, Tree)> {
        plan.files = files;
        let shared = Self::start(plan).await?;
        let client = shared.neighbour_with(adjust).await?;
        let tree = shared.tree(&shared.export(), &client, files).await?;
        Ok((shared, client, tree))
    }

    pub(super) fn server(&self) -> &RunningServer {
        &self.testbed.server
    }

    /// The healthy export.
    pub(super) fn export(&self) -> PathBuf {
        self.testbed.scratch.export()
    }

    /// A new client at the neighbour's address.
    pub(super) async fn neighbour(&self) -> Result<Client> {
        self.neighbour_with(|options| options).await
    }

    pub(super) async fn neighbour_with(&self, adjust: Adjust) -> Result<Client> {
        let mut options = self.testbed.endpoint.options();
        options.connect = FROM_NEIGHBOUR;
        Ok(Client::connect(self.server().address(), adjust(options)).await?)
    }

    /// Makes empty files in an export, and keeps their writeback out of the measurement.
    pub(super) async fn tree(&self, export: &Path, client: &Client, files: usize) -> Result<Tree> {
        let root = client.lookup_path(&export.to_string_lossy()).await?;
        let tree = Tree::make(export, &root, client, files, PER_DIRECTORY).await?;
        self.plan.setup.scratch.sync(export)?;
        Ok(tree)
    }

    pub(super) async fn probe_client(&self) -> Result<ProbeClient> {
        ProbeClient::start(self.testbed.endpoint, self.export()).await
    }

    /// Measures beside a lasting fault, for the time of all rounds.
    pub(super) async fn measure(&self) -> Result<Measurement> {
        self.measure_during(async { Ok(()) }).await
    }

    /// Measures beside a lasting fault, for the time of all rounds and until `work` is done.
    pub(super) async fn measure_during(
        &self,
        work: impl Future<Output = Result<()>>,
    ) -> Result<Measurement> {
        let length = self.plan.setup.round * self.plan.setup.rounds;
        self.measure_for(length, Duration::ZERO, work).await
    }

    /// Measures for one round, and until the server has cleaned up after `event`. A longer time
    /// would thin out the event's share of the samples.
    pub(super) async fn measure_event(
        &self,
        event: impl Future<Output = Result<()>>,
    ) -> Result<Measurement> {
        let length = self.plan.setup.round;
        self.measure_for(length, CLEANUP_TIMEOUT, event).await
    }

    async fn measure_for(
        &self,
        length: Duration,
        cleanup_timeout: Duration,
        work: impl Future<Output = Result<()>>,
    ) -> Result<Measurement> {
        let probe_client = self.probe_client().await?;
        let (began, ended) = (Instant::now(), Cell::new(None));
        let working = async {
            work.await?;
            ended.set(Some(Instant::now()));
            Ok(())
        };
        let is_over = |cores| {
            let has_settled = |at: Instant| cores < BUSY_CORES || at.elapsed() >= cleanup_timeout;
            began.elapsed() >= length && ended.get().is_some_and(has_settled)
        };
        let ((), load) = tokio::try_join!(working, self.record_load(is_over))?;
        let results = probe_client.stop().await?;
        Ok(Measurement { results, load })
    }

    /// The neighbour runs on this thread.
    async fn record_load(&self, is_over: impl Fn(f64) -> bool) -> Result<Vec<Slice>> {
        let cpu_time = || anyhow::Ok(self.server().cpu_time()? + thread_cpu_time());
        let (mut load, mut began, mut cpu_before) = (Vec::new(), Instant::now(), cpu_time()?);
        // CPU time comes in ticks, so a slice can come out negative. That is carried into the next
        // slices.
        let mut excess = 0.0;
        loop {
            tokio::time::sleep(SLICE).await;
            let (length, cpu) = (began.elapsed(), cpu_time()?);
            let cores = (cpu - cpu_before).div_duration_f64(length);
            let cores: f64 = cores - self.plan.probe_cores - excess;
            excess = (-cores).max(0.0);
            load.push(Slice {
                length,
                cores: cores.max(0.0),
            });
            if is_over(cores) {
                return Ok(load);
            }
            (began, cpu_before) = (began + length, cpu);
        }
    }
}
