//! The nfs4d library, with or without a baseline in place of its own design.
//!
//! The server is another copy of the running program, so that it shares no runtime or allocator
//! with the client and its CPU time can be told apart.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use nfs4_export::policy::{ExportSpec, Options};
use nfs4_export::{Call, Hook};
use nfs4_server::{Config, Server};

use super::{Process, RunningServer};
use crate::baselines::{Baseline, GlobalMutex};
use crate::scratch::Scratch;

const SERVE_FLAG: &str = "--internal-serve";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Locking {
    /// As nfs4d ships
    #[default]
    FineGrained,
    /// One mutex across each state operation
    GlobalMutex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Durability {
    /// A change is on disk before its reply
    #[default]
    Sync,
    /// Only COMMIT and stable WRITEs wait for the disk
    Async,
}

/// Which nfs4d to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::Args)]
pub struct Variant {
    /// How the nfs4d that is started locks its state
    #[arg(long, value_enum, default_value_t)]
    pub locking: Locking,
    /// The export option of the nfs4d that is started
    #[arg(long, value_enum, default_value_t)]
    pub export: Durability,
}

/// Changes to the data path: a baseline, a slower disk, or lower watermarks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::Args)]
pub struct DataPath {
    #[arg(long, value_enum)]
    pub baseline: Option<Baseline>,
    /// Added to each read that may wait for the disk.
    #[arg(long)]
    pub read_latency_ms: Option<u64>,
    /// Added to each sync, and to each piece of a file that is written back.
    #[arg(long)]
    pub flush_latency_ms: Option<u64>,
    /// The low watermark is three quarters of this.
    #[arg(long)]
    pub dirty_high_mib: Option<u64>,
}

impl DataPath {
    fn flags(self) -> impl Iterator<Item = String> {
        let (latency, high) = (self.read_latency_ms, self.dirty_high_mib);
        let flags = [
            self.baseline.map(|it| format!("--baseline={it}")),
            latency.map(|it| format!("--read-latency-ms={it}")),
            (self.flush_latency_ms).map(|it| format!("--flush-latency-ms={it}")),
            high.map(|it| format!("--dirty-high-mib={it}")),
        ];
        flags.into_iter().flatten()
    }

    fn apply(self, config: &mut Config) {
        if let Some(baseline) = self.baseline {
            baseline.install(&mut config.instruments);
        }
        if self.read_latency_ms.or(self.flush_latency_ms).is_some() {
            config.instruments.file_system = Some(Arc::new(SlowDisk(self)));
        }
        if let Some(mebibytes) = self.dirty_high_mib {
            config.watermarks.high = mebibytes << 20;
            config.watermarks.low = config.watermarks.high / 4 * 3;
        }
    }
}

struct SlowDisk(DataPath);

impl Hook for SlowDisk {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let latency = match call {
            Call::Read { .. } => self.0.read_latency_ms,
            Call::Flush { .. } => self.0.flush_latency_ms,
            _ => None,
        };
        if let Some(latency) = latency {
            thread::sleep(Duration::from_millis(latency));
        }
        Ok(())
    }
}

#[derive(Parser)]
struct ServeArguments {
    #[command(flatten)]
    variant: Variant,
    #[command(flatten)]
    data_path: DataPath,
    dir: PathBuf,
    state_dir: PathBuf,
}

/// Starts the server. The program's `main` must begin with [`serve_if_asked`].
pub fn start(scratch: &Scratch, variant: Variant, data_path: DataPath) -> Result<RunningServer> {
    let child = Command::new(env::current_exe()?)
        .arg(SERVE_FLAG)
        .arg(format!("--locking={}", variant.locking))
        .arg(format!("--export={}", variant.export))
        .args(data_path.flags())
        .args([scratch.export(), scratch.state()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut process = Process(child.context("cannot start nfs4d")?);
    let mut line = String::new();
    BufReader::new(process.0.stdout.take().expect("it was piped")).read_line(&mut line)?;
    let address = line.trim().parse().ok().context("nfs4d did not start")?;
    Ok(RunningServer { address, process })
}

/// If [`start`] ran this process, serves until the parent is gone, and returns true.
pub fn serve_if_asked() -> Result<bool> {
    if env::args_os().nth(1) != Some(SERVE_FLAG.into()) {
        return Ok(false);
    }
    let arguments = ServeArguments::parse_from(env::args_os().skip(1));
    nfs4_server::prepare_process();
    let listener = nfs4_server::listen(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    let Variant { locking, export } = arguments.variant;
    let options = Options::default().with(&format!("rw,insecure,no_root_squash,{export}"))?;
    let export = ExportSpec::for_loopback(arguments.dir, options);
    let mut config = Config::new([export], arguments.state_dir);
    config.metrics = true;
    if locking == Locking::GlobalMutex {
        config.instruments.state_gate = Some(Arc::new(GlobalMutex::default()));
    }
    arguments.data_path.apply(&mut config);
    let server = Server::start(listener, config)?;
    println!("{}", server.address());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    server.stop();
    Ok(true)
}
