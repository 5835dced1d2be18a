//! Running one workload on one or two servers, which take turns round by round.

pub mod report;

use std::net::SocketAddr;
use std::rc::Rc;
use std::{env, fmt};

use anyhow::{Context, Result};
use nfs4_bench::baselines::Baseline;
use nfs4_bench::data_path::meter::{Meter, Round};
use nfs4_bench::data_path::{Entry, Load, WorkDirectory};
use nfs4_bench::scratch::Scratch;
use nfs4_bench::servers::nfs4d::{DataPath, Variant};
use nfs4_bench::servers::{RunningServer, ganesha, nfs4d};
use nfs4_client::ClientOptions;

use crate::arguments::Settings;

const EXT4_BYTES: u64 = 4 << 30;

#[derive(Clone)]
pub enum Target {
    Nfs4d,
    Baseline(Baseline),
    Ganesha,
    Server(SocketAddr, String),
}

pub struct Comparison {
    pub entry: &'static Entry,
    pub targets: Vec<Target>,
}

struct RunningTarget {
    // Killed before the site lets go of its file system.
    server: Option<RunningServer>,
    work_dir: WorkDirectory,
    load: Box<dyn Load>,
    rounds: Vec<Round>,
}

impl Comparison {
    /// The rounds of each target.
    pub async fn run(&self, settings: &Settings) -> Result<Vec<Vec<Round>>> {
        let failed = |target| move || format!("{} on {target}", self.entry.name);
        let mut all_running = Vec::new();
        for target in &self.targets {
            let running = RunningTarget::start(self.entry, target, settings).await;
            all_running.push((target, running.with_context(failed(target))?));
        }
        for _ in 0..settings.rounds {
            for (target, running) in &mut all_running {
                running
                    .run_round(settings)
                    .await
                    .with_context(failed(*target))?;
            }
        }
        let mut rounds = Vec::new();
        for (target, running) in all_running {
            rounds.push(running.finish().await.with_context(failed(target))?);
        }
        Ok(rounds)
    }
}

impl RunningTarget {
    async fn start(entry: &Entry, target: &Target, settings: &Settings) -> Result<Self> {
        let (scratch, server, address, path) = if let Target::Server(address, path) = target {
            (None, None, *address, path.as_str())
        } else {
            let scratch = Rc::new(scratch(settings)?);
            let start_nfs4d = |baseline| {
                nfs4d::start_with(
                    &scratch,
                    Variant::default(),
                    DataPath {
                        baseline,
                        ..entry.conditions
                    },
                )
            };
            let server = match target {
                Target::Ganesha => ganesha::start(&scratch)?,
                Target::Baseline(baseline) => start_nfs4d(Some(*baseline))?,
                _ => start_nfs4d(None)?,
            };
            let address = server.address();
            (Some(scratch), Some(server), address, "/")
        };
        let mut options = ClientOptions::minor(settings.minor);
        options.connections = settings.connections.into();
        let work_dir =
            WorkDirectory::make(address, options, path, settings.shrink, scratch.clone()).await?;
        let load = entry.workload.prepare(&work_dir).await?;
        Ok(Self {
            server,
            work_dir,
            load,
            rounds: Vec::new(),
        })
    }

    async fn run_round(&mut self, settings: &Settings) -> Result<()> {
        let round = Meter::run(&*self.load, settings.round_length(), self.server.as_ref()).await?;
        self.rounds.push(round);
        self.load.reset(&self.work_dir).await
    }

    async fn finish(mut self) -> Result<Vec<Round>> {
        self.load.clean_up(&self.work_dir).await?;
        self.work_dir.leave().await?;
        Ok(self.rounds)
    }
}

fn scratch(settings: &Settings) -> Result<Scratch> {
    let parent = settings.temp_dir.clone().unwrap_or_else(env::temp_dir);
    if settings.no_ext4 {
        Scratch::directory(&parent)
    } else {
        Scratch::ext4(&parent, EXT4_BYTES).context("cannot make an ext4 (--no-ext4 does without)")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nfs4d => f.write_str("nfs4d"),
            Self::Baseline(baseline) => write!(f, "{baseline}"),
            Self::Ganesha => f.write_str("ganesha"),
            Self::Server(address, _) => write!(f, "{address}"),
        }
    }
}
