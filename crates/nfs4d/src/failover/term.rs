//! From a member's election until it has stopped serving and cleaned up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use nfs4_failover::election::Candidate;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::hooks::Hooks;
use super::proxy::{Proxy, Role};
use super::server_process::{Readiness, ServerProcess};
use super::supervisor::Stop;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const EXPIRED: &str = "etcd has not confirmed in time that this member may serve";

pub enum Ending {
    /// By a signal or a handover. An error means that the server may not have flushed.
    Asked(anyhow::Result<()>),
    FailedToStart(anyhow::Error),
    Failed(anyhow::Error),
}

pub struct Term<'a> {
    pub proxy: &'a Proxy,
    pub candidate: &'a Candidate,
    pub hooks: &'a Hooks,
    pub stop: &'a Stop,
}

impl Term<'_> {
    /// Also gives whether the server is gone and `--on-demote` has succeeded.
    pub async fn run(&self, unfenced: &[String]) -> (Ending, bool) {
        tracing::info!("elected to serve");
        let id = self.candidate.member().id.clone();
        self.proxy.set_role(Role::Starting { id });
        let promoted = tokio::select! {
            biased;
            () = self.stop.asked() => Err(Ending::Asked(Ok(()))),
            () = self.candidate.expired() => Err(Ending::Failed(anyhow!(EXPIRED))),
            promoted = self.hooks.promote(unfenced) => promoted.map_err(Ending::FailedToStart),
        };
        let started = promoted.and_then(|()| {
            let started = ServerProcess::start(self.candidate, &self.proxy.state_dir);
            (started.context("cannot start the server")).map_err(Ending::FailedToStart)
        });
        let (ending, is_gone) = match started {
            Ok((server, readiness)) => self.serve(server, readiness).await,
            Err(ending) => (ending, true),
        };
        if let Ending::FailedToStart(error) | Ending::Failed(error) = &ending {
            tracing::warn!("{error:#}");
        }
        self.proxy.set_role(Role::Stopping);
        (ending, self.hooks.demote().await && is_gone)
    }

    async fn serve(&self, mut server: ServerProcess, readiness: Readiness) -> (Ending, bool) {
        let interrupted = tokio::select! {
            biased;
            () = self.stop.asked() => Ok(()),
            () = self.candidate.expired() => Err(anyhow!(EXPIRED)),
            status = server.ended() => Err(match status {
                Ok(status) => anyhow!("the server has ended ({status})"),
                Err(error) => error.into(),
            }),
            outcome = self.until_handover(readiness) => outcome,
        };
        let has_served = matches!(self.proxy.role(), Role::Serving { .. });
        self.proxy.set_role(Role::Stopping);
        if interrupted.is_ok() {
            tokio::select! {
                () = server.ask_to_stop() => {}
                () = self.candidate.expired() => {}
            }
        }
        let status = server.kill().await;
        let ending = match (interrupted, status) {
            (Err(error), _) if has_served => Ending::Failed(error),
            (Err(error), _) => Ending::FailedToStart(error),
            (Ok(()), Some(status)) if status.success() || !has_served => Ending::Asked(Ok(())),
            (Ok(()), _) => Ending::Asked(Err(anyhow!("the server did not stop in good order"))),
        };
        (ending, status.is_some())
    }

    async fn until_handover(&self, readiness: Readiness) -> anyhow::Result<()> {
        let ready = timeout(START_TIMEOUT, readiness.wait()).await;
        ready.map_err(|_| anyhow!("the server has not started in {START_TIMEOUT:?}"))?;
        let handover = Arc::new(Notify::new());
        self.proxy.set_role(Role::Serving {
            id: self.candidate.member().id.clone(),
            handover: Arc::clone(&handover),
        });
        tracing::info!("serving for the group {}", self.proxy.group.name());
        while self.candidate.announce_ready().await.is_err() {
            sleep(self.proxy.group.heartbeat()).await;
        }
        handover.notified().await;
        tracing::info!("handing over");
        Ok(())
    }
}
