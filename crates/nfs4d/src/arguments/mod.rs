//! The command line. The doc comments on its types are the text of `--help` and the manual page.

mod limit;
mod serve;
mod top;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::Resettable;
use clap::error::ErrorKind;
use clap::{Arg, Args, Parser, Subcommand, ValueEnum};

pub use limit::Limit;
pub use serve::{Etcd, LogFormat, LogLevel, Serve, port_in_environment};
pub use top::Top;
use values::{host_and_port, seconds};

/// A user-space NFSv4.0, 4.1 and 4.2 server.
#[derive(Parser)]
#[command(name = "nfs4d", version = version())]
pub struct Arguments {
    /// Only check that `serve` could replace the running server, which gives this flag
    #[arg(long, hide = true)]
    pub check_upgrade: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a directory, or the exports in a file
    Serve(Box<Serve>),
    /// List what `serve` would refuse or skip in an exports file, and print the effective options
    ///
    /// Run it as the server's user, with the server's flags for ports, TLS and Kerberos. The exit status
    /// is 0 if every export would be served, and 1 otherwise.
    Check(Box<Check>),
    /// Check that any NFSv4 server answers
    ///
    /// It needs no privileged port. The exit status is 0 if the server serves its root or
    /// properly refuses to, and 1 otherwise.
    Probe(Probe),
    /// Show what a running server serves and holds
    Status(Listing),
    /// List its clients
    Clients(FilteredListing),
    /// List the files that they have open
    Opens(FilteredListing),
    /// List the byte-range locks that they hold or wait for
    Locks(FilteredListing),
    /// List the files and directories that are delegated to them
    Delegations(FilteredListing),
    /// Watch who and what keeps it busy
    ///
    /// On a terminal, the keys u, f, e, c and o choose the rows, s changes their order, and q quits.
    Top(Top),
    /// Limit the bytes or operations a second of a user, a client or an export, or list the limits
    ///
    /// A limit takes effect at once, and is kept across restarts.
    Limit(Limit),
    /// End a client or the wait for it, and free its opens, locks and delegations
    Evict(Evict),
    /// Let go of the files beneath a path, for an unmount or a snapshot, and show who still holds any
    ///
    /// It recalls their delegations, flushes what clients have written, and closes idle descriptors.
    /// A client whose lease has lapsed is expired only if it holds a delegation there.
    /// The exit status is 0 if nothing is held, 3 if files are still open, and 4 if a client has
    /// not returned a delegation in time, or a disk has not finished.
    Release(Release),
    /// Have a running server read its exports again
    ///
    /// The exit status is 0 if all are served, 3 if some are skipped, and 1 if the old ones stay
    /// in force.
    Reload(Reload),
    /// Print or change the least that a running server logs
    ///
    /// A restart or an upgrade goes back to --log-level.
    LogLevel(ChangeLogLevel),
    /// Replace a running server by the installed program, without closing its ports
    ///
    /// The new program gets the same arguments, environment and process ID. The exit status is 0
    /// once it serves, 1 if it cannot start, in which case the old one serves on, and 3 if the
    /// running server is too old to know this command.
    Upgrade(WhichServer),
    /// Have the serving member of a failover group give way to a standby
    ///
    /// It returns once that one serves. The member that gave way stands by.
    Handover(WhichServer),
    /// Move a stopped server's state into etcd, so that a failover group keeps its clients' handles
    MoveState(MoveState),
    /// Print the manual page, or completions for a shell
    Generate { what: Generated },
}

// It takes the flags of `serve`, so that the two cannot disagree on them.
#[derive(Args)]
#[command(mut_args = for_check)]
pub struct Check {
    #[command(flatten)]
    pub serve: Serve,
}

