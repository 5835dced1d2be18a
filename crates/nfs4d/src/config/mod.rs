//! From the arguments to a server's settings.

pub mod addresses;
pub mod exports;
pub mod listen;
pub mod passed_sockets;
pub mod security;
pub mod state_dir;

use std::time::Duration;

use anyhow::{Context, ensure};
use nfs4_export::Watermarks;
use nfs4_server::{AuditSettings, Config, ServerLimits};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::arguments::Serve;
use exports::ExportsSource;

pub const NFS_PORT: u16 = 2049;

/// Lets a standby find the mistakes in its arguments that would stop its server from starting.
pub fn check(arguments: &Serve, source: &ExportsSource) -> anyhow::Result<()> {
    let (exports, _) = source.read()?;
    limits(arguments)?;
    // `--on-promote` may mount the disk that the audit log is on.
    if arguments.on_promote.is_none() {
        audit_settings(arguments)?
            .iter()
            .try_for_each(AuditSettings::check)?;
    }
    Ok(configure(Config::new(exports, ""), arguments)?.check_security()?)
}

pub fn configure(mut config: Config, arguments: &Serve) -> anyhow::Result<Config> {
    ensure!(
        !(arguments.delegated_timestamps && arguments.no_delegations),
        "--delegated-timestamps cannot be used with --no-delegations"
    );
    ensure!(
        !(arguments.force_delegations && arguments.no_delegations),
        "--force-delegations cannot be used with --no-delegations"
    );
    ensure!(
        !arguments.watch_exports || arguments.exports.is_some(),
        "--watch-exports needs --exports"
    );
    config.lease = Duration::from_secs(arguments.lease.into());
    config.delegations = !arguments.no_delegations;
    config.force_delegations = arguments.force_delegations;
    config.watermarks = watermarks(arguments)?;
    config.delegated_timestamps = arguments.delegated_timestamps;
    config.local_locks = !arguments.no_local_locks;
    config.manage_gids = arguments.manage_gids;
    config.tls = security::tls_files(arguments)?;
    let domain = arguments.domain.clone();
    config.domain = domain.unwrap_or_else(security::default_domain);
    config.audit = audit_settings(arguments)?;
    config.metrics = arguments.metrics.is_some();
    Ok(config)
}

/// Root also raises the hard limit if nobody has chosen one, since Linux's own leaves room for only
/// 256 delegations.
fn raise_descriptor_limit() -> nix::Result<()> {
    const LINUX_DEFAULTS: (u64, u64) = (1024, 4096);
    const SYSTEMD_DEFAULT: u64 = 524_288;
    let raise_to = |limit| setrlimit(Resource::RLIMIT_NOFILE, limit, limit);
    match getrlimit(Resource::RLIMIT_NOFILE)? {
        LINUX_DEFAULTS if raise_to(SYSTEMD_DEFAULT).is_ok() => Ok(()),
        (_, hard_limit) => raise_to(hard_limit),
    }
}

pub fn limits(arguments: &Serve) -> anyhow::Result<ServerLimits> {
    // The default limits are derived from RLIMIT_NOFILE, so raise it first.
    raise_descriptor_limit()?;
    let mut limits = ServerLimits::default();
    for setting in &arguments.limit {
        limits.set(setting).context("--limit")?;
    }
    Ok(limits)
}

fn audit_settings(arguments: &Serve) -> anyhow::Result<Option<AuditSettings>> {
    let Some(path) = &arguments.audit_log else {
        ensure!(!arguments.audit_reads, "--audit-reads needs --audit-log");
        return Ok(None);
    };
    let path = std::path::absolute(path).context("--audit-log")?;
    Ok(Some(AuditSettings::new(path, arguments.audit_reads)))
}

fn watermarks(arguments: &Serve) -> anyhow::Result<Watermarks> {
    let bytes = |mebibytes| u64::from(mebibytes) << 20;
    let high = bytes(arguments.dirty_high);
    let low = arguments.dirty_low.map_or(high / 4 * 3, bytes);
    ensure!(
        low < high,
        "--dirty-low must be less than --dirty-high, which is {}",
        arguments.dirty_high
    );
    Ok(Watermarks { high, low })
}
