//! What a supervisor does as the leader, from its election until it has cleaned up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::server_process::{Readiness, ServerProcess};
use super::{Exit, ExitReason, Role, Supervisor};
use crate::election::Candidate;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const EXPIRED: &str = "etcd has not confirmed in time that this member may serve";

impl Supervisor<'_> {
    /// Runs `--on-promote`, the server and `--on-demote`.
    pub(super) async fn lead(&self, candidate: &Candidate, unfenced: &[String]) -> Exit {
        tracing::info!("elected to serve");
        let id = candidate.member().id.clone();
        self.handle.set_role(Role::Starting { id });
        let promoted = tokio::select! {
            biased;
            () = self.stop.wait() => Err(ExitReason::Requested(Ok(()))),
            () = candidate.expired() => Err(ExitReason::Failed(anyhow!(EXPIRED))),
            promoted = self.hooks.promote(unfenced) => promoted.map_err(ExitReason::FailedToStart),
        };
        let started = promoted.and_then(|()| {
            let started = ServerProcess::start(candidate, self.directory.path());
            (started.context("cannot start the server")).map_err(ExitReason::FailedToStart)
        });
        let mut exit = match started {
            Ok((server, readiness)) => self.serve(candidate, server, readiness).await,
            Err(reason) => Exit::clean(reason),
        };
        if let ExitReason::FailedToStart(error) | ExitReason::Failed(error) = &exit.reason {
            tracing::warn!("{error:#}");
        }
        self.handle.set_role(Role::Stopping);
        exit.is_clean &= self.hooks.demote().await;
        exit
    }

    async fn serve(
        &self,
        candidate: &Candidate,
        mut server: ServerProcess,
        readiness: Readiness,
    ) -> Exit {
        let interrupted = tokio::select! {
            biased;
            () = self.stop.wait() => Ok(()),
            () = candidate.expired() => Err(anyhow!(EXPIRED)),
            status = server.ended() => Err(match status {
                Ok(status) => anyhow!("the server has ended ({status})"),
                Err(error) => error.into(),
            }),
            outcome = self.until_handover(candidate, readiness) => outcome,
        };
        let has_served = self.handle.role().is_serving();
        self.handle.set_role(Role::Stopping);
        if interrupted.is_ok() {
            tokio::select! {
                () = server.ask_to_stop() => {}
                () = candidate.expired() => {}
            }
        }
        let status = server.kill().await;
        let reason = match (interrupted, status) {
            (Err(error), _) if has_served => ExitReason::Failed(error),
            (Err(error), _) => ExitReason::FailedToStart(error),
            (Ok(()), Some(status)) if status.success() || !has_served => {
                ExitReason::Requested(Ok(()))
            }
            (Ok(()), _) => {
                ExitReason::Requested(Err(anyhow!("the server did not stop in good order")))
            }
        };
        let is_clean = status.is_some();
        Exit { reason, is_clean }
    }

    async fn until_handover(
        &self,
        candidate: &Candidate,
        readiness: Readiness,
    ) -> anyhow::Result<()> {
        let ready = timeout(START_TIMEOUT, readiness.wait()).await;
        ready.map_err(|_| anyhow!("the server has not started in {START_TIMEOUT:?}"))?;
        let handover = Arc::new(Notify::new());
        self.handle.set_role(Role::Serving {
            id: candidate.member().id.clone(),
            handover: Arc::clone(&handover),
        });
        tracing::info!("serving for the group {}", self.handle.group().name());
        while candidate.announce_ready().await.is_err() {
            sleep(self.handle.group().heartbeat()).await;
        }
        handover.notified().await;
        tracing::info!("handing over");
        Ok(())
    }
}
