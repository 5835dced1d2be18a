//! What the supervisor answers to administrators, load balancers and the service manager. While
//! its server runs, it passes their questions on.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::bail;
use nfs4_failover::election::{Member, Membership};
use nfs4_failover::etcd::Group;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::handover;
use crate::config::exports::ExportsSource;
use crate::control::reports::{GroupStatus, Status};
use crate::control::{self, Request, success};
use crate::endpoints::systemd;
use crate::endpoints::{Health, Instance};
use crate::process::log;
use crate::serve::running::Reloaded;

/// `nfs4d status` must answer while etcd does not.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(1);

/// The IDs are the member's in the election.
#[derive(Clone)]
pub enum Role {
    Standby,
    Starting {
        id: String,
    },
    Serving {
        id: String,
        handover: Arc<Notify>,
    },
    Stopping,
    /// Out of the election for a while, for this reason.
    BackingOff(String),
}

impl Role {
    fn name(&self) -> &'static str {
        match self {
            Self::Standby | Self::BackingOff(_) => "standby",
            Self::Starting { .. } => "starting",
            Self::Serving { .. } => "serving",
            Self::Stopping => "stopping",
        }
    }
}

pub struct Proxy {
    pub group: Group,
    pub state_dir: PathBuf,
    pub runtime: Handle,
    source: ExportsSource,
    role: Mutex<Role>,
}

impl Proxy {
    pub fn new(group: Group, state_dir: PathBuf, source: ExportsSource) -> Self {
        Self {
            group,
            state_dir,
            runtime: Handle::current(),
            source,
            role: Mutex::new(Role::Standby),
        }
    }

    pub fn role(&self) -> Role {
        self.role.lock().clone()
    }

    pub fn set_role(&self, role: Role) {
        *self.role.lock() = role;
    }

    pub fn ask_server<T: DeserializeOwned>(&self, request: &Request) -> anyhow::Result<T> {
        control::decode(&self.relay(request)?)
    }

    fn relay(&self, request: &Request) -> anyhow::Result<String> {
        match self.role() {
            Role::Serving { .. } => control::relay(&self.state_dir, request),
            role => bail!("{}", not_serving(&role)),
        }
    }

    fn is_serving(&self) -> bool {
        matches!(self.role(), Role::Serving { .. })
    }

    fn last_error(&self) -> Option<String> {
        match self.role() {
            Role::BackingOff(reason) => Some(reason),
            _ => self.group.last_error(),
        }
    }

    fn status(&self) -> anyhow::Result<Status> {
        let membership =
            async { tokio::time::timeout(MEMBERSHIP_TIMEOUT, Membership::read(&self.group)).await };
        let membership = self.runtime.block_on(membership).ok().and_then(Result::ok);
        let silent = membership.is_none().then(|| "etcd does not answer".into());
        let (membership, role) = (membership.unwrap_or_default(), self.role());
        let host = |member: &Member| member.host.clone();
        let group = GroupStatus {
            name: self.group.name().into(),
            role: role.name().into(),
            serving: membership.serving().map(host),
            standbys: membership.standbys().map(host).collect(),
            trouble: self.last_error().or(silent),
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

    /// A standby only checks the table: its server will read it anew.
    fn reload(&self) -> anyhow::Result<Reloaded> {
        if !matches!(self.role(), Role::Standby | Role::BackingOff(_)) {
            return self.ask_server(&Request::Reload);
        }
        let (_, warnings) = (self.source.read())
            .inspect_err(|error| tracing::warn!("{error:#}; this standby could not serve"))?;
        tracing::info!("checked {}", self.source.path().display());
        Ok(Reloaded {
            served: 0,
            warnings,
            skipped: Vec::new(),
        })
    }
}

pub fn not_serving(role: &Role) -> String {
    let role = role.name();
    format!("this member does not serve (its role is {role}); `nfs4d status` shows which does")
}

impl Instance for Proxy {
    fn answer(&self, request: Request) -> anyhow::Result<String> {
        match request {
            Request::Status => success(self.status()?),
            Request::Reload => success(systemd::while_reloading(|| self.reload())?),
            Request::Handover => success(handover::run(self)?),
            _ => self.relay(&request),
        }
    }

    fn metrics(&self) -> anyhow::Result<String> {
        let (serving, others) = match self.is_serving() {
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
        let role = self.role();
        let reason = match role {
            Role::Serving { .. } => {
                let health = self.ask_server(&Request::Health(timeout));
                return health.unwrap_or_else(|error| Health::bad(format!("failed: {error}")));
            }
            Role::Starting { .. } => "elected, and not serving yet",
            Role::Stopping => "giving up service",
            Role::Standby | Role::BackingOff(_) => "waiting for its turn",
        };
        let reason = self.last_error().unwrap_or_else(|| reason.into());
        Health::bad(format!("{}: {reason}", role.name()))
    }

    fn responds_within(&self, timeout: Duration) -> bool {
        let (respond, response) = mpsc::channel();
        self.runtime.spawn(async move { respond.send(()) });
        response.recv_timeout(timeout).is_ok()
            && (!self.is_serving() || matches!(self.ask_server(&Request::Ping(timeout)), Ok(true)))
    }
}
