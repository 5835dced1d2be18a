//! The flags of `nfs4d serve`. `move-state` shares those for etcd.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, Args, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

use super::values::{ListenAddress, etcd_url, group_name, listen_address, seconds, socket_address};

const PORT_VARIABLE: &str = "NFS4D_PORT";

#[derive(Args)]
#[command(mut_args = with_variable)]
pub struct Serve {
    /// The directory that clients mount as server:/
    #[arg(required_unless_present = "exports")]
    pub dir: Option<PathBuf>,

    /// Serve what an exports(5) file says, and FILE.d/*.exports with it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dir", "options", "allow"])]
    pub exports: Option<PathBuf>,

    /// Reload whenever FILE.d/*.exports change, as they do by `zfs set sharenfs`
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub watch_exports: bool,

    /// Take a user's groups from this machine, not from the client, which sends at most 16
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub manage_gids: bool,

    /// Export options as in exports(5), applied over rw,sync,secure,root_squash
    ///
    /// ro, rw, sync, async, secure, insecure, root_squash, no_root_squash, all_squash,
    /// no_all_squash, anonuid=ID, anongid=ID, sec=FLAVOURS, xprtsec=TRANSPORTS, refer=PATH@HOST,
    /// crossmnt and mp, separated by commas.
    #[arg(short, long, value_name = "OPTIONS")]
    pub options: Vec<String>,

    /// Admit an address, a network, a host name, a wildcard, an @netgroup or '*', besides this machine
    #[arg(long, value_name = "CLIENT", value_delimiter = ',')]
    pub allow: Vec<String>,

    /// Where to listen; give it again for more [default: 127.0.0.1, or all addresses with --allow or --exports]
    #[arg(long, value_name = "ADDR[:PORT]", value_delimiter = ',', value_parser = listen_address)]
    pub listen: Vec<ListenAddress>,

    /// The port to listen on [default: 2049]
    #[arg(long, value_name = "PORT")]
    pub port: Option<u16>,

    /// Where to keep what must survive a restart [default: a folder named after the first port, under
    /// /var/lib/nfs4d for root, else under the XDG state directory]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// How long a silent client is sure to keep its state
    #[arg(long, value_name = "SECONDS", default_value_t = 90, value_parser = value_parser!(u32).range(1..=3600))]
    pub lease: u32,

    /// Grant no delegations
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub no_delegations: bool,

    /// Grant delegations even if local programs cannot be made to wait for their recall
    ///
    /// That takes CAP_SYS_ADMIN at the start. Without it, a local tar or touch of a delegated file
    /// fails with EAGAIN, so by default nothing is delegated. Safe if only clients use the files.
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub force_delegations: bool,

    /// Let a 4.2 client that holds a delegation keep the file's times (RFC 9754)
    ///
    /// Linux then loses times that a program sets on a delegated file, as touch -d does.
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub delegated_timestamps: bool,

    /// Keep clients' byte-range locks apart from local programs' fcntl locks
    ///
    /// Faster for files with thousands of locked ranges. Safe only if no local program locks
    /// the exported files.
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub no_local_locks: bool,

    /// Writers wait once a file system has this much unwritten data
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub dirty_high: u32,

    /// They go on once it is down to this much, and are paced to the disk above it [default: three quarters of --dirty-high]
    #[arg(long, value_name = "MIB")]
    pub dirty_low: Option<u32>,

    /// The server's certificate chain for RPC over TLS, in PEM form; a reload reads it again
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// The authorities whose certificates admit a client to an xprtsec=mtls export
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_ca: Option<PathBuf>,

    /// A revocation list from each of those authorities, in PEM or DER form
    ///
    /// A reload reads it again, and closes the connections whose certificates it revokes.
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    pub tls_crl: Option<PathBuf>,

    /// The Kerberos keytab, for exports with sec=krb5, krb5i or krb5p [default: $KRB5_KTNAME, or /etc/krb5.keytab]
    #[arg(long, value_name = "FILE")]
    pub keytab: Option<PathBuf>,

