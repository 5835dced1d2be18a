//! The commands `run`, `baselines`, `ganesha` and `all`. A workload runs on one or two servers, which
//! take turns round by round.

mod report;

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use nfs4_bench::baselines::Baseline;
use nfs4_bench::data_path::meter::{Meter, Round};
use nfs4_bench::data_path::{OpenFiles, WORKLOADS, WorkDirectory, Workload};
use nfs4_bench::servers::nfs4d::Variant;
use nfs4_bench::servers::{RunningServer, ganesha, nfs4d};
use nfs4_client::ClientOptions;

use crate::arguments::Settings;
use crate::output::{heading, print, print_json};
use report::{Figures, Report};

#[derive(Clone, derive_more::Display)]
pub enum Target {
    #[display("nfs4d")]
    Nfs4d,
    Baseline(Baseline),
    #[display("ganesha")]
    Ganesha,
    #[display("{_0}")]
    Server(SocketAddr, String),
}

#[derive(Clone)]
pub struct Comparison {
    workload: &'static Workload,
    targets: Vec<Target>,
}

struct RunningTarget {
    // Declared first, so that the server is killed before `work_dir` unmounts its file system.
    server: Option<RunningServer>,
    work_dir: WorkDirectory,
    load: OpenFiles,
    rounds: Vec<Round>,
}

impl Comparison {
    async fn run(&self, settings: &Settings) -> Result<Report> {
        let workload = self.workload;
        let failed = |target| move || format!("{} on {target}", workload.name);
        let mut all_running = Vec::new();
        for target in &self.targets {
            let running = RunningTarget::start(workload, target, settings).await;
            all_running.push((target, running.with_context(failed(target))?));
        }
        for _ in 0..settings.rounds {
            for (target, running) in &mut all_running {
                let outcome = running.run_round(settings).await;
                outcome.with_context(failed(*target))?;
            }
        }
        let mut servers = Vec::new();
        for (target, running) in all_running {
            let rounds = running.finish().await.with_context(failed(target))?;
            servers.push(Figures::new(workload, target, &rounds)?);
        }
        Ok(Report { workload, servers })
    }
}

impl RunningTarget {
    async fn start(workload: &Workload, target: &Target, settings: &Settings) -> Result<Self> {
        let (scratch, server, address, path) = if let Target::Server(address, path) = target {
            (None, None, *address, path.as_str())
        } else {
            let scratch = Rc::new(settings.scratch().make(0)?);
            let mut data_path = workload.conditions;
            if let Target::Baseline(baseline) = target {
                data_path.baseline = Some(*baseline);
            }
            let server = match target {
                Target::Ganesha => ganesha::start(&scratch)?,
                _ => nfs4d::start(&scratch, Variant::default(), data_path)?,
            };
            let address = server.address();
            (Some(scratch), Some(server), address, "/")
        };
        let mut options = ClientOptions::minor(settings.minor);
        options.connections = settings.connections.into();
        let work_dir =
            WorkDirectory::make(address, options, path, settings.shrink, scratch.clone()).await?;
        let load = workload.io.prepare(&work_dir).await?;
        Ok(Self {
            server,
            work_dir,
            load,
            rounds: Vec::new(),
        })
    }

    async fn run_round(&mut self, settings: &Settings) -> Result<()> {
        let round = Meter::run(&self.load, settings.round_length(), self.server.as_ref()).await?;
        self.rounds.push(round);
        self.load.reset(&self.work_dir).await
    }

    async fn finish(mut self) -> Result<Vec<Round>> {
        self.load.clean_up(&self.work_dir).await?;
        self.work_dir.leave().await?;
        Ok(self.rounds)
    }
}

/// One comparison for each named workload or, if none is named, for each that `applies`.
fn select(
    named: &[&'static Workload],
    applies: fn(&&Workload) -> bool,
    targets: impl Fn(&Workload) -> Result<Vec<Target>>,
) -> Result<Vec<Comparison>> {
    let workloads = match named {
        [] => WORKLOADS.iter().filter(applies).collect(),
        named => named.to_vec(),
    };
    let compare = |workload| targets(workload).map(|targets| Comparison { workload, targets });
    workloads.into_iter().map(compare).collect()
}

pub fn alone(named: &[&'static Workload], target: Target) -> Result<Vec<Comparison>> {
    select(named, |_| true, |_| Ok(vec![target.clone()]))
}

pub fn beside_baselines(named: &[&'static Workload]) -> Result<Vec<Comparison>> {
    let targets = |workload: &Workload| match workload.baseline {
        Some(baseline) => Ok(vec![Target::Nfs4d, Target::Baseline(baseline)]),
        None => bail!("{} has no baseline", workload.name),
    };
    select(named, |workload| workload.baseline.is_some(), targets)
}

pub fn beside_ganesha(named: &[&'static Workload]) -> Result<Vec<Comparison>> {
    let targets = |_: &Workload| Ok(vec![Target::Nfs4d, Target::Ganesha]);
    select(named, |workload| workload.beside_ganesha, targets)
}

pub async fn run_all(comparisons: &[Comparison], settings: &Settings) -> Result<()> {
    let mut reports = Vec::new();
    for comparison in comparisons {
        let report = comparison.run(settings).await?;
        if !settings.json {
            if reports.is_empty() {
                print(&heading(report::COLUMNS))?;
            }
            print(&report.text())?;
        }
        reports.push(report);
    }
    if settings.json {
        print_json(reports.iter().map(Report::json))?;
    }
    Ok(())
}
