//! What other threads may ask of a supervisor: its role, the group's membership, and a handover.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::election::{Member, Membership};
use crate::etcd::Group;

const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(180);

/// Each `id` is this member's ID in the election.
#[derive(Clone, strum::Display)]
#[strum(serialize_all = "lowercase")]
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
    /// Out of the election for a while, after the failure that the text describes.
    #[strum(serialize = "standby")]
    BackingOff(String),
}

impl Role {
    pub fn is_serving(&self) -> bool {
        matches!(self, Self::Serving { .. })
    }

    /// The error for a request that needs a running server.
    pub fn not_serving(&self) -> anyhow::Error {
        anyhow!("this member does not serve (its role is {self}); `nfs4d status` shows which does")
    }
}

/// Its methods block, so they must not be called on the supervisor's runtime.
pub struct SupervisorHandle {
    group: Group,
    runtime: Handle,
    role: Mutex<Role>,
}

impl SupervisorHandle {
    /// `runtime` is the one that will run the supervisor.
    pub fn new(group: Group, runtime: Handle) -> Self {
        Self {
            group,
            runtime,
            role: Mutex::new(Role::Standby),
        }
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn role(&self) -> Role {
        self.role.lock().clone()
    }

    pub(super) fn set_role(&self, role: Role) {
        *self.role.lock() = role;
    }

    /// Why this member is out of the election, or cannot use etcd.
    pub fn last_error(&self) -> Option<String> {
        match self.role() {
            Role::BackingOff(reason) => Some(reason),
            _ => self.group.last_error(),
        }
    }

    /// Returns `None` if etcd does not answer within `limit`.
    pub fn membership(&self, limit: Duration) -> Option<Membership> {
        let read = async { timeout(limit, Membership::read(&self.group)).await };
        self.runtime.block_on(read).ok()?.ok()
    }

    pub fn responds_within(&self, timeout: Duration) -> bool {
        let (respond, response) = mpsc::channel();
        self.runtime.spawn(async move { respond.send(()) });
        response.recv_timeout(timeout).is_ok()
    }

    /// `nfs4d handover`. `flush` has the server flush. Returns the host that serves afterwards.
    pub fn hand_over(&self, flush: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<String> {
        let (group, role) = (&self.group, self.role());
        let Role::Serving { id, handover } = &role else {
            return Err(role.not_serving());
        };
        // Clients are still served during this flush, and it shortens the one at the stop.
        flush().context("this member goes on serving, because it cannot flush")?;
        let membership = self.runtime.block_on(Membership::read(group))?;
        ensure!(
            membership.standbys().next().is_some(),
            "the group {} has no standby, so this member goes on serving",
            group.name()
        );
        handover.notify_one();
        let wait = async { timeout(TAKEOVER_TIMEOUT, successor(group, id)).await };
        let Ok(successor) = self.runtime.block_on(wait) else {
            bail!("no member has taken over in {TAKEOVER_TIMEOUT:?}; see their logs");
        };
        if let Role::Starting { id } | Role::Serving { id, .. } = self.role() {
            ensure!(
                id != successor.id,
                "no standby could take over, so this member serves again; see their logs"
            );
        }
        Ok(successor.host)
    }
}

async fn successor(group: &Group, predecessor: &str) -> Member {
    loop {
        let Ok(membership) = Membership::read(group).await else {
            sleep(group.heartbeat()).await;
            continue;
        };
        if let Some(member) = membership.serving().filter(|it| it.id != predecessor) {
            return member.clone();
        }
        let change = group.wait_for_change(membership.revision, group.heartbeat());
        change.await;
    }
}
