//! The supervisor: a process that stands by, and runs the server while its member is the leader.
//!
//! The server is a child process, so that the kernel can kill it at its deadline whatever it is
//! doing, and so that the supervisor can keep the privileges that the hooks need.
//!
//! [`Supervisor::run`] is the main loop, and `leader` is the part after an election. Both run in
//! one task. Other threads use a [`SupervisorHandle`], whose mutex guards the role.

mod handle;
mod hooks;
mod leader;
mod server_process;

use std::convert::Infallible;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::election::Candidate;
use crate::error::GroupError;
use crate::etcd::Group;
use crate::store::MemberDirectory;
pub use handle::{Role, SupervisorHandle};
pub use hooks::Hooks;

/// Lets other members try first, and keeps a lone member from running its hooks without pause.
const BACKOFF_AFTER_FAILED_START: Duration = Duration::from_secs(10);
const BACKOFF_AFTER_CRASH: Duration = Duration::from_secs(1);

/// Becomes true when the supervisor is to leave the group and return.
pub struct StopSignal(pub watch::Receiver<bool>);

impl StopSignal {
    async fn wait(&self) {
        let _ = self.0.clone().wait_for(|is_set| *is_set).await;
    }

    fn is_set(&self) -> bool {
        *self.0.borrow()
    }
}

/// Why a member has left the election.
enum ExitReason {
    /// By a signal or a handover. An error means that the server may not have flushed.
    Requested(anyhow::Result<()>),
    FailedToStart(anyhow::Error),
    Failed(anyhow::Error),
}

struct Exit {
    reason: ExitReason,
    /// Nothing is left to undo: no server process exists, and `--on-demote` has not failed.
    is_clean: bool,
}

impl Exit {
    fn clean(reason: ExitReason) -> Self {
        let is_clean = true;
        Self { reason, is_clean }
    }
}

#[derive(derive_more::Constructor)]
pub struct Supervisor<'a> {
    handle: &'a SupervisorHandle,
    directory: &'a MemberDirectory,
    hooks: Hooks,
    stop: StopSignal,
    host: String,
}

impl Supervisor<'_> {
    /// Joins the election again and again, until the stop signal.
    pub async fn run(&self) -> anyhow::Result<()> {
        // An earlier supervisor may have died while this host had the address and the storage.
        self.hooks.demote().await;
        tokio::select! {
            checked = check_identity(self.directory, self.handle.group()) => checked?,
            () = self.stop.wait() => return Ok(()),
        }
        while !self.stop.is_set() {
            let (error, backoff) = match self.join_election().await? {
                ExitReason::Requested(outcome) if self.stop.is_set() => return outcome,
                ExitReason::Requested(outcome) => {
                    outcome.unwrap_or_else(|error| tracing::warn!("{error:#}"));
                    continue;
                }
                ExitReason::FailedToStart(error) => (error, BACKOFF_AFTER_FAILED_START),
                ExitReason::Failed(error) => (error, BACKOFF_AFTER_CRASH),
            };
            tracing::info!("leaving the election for {backoff:?}");
            self.handle.set_role(Role::BackingOff(format!("{error:#}")));
            let _ = tokio::time::timeout(backoff, self.stop.wait()).await;
        }
        Ok(())
    }

    /// Returns when the member has left the election again.
    async fn join_election(&self) -> anyhow::Result<ExitReason> {
        let group = self.handle.group();
        let mut candidate = Candidate::join(group, self.host.clone())?;
        let exit = tokio::select! {
            biased;
            never = candidate.report_progress() => match never {},
            exit = self.stand_by_then_lead(&candidate) => exit,
        };
        if !exit.is_clean {
            tracing::warn!("the next server will wait for this one, and be told to fence it");
            return Ok(exit.reason);
        }
        // Keep trying: otherwise this host would be fenced once etcd is back, though it is clean.
        while let Err(error) = candidate.resign().await {
            if self.stop.is_set() {
                tracing::warn!("cannot tell the group that this member has left: {error}");
                break;
            }
            group.record_outcome(Some(&error));
            self.handle.set_role(Role::Standby);
            sleep(group.heartbeat()).await;
        }
        Ok(exit.reason)
    }

    async fn stand_by_then_lead(&self, candidate: &Candidate) -> Exit {
        let group = self.handle.group();
        self.handle.set_role(Role::Standby);
        tracing::info!("standing by in the group {}", group.name());
        let unfenced = tokio::select! {
            unfenced = candidate.elected() => unfenced,
            never = copy_identity(self.directory, group) => match never {},
            () = self.stop.wait() => return Exit::clean(ExitReason::Requested(Ok(()))),
        };
        // An etcd that has lost its keys has also lost the old leader and the hosts to fence.
        if let Err(error) = self.directory.check(group).await {
            tracing::warn!("{error}");
            return Exit::clean(ExitReason::FailedToStart(error.into()));
        }
        self.lead(candidate, &unfenced).await
    }
}

/// A child's command, without systemd's variables: only the main process may notify systemd.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    let notification = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"];
    let sockets = ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"];
    for name in notification.into_iter().chain(sockets) {
        command.env_remove(name);
    }
    command
}

/// Waits for etcd, which may start later than this machine.
async fn check_identity(directory: &MemberDirectory, group: &Group) -> Result<(), GroupError> {
    loop {
        match directory.check(group).await {
            Err(error @ GroupError::Unreachable(_)) => group.record_outcome(Some(&error)),
            outcome => return outcome.map(drop),
        }
        sleep(group.heartbeat()).await;
    }
}

/// A standby saves the identity too, so that it never creates a new one if etcd loses its keys.
async fn copy_identity(directory: &MemberDirectory, group: &Group) -> Infallible {
    while !matches!(directory.check(group).await, Ok(true)) {
        sleep(group.heartbeat()).await;
    }
    std::future::pending().await
}