    /// What follows the @ in the names of owners [default: as in /etc/idmapd.conf, or the host's DNS domain]
    #[arg(long, value_name = "DOMAIN")]
    pub domain: Option<String>,

    /// Change a limit on what clients may use, as in connections=1000,opens=50000
    ///
    /// The limits are payload-kib, operations, connections, requests, connection-buffer-mib,
    /// buffer-mib, stall-seconds, tls-records, workers, clients, unconfirmed-clients, sessions, slots,
    /// cached-reply-bytes, owners, opens, locks, delegations, copies, contexts and descriptors.
    #[arg(long, value_name = "NAME=N", value_delimiter = ',')]
    pub limit: Vec<String>,

    /// Serve Prometheus metrics at /metrics and a health check at /healthz, to anyone who connects
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    pub metrics: Option<SocketAddr>,

    /// How long an export may take to pass the health check
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub health_timeout: Duration,

    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// The least that is logged; debug adds every operation
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub log_level: LogLevel,

    /// Append a line of JSON to this file for each change that a client makes or is refused; a reload reopens it
    ///
    /// No file is then delegated for writing, since a holder opens it without telling the server.
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,

    /// Record opens for reading and directory listings there too; no file is then delegated
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub audit_reads: bool,

    #[command(flatten, next_help_heading = "Failover")]
    pub etcd: Etcd,

    /// A shell command that fences the storage and takes the address; if it fails, this member does not serve
    ///
    /// $NFS4D_UNFENCED names the hosts that have served and did not clean up.
    #[arg(long, value_name = "COMMAND", requires = "etcd")]
    pub on_promote: Option<String>,

    /// A shell command that undoes --on-promote; it also runs at the start
    #[arg(long, value_name = "COMMAND", requires = "etcd")]
    pub on_demote: Option<String>,

    /// How long each of those commands may take
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds, requires = "etcd")]
    pub hook_timeout: Duration,
}

impl Serve {
    /// Whether a lone server's arguments depend on the working directory.
    pub fn has_relative_paths(&self) -> bool {
        let files = [
            &self.tls_cert,
            &self.tls_key,
            &self.tls_ca,
            &self.tls_crl,
            &self.keytab,
        ];
        let paths = [&self.dir, &self.exports, &self.state_dir, &self.audit_log].into_iter();
        paths.chain(files).flatten().any(|path| path.is_relative())
    }
}

#[derive(Args)]
#[group(skip)]
pub struct Etcd {
    /// The members of the etcd cluster that a failover group keeps its state in, separated by commas
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = etcd_url, requires = "group")]
    pub etcd: Vec<String>,

    /// The failover group: of the machines that give this name, one serves and the others stand by
    #[arg(long, value_name = "NAME", value_parser = group_name, requires = "etcd")]
    pub group: Option<String>,

    /// How long a server goes on without hearing from etcd; a standby waits that out
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = value_parser!(u32).range(2..=600), requires = "etcd")]
    pub etcd_timeout: u32,

    /// The authorities of etcd's certificates, in PEM form, for https URLs
    #[arg(long, value_name = "FILE", requires = "etcd")]
    pub etcd_ca: Option<PathBuf>,

    /// The certificate chain to show to etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    pub etcd_cert: Option<PathBuf>,

    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,

    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME", requires_all = ["etcd", "etcd_password_file"])]
    pub etcd_user: Option<String>,

    /// A file whose first line is that user's password
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    pub etcd_password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

/// Lets a setting be given in the environment too: `--state-dir` as `NFS4D_STATE_DIR`, and so on.
pub fn with_variable(setting: Arg) -> Arg {
    let name = format!("NFS4D_{}", setting.get_id()).to_uppercase();
    // Kubernetes sets NFS4D_PORT=tcp://ADDR:PORT in each pod beside a service called nfs4d.
    if name == PORT_VARIABLE && env::var(&name).is_ok_and(|it| it.starts_with("tcp://")) {
        return setting;
    }
    setting.env(&*name.leak())
}

pub fn port_in_environment() -> Option<u16> {
    env::var(PORT_VARIABLE).ok()?.parse().ok()
}
