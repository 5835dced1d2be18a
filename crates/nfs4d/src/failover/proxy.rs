//! Answers the control socket, the HTTP port and the watchdog for a supervisor. While the server
//! runs, most requests are forwarded to it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nfs4_failover::{Member, Role, SupervisorHandle};
use nfs4_server::TlsFiles;
use serde::de::DeserializeOwned;

use crate::arguments::LogLevel;
use crate::config::exports::ExportsSource;
use crate::control::reports::{GroupStatus, Health, Reloaded, Status};
use crate::control::{Request, client, success};
use crate::endpoints::{Instance, systemd};
use crate::process::{log, log_level};

/// `nfs4d status` must answer while etcd does not.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(derive_more::Constructor)]
pub struct Proxy {
    supervisor: Arc<SupervisorHandle>,
    state_dir: PathBuf,
    source: ExportsSource,
    tls: Option<TlsFiles>,
}

impl Proxy {
    fn ask_server<T: DeserializeOwned>(&self, request: &Request) -> anyhow::Result<T> {
        client::decode(&self.relay(request)?)
    }

    fn relay(&self, request: &Request) -> anyhow::Result<String> {
        match self.supervisor.role() {
            Role::Serving { .. } => client::relay(&self.state_dir, request),
            role => Err(role.not_serving()),
        }
    }

    fn status(&self) -> anyhow::Result<Status> {
        let membership = self.supervisor.membership(MEMBERSHIP_TIMEOUT);
        let silent = membership.is_none().then(|| "etcd does not answer".into());
        let (membership, role) = (membership.unwrap_or_default(), self.supervisor.role());
        let host = |member: &Member| member.host.clone();
        let group = GroupStatus {
            name: self.supervisor.group().name().into(),
            role: role.to_string(),
            serving: membership.serving().map(host),
            standbys: membership.standbys().map(host).collect(),
            trouble: self.supervisor.last_error().or(silent),
        };
        Ok(match role {
            Role::Serving { .. } => Status::Serving {
                server: self.ask_server(&Request::Status)?,
                group: Some(group),
            },
            _ => Status::NotServing {
                version: env!("CARGO_PKG_VERSION").into(),
                pid: std::process::id(),
                group,
            },
        })
    }

    /// A server that starts later asks for the level.
    fn change_log_level(&self, level: Option<LogLevel>) -> anyhow::Result<LogLevel> {
        let current = log_level::change(level);
        let request = Request::LogLevel(level);
        match level.map(|_| self.supervisor.role()) {
            Some(Role::Serving { .. }) => return self.ask_server(&request),
            // It may have asked already. If it has no socket yet, it has not.
            Some(Role::Starting { .. }) => drop(client::relay(&self.state_dir, &request)),
            _ => {}
        }
        Ok(current)
    }

    /// A standby only checks the exports and the TLS files, because its server will read them when it starts.
    fn reload(&self) -> anyhow::Result<Reloaded> {
        if !matches!(self.supervisor.role(), Role::Standby | Role::BackingOff(_)) {
            return self.ask_server(&Request::Reload);
        }
        let check = || {
            let expiry = self.tls.as_ref().map(TlsFiles::check).transpose()?;
            let (_, mut warnings) = self.source.read()?;
            warnings.extend(expiry.flatten());
            anyhow::Ok(warnings)
        };
        let warnings = check()
            .inspect_err(|error| tracing::warn!("{error:#}; this standby could not serve"))?;
        tracing::info!("checked {}", self.source.path().display());
        Ok(Reloaded {
            served: 0,
            warnings,
            skipped: Vec::new(),
        })
    }
}

impl Instance for Proxy {
    fn answer(&self, request: Request) -> anyhow::Result<String> {
        let flush = || self.ask_server(&Request::Flush);
        match request {
            Request::Status => success(self.status()?),
            Request::Reload => success(systemd::while_reloading(|| self.reload())?),
            Request::Handover => success(self.supervisor.hand_over(flush)?),
            Request::LogLevel(level) => success(self.change_log_level(level)?),
            Request::Upgrade => anyhow::bail!(crate::upgrade::IN_A_GROUP),
            _ => self.relay(&request),
        }
    }

    fn metrics(&self) -> anyhow::Result<String> {
        let (serving, others) = match self.supervisor.role().is_serving() {
            true => (1, self.ask_server(&Request::Metrics)?),
            false => (0, "# EOF\n".to_owned()),
        };
        let dropped = log::dropped_metric("nfs4d_supervisor_log_lines_dropped");
        Ok(format!(
            "# HELP nfs4d_serving 1 on the member of a failover group that serves.\n\
             # TYPE nfs4d_serving gauge\nnfs4d_serving {serving}\n{dropped}{others}"
        ))
    }

    fn health(&self, timeout: Duration) -> Health {
        let role = self.supervisor.role();
        let reason = match role {
            Role::Serving { .. } => {
                let health = self.ask_server(&Request::Health(timeout));
                return health.unwrap_or_else(|error| Health::bad(format!("failed: {error}")));
            }
            Role::Starting { .. } => "elected, and not serving yet",
            Role::Stopping => "giving up service",
            Role::Standby | Role::BackingOff(_) => "waiting for its turn",
        };
        let reason = self.supervisor.last_error().unwrap_or(reason.into());
        Health::bad(format!("{role}: {reason}"))
    }

    fn responds_within(&self, timeout: Duration) -> bool {
        self.supervisor.responds_within(timeout)
            && (!self.supervisor.role().is_serving()
                || matches!(self.ask_server(&Request::Ping(timeout)), Ok(true)))
    }
}