/// The exports file takes the place of DIR, and help shows only the flags that exports depend on.
fn for_check(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "dir" => flag
            .value_name("FILE")
            .env(None)
            .conflicts_with_all(["options", "allow"])
            .help("An exports(5) file; FILE.d/*.exports is read with it"),
        "exports" => flag
            .conflicts_with(Resettable::Reset)
            .conflicts_with_all(["options", "allow"])
            .help("Another way to give FILE"),
        "keytab" | "listen" | "port" | "state_dir" | "health_timeout" => flag,
        id if id.starts_with("tls_") => flag,
        _ => flag.hide(true),
    }
}

#[derive(Args)]
#[command(mut_arg("etcd", |etcd| etcd.required(true)), mut_args = serve::with_variable)]
pub struct MoveState {
    /// The server's state directory [default: that of --port]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// The port that its default state directory is named after [default: 2049]
    #[arg(long, value_name = "PORT")]
    pub port: Option<u16>,

    #[command(flatten)]
    pub etcd: Etcd,
}

#[derive(Args)]
pub struct Probe {
    /// The server; a host name will do for the address
    #[arg(value_name = "ADDR:PORT", value_parser = host_and_port)]
    pub server: String,

    /// How long to wait for it
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds, env = "NFS4D_PROBE_TIMEOUT")]
    pub timeout: Duration,
}

#[derive(Args, Clone)]
pub struct WhichServer {
    /// The running server's state directory [default: that of --port]
    #[arg(long, value_name = "DIR", env = "NFS4D_STATE_DIR")]
    pub state_dir: Option<PathBuf>,

    /// The running server's port, if it has a default state directory [default: $NFS4D_PORT, or 2049]
    #[arg(long, value_name = "PORT")]
    pub port: Option<u16>,
}

#[derive(Args)]
pub struct Listing {
    #[command(flatten)]
    pub server: WhichServer,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct FilteredListing {
    /// Only what concerns this file, or this directory and the files beneath it
    pub path: Option<PathBuf>,

    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Release {
    /// A file or directory in an export, or a directory above some
    pub path: PathBuf,

    /// How long to wait for the clients, and then for the disks
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,

    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Reload {
    /// Exit with 0 even if some exports are skipped, as a service manager expects
    #[arg(long)]
    pub allow_skipped: bool,

    #[command(flatten)]
    pub server: WhichServer,
}

#[derive(Args)]
pub struct Evict {
    /// Its ID, address or host name, as `nfs4d clients` shows them, or a unique part of its host name
    pub client: String,

    #[command(flatten)]
    pub server: WhichServer,
}

#[derive(Args)]
pub struct ChangeLogLevel {
    /// The new level; debug adds every operation
    #[arg(ignore_case = true)]
    pub level: Option<LogLevel>,

    #[command(flatten)]
    pub server: WhichServer,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Generated {
    Man,
    Bash,
    Zsh,
    Fish,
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

/// Such as `0.1.0 (+kerberos -etcd)`.
fn version() -> &'static str {
    let sign = |is_built| if is_built { '+' } else { '-' };
    let (kerberos, etcd) = (
        sign(cfg!(feature = "kerberos")),
        sign(cfg!(feature = "etcd")),
    );
    format!(
        "{} ({kerberos}kerberos {etcd}etcd)",
        env!("CARGO_PKG_VERSION")
    )
    .leak()
}

/// Keeps clap's error and its tip, and drops the usage text.
fn one_line(message: &str) -> String {
    let paragraphs = message.trim_start_matches("error: ").split("\n\n");
    paragraphs
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"))
        .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
        .chain(["see --help".into()])
        .collect::<Vec<_>>()
        .join("; ")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_setting_of_the_server_has_a_variable_of_its_name() {
        let command = Arguments::command();
        for setting in command.find_subcommand("serve").unwrap().get_arguments() {
            let name = format!("NFS4D_{}", setting.get_id().as_str().to_uppercase());
            assert_eq!(setting.get_env(), Some(name.as_ref()));
            // The test harness uses these names.
            assert!(!name.starts_with("NFS4D_TEST_") && name != "NFS4D_BIN_DIR");
        }
    }
}
