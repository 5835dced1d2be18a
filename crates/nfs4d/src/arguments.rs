//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, value_parser};

/// A user-space NFSv4.0, 4.1 and 4.2 server.
#[derive(Parser)]
#[command(name = "nfs4d", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a directory, or the exports in a file
    Serve(Serve),
    /// Print each path and client of an exports file with its effective options
    Check(Check),
}

#[derive(Args)]
pub struct Check {
    /// An exports(5) file; FILE.d/*.exports is read with it
    #[arg(long, value_name = "FILE")]
    pub exports: PathBuf,
}

#[derive(Args)]
pub struct Serve {
    /// The directory that clients mount as server:/
    #[arg(required_unless_present = "exports")]
    pub dir: Option<PathBuf>,

    /// Serve what an exports(5) file says, and FILE.d/*.exports with it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dir", "options", "allow"])]
    pub exports: Option<PathBuf>,

    /// Take a user's groups from this machine, not from the client, which sends at most 16
    #[arg(long)]
    pub manage_gids: bool,

    /// Export options as in exports(5), applied over rw,sync,secure,root_squash
    ///
    /// ro, rw, sync, async, secure, insecure, root_squash, no_root_squash, all_squash,
    /// no_all_squash, anonuid=ID, anongid=ID, crossmnt and mp, separated by commas.
    #[arg(short, long, value_name = "OPTIONS")]
    pub options: Vec<String>,

    /// Admit an address, a network, a host name, a wildcard, an @netgroup or '*', besides this machine
    #[arg(long, value_name = "CLIENT")]
    pub allow: Vec<String>,

    /// Where to listen [default: 127.0.0.1:2049, or all addresses with --allow or --exports]
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    pub listen: Option<SocketAddr>,

    /// Where to keep what must survive a restart [default: a folder per port, under
    /// /var/lib/nfs4d for root, else under the XDG state directory]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// How long a silent client is sure to keep its state
    #[arg(long, value_name = "SECONDS", default_value_t = 90, value_parser = value_parser!(u32).range(1..=3600))]
    pub lease: u32,

    /// Grant no delegations
    #[arg(long)]
    pub no_delegations: bool,

    /// Let a 4.2 client that holds a delegation keep the file's times (RFC 9754)
    ///
    /// Linux 6.12 then loses times that a program sets on a delegated file, as touch -d does.
    #[arg(long, conflicts_with = "no_delegations")]
    pub delegated_timestamps: bool,

    /// Keep clients' byte-range locks apart from local programs' fcntl locks
    ///
    /// Faster for files with thousands of locked ranges. Safe only if no local program locks
    /// the exported files.
    #[arg(long)]
    pub no_local_locks: bool,

    /// Writers wait once a file system has this much unwritten data
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub dirty_high: u32,

    /// They go on once it is down to this much [default: three quarters of --dirty-high]
    #[arg(long, value_name = "MIB")]
    pub dirty_low: Option<u32>,
}

impl Arguments {
    /// Exits with one line if an argument is wrong.
    pub fn from_command_line() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            {
                error.exit();
            }
            eprintln!("nfs4d: {}", one_line(&error.to_string()));
            std::process::exit(error.exit_code())
        })
    }
}

/// Keeps clap's complaint and its tip, and drops the usage text.
fn one_line(message: &str) -> String {
    let paragraphs = message.trim_start_matches("error: ").split("\n\n");
    paragraphs
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"))
        .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
        .chain(["see --help".into()])
        .collect::<Vec<_>>()
        .join("; ")
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replacen("localhost:", "127.0.0.1:", 1)
        .parse()
        .map_err(|_| "write an address and a port, like 127.0.0.1:2049 or [::]:2049")
}
