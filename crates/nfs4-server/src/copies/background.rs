//! Driving an asynchronous copy. The driver is a task of the runtime, so it ends with the server;
//! each step goes to a worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nfs4_state::Change;
use nfs4_wire::callback::{CbOffloadArgs, CbOp, OffloadOutcome};
use nfs4_wire::{OffloadStatusResult, Stability, Status};

use super::{Offload, Transfer};
use crate::callbacks::{CallbackError, Referring};
use crate::compound::{Failure, Outcome};
use crate::host::{self, Channel};
use crate::service::{self, Service};
use crate::workers::Task;

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn run(
    service: Arc<Service>,
    offload: Arc<Offload>,
    transfer: Transfer,
    referring: Referring,
) {
    let driver = Driver { service, offload };
    if let Some(outcome) = driver.copy(transfer).await {
        driver.report(outcome, referring).await;
    }
    driver.service.offloads.forget(&driver.offload);
}

#[derive(Clone)]
struct Driver {
    service: Arc<Service>,
    offload: Arc<Offload>,
}

impl Driver {
    /// Gives `None` if nobody wants the outcome any more.
    async fn copy(&self, mut transfer: Transfer) -> Option<OffloadOutcome> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !transfer.is_over() {
            self.service.exports.wait_for_room(transfer.target()).await;
            self.channel().await?;
            (transfer, outcome) = self.on_worker(transfer, Step::Chunk).await?;
            self.offload.progress.lock().count = transfer.copied();
            if outcome.as_ref().is_err_and(|it| it.status == Status::DELAY) {
                tokio::time::sleep(PAUSE).await;
                outcome = Ok(());
            }
        }
        // As in knfsd, an error after some progress makes a short copy. That is flushed, because a
        // client that learns of the end from OFFLOAD_STATUS gets no verifier to check a COMMIT by.
        if transfer.copied() != 0 {
            (transfer, outcome) = self.on_worker(transfer, Step::Flush).await?;
        }
        let (count, status, outcome) = match outcome {
            Ok(()) => (
                transfer.copied(),
                Status::OK,
                OffloadOutcome::Done(transfer.response(Stability::FileSync)),
            ),
            Err(Failure { status, .. }) => (
                0,
                status,
                OffloadOutcome::Failed {
                    status,
                    bytes_copied: 0,
                },
            ),
        };
        *self.offload.progress.lock() = OffloadStatusResult {
            count,
            complete: Some(status),
        };
        Some(outcome)
    }

    async fn on_worker(&self, mut transfer: Transfer, step: Step) -> Option<(Transfer, Outcome)> {
        let (done, outcome) = tokio::sync::oneshot::channel();
        let driver = self.clone();
        Task::start(Arc::clone(&self.service), |task| async move {
            task.move_to(driver.offload.target.file_system_index())
                .await;
            let outcome = match step {
                Step::Chunk => driver.copy_chunk(&mut transfer).await,
                Step::Flush => transfer
                    .flush(&driver.service.exports)
                    .await
                    .map_err(Failure::from),
            };
            let _ = done.send((transfer, outcome));
        });
        outcome.await.ok()
    }

    async fn copy_chunk(&self, transfer: &mut Transfer) -> Outcome {
        let _writing = self.offload.writing.lock().await;
        if self.offload.is_cancelled() {
            return Ok(());
        }
        // The client may have closed the file by now, and another have been given a delegation.
        let (client, file) = (self.offload.client, host::file_key(transfer.target().key()));
        let _changing = self.service.state.begin_change(
            Some(client),
            file,
            Change::Attributes,
            service::now(),
        )?;
        Ok(transfer.copy_chunk(&self.service.exports)?)
    }

    /// The way to the client, or `None` once the copy is cancelled or the client has gone. A client
    /// without a session may be about to make another, so the copy stands still for a lease.
    async fn channel(&self) -> Option<Channel> {
        let (state, since) = (&self.service.state, Instant::now());
        while !self.offload.is_cancelled() && since.elapsed() <= state.config().lease {
            if let Some(channel) = state.callback(self.offload.client) {
                return Some(channel);
            }
            tokio::time::sleep(PAUSE).await;
        }
        None
    }

    /// Calls until the client answers: it may be waiting for nothing else.
    async fn report(&self, outcome: OffloadOutcome, referring: Referring) {
        let op = CbOp::Offload(CbOffloadArgs {
            handle: host::wire_handle(&self.offload.target),
            stateid: self.offload.stateid,
            outcome,
        });
        while let Some(channel) = self.channel().await {
            match channel
                .calls
                .call(op.clone(), Some(referring), CALLBACK_TIMEOUT)
                .await
            {
                // Any other failure may have come before the client saw the operation.
                Ok(_)
                | Err(CallbackError::Refused(
                    Status::BAD_STATEID | Status::BADHANDLE | Status::NOTSUPP | Status::SERVERFAULT,
                )) => return,
                Err(_) => tokio::time::sleep(10 * PAUSE).await,
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Step {
    Chunk,
    Flush,
}
