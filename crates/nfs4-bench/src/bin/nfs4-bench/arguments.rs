//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedI64ValueParser;
use clap::{Args, Parser, Subcommand, value_parser};
use nfs4_bench::data_path::{WORKLOADS, Workload};
use nfs4_bench::metadata::Row;
use nfs4_bench::scale::{Case, Neighbour, Restart};
use nfs4_bench::scratch::ScratchOptions;

/// Measures NFSv4 servers over the wire.
///
/// Each server that it starts gets a fresh ext4 with a journal, on a loop device, which needs root.
/// NFS-Ganesha is the newest that Debian has, unless GANESHA_PROGRAM names another.
#[derive(Parser)]
#[command(name = "nfs4-bench", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Subcommand)]
pub enum Command {
    /// Describe the workloads
    List,
    /// Measure nfs4d, or any other server
    Run {
        #[command(flatten)]
        selection: Selection,
        /// Start nothing, and use this server
        #[arg(long, value_name = "ADDR:PORT")]
        server: Option<String>,
        /// A directory on that server, in which to make and remove the files
        #[arg(long, requires = "server", default_value = "/")]
        path: String,
    },
    /// Compare nfs4d with the naive designs that it avoids
    Baselines(Selection),
    /// Compare nfs4d with NFS-Ganesha (needs root)
    Ganesha(Selection),
    /// Make both comparisons
    All,
    /// Compare nfs4d with NFS-Ganesha and with local system calls, on state and metadata
    Metadata(MetadataChoices),
    /// Measure nfs4d with very many opens, clients, files and exports, beside bad neighbours, and in a restart
    Scale(ScaleChoices),
}

#[derive(Args)]
pub struct ScaleChoices {
    /// [default: all but neighbours, exports and restart]
    #[arg(value_name = "CASE", value_enum)]
    pub cases: Vec<Case>,
    /// The program that neighbours, exports and restart run [default: the nfs4d beside this one]
    #[arg(long, value_name = "PROGRAM")]
    pub nfs4d: Option<PathBuf>,
    /// An earlier nfs4d program, to measure in turns with it in the case `users`
    #[arg(long, value_name = "PROGRAM")]
    pub earlier: Option<PathBuf>,
    /// Which neighbours to try, separated by commas [default: all]
    #[arg(long, value_name = "NAME", value_enum, value_delimiter = ',')]
    pub neighbour: Vec<Neighbour>,
    /// Which restarts to time, separated by commas [default: all]
    #[arg(long, value_name = "NAME", value_enum, value_delimiter = ',')]
    pub restart: Vec<Restart>,
}

#[derive(Args)]
pub struct Selection {
    /// [default: all that apply]
    #[arg(value_name = "WORKLOAD", value_parser = workload)]
    pub workloads: Vec<&'static Workload>,
}

#[derive(Args)]
pub struct MetadataChoices {
    /// [default: all]
    #[arg(value_name = "ROW", value_enum)]
    pub rows: Vec<Row>,
    /// Run no rival and no floor, and name the server's process, as for a profile
    #[arg(long)]
    pub only_nfs4d: bool,
    /// Take as the rival nfs4d itself, reached over this many connections, and run no floor
    #[arg(long, value_name = "N", value_parser = connection_count(), conflicts_with = "only_nfs4d")]
    pub beside_connections: Option<u8>,
    /// Start nothing, and use this server, which must run on this machine
    #[arg(long, value_name = "ADDR:PORT", requires = "local_path", conflicts_with_all = ["only_nfs4d", "beside_connections", "charts"])]
    pub server: Option<String>,
    /// A directory on that server, in which to make and remove the files
    #[arg(long, requires = "server", default_value = "/")]
    pub path: String,
    /// The same directory, as a local program names it
    #[arg(long, value_name = "DIR", requires = "server")]
    pub local_path: Option<PathBuf>,
    /// Offer no back channel, so that no server grants a delegation
    #[arg(long)]
    pub no_callbacks: bool,
    /// Draw SVG charts into this directory
    #[arg(long, value_name = "DIR", conflicts_with = "only_nfs4d")]
    pub charts: Option<PathBuf>,
}

#[derive(Args)]
pub struct Settings {
    /// The length of one round [default: 1.5]
    #[arg(long, global = true, value_parser = round_length)]
    pub seconds: Option<Duration>,
    /// How many rounds each server runs
    #[arg(long, global = true, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// The minor version to speak
    #[arg(long, global = true, default_value_t = 1, value_parser = value_parser!(u32).range(0..=i64::from(nfs4_wire::MAX_MINOR)))]
    pub minor: u32,
    /// How many connections the client has, like the mount option nconnect
    #[arg(long, global = true, default_value_t = 1, value_parser = connection_count())]
    pub connections: u8,
    /// Divide the sizes of the files by this; for scale and metadata, also the numbers of files, clients and exports
    #[arg(long, global = true, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=1024))]
    pub shrink: u64,
    /// Where to make the temporary directories [default: $TMPDIR, or /tmp]
    #[arg(long, global = true, value_name = "PARENT")]
    pub temp_dir: Option<PathBuf>,
    /// Serve the temporary directories themselves, with no loop device and no root
    #[arg(long, global = true)]
    pub no_ext4: bool,
    /// Print the results as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Settings {
    pub fn scratch(&self) -> ScratchOptions {
        ScratchOptions {
            parent: self.temp_dir.clone().unwrap_or_else(std::env::temp_dir),
            ext4: !self.no_ext4,
        }
    }

    pub fn round_length(&self) -> Duration {
        self.seconds.unwrap_or(Duration::from_millis(1500))
    }
}

/// As many as Linux allows with `nconnect`.
fn connection_count() -> RangedI64ValueParser<u8> {
    value_parser!(u8).range(1..=16)
}

fn workload(name: &str) -> Result<&'static Workload, &'static str> {
    let found = WORKLOADS.iter().find(|workload| workload.name == name);
    found.ok_or("there is no such workload; see `nfs4-bench list`")
}

/// One server's client is silent during the other's round, and must keep its lease.
fn round_length(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.01..=30.0).contains(it));
    let seconds = seconds.ok_or("give a number from 0.01 to 30")?;
    Ok(Duration::from_secs_f64(seconds))
}
