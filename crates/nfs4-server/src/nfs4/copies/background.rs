//! Running an asynchronous copy. Its loop is a tokio task, so it ends with the server; each step
//! runs on a worker.
//!
//! Each chunk is checked as a READ and a WRITE would be, and between chunks the copy holds no file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_more::Constructor;
use nfs4_export::policy::Unit;
use nfs4_export::{CopyEnd, Handle, MayWait};
use nfs4_state::{Modes, StateId};
use nfs4_wire::callback::{CbOffloadArgs, CbOp, OffloadOutcome};
use nfs4_wire::{OffloadStatusResult, OpCode, Stability, Status};

use super::{Offload, Transfer};
use crate::callbacks::{CallbackError, Referring};
use crate::metrics::{Metrics, Origin};
use crate::rate_limits::{RateLimiter, Usage};
use crate::request::{Outcome, SavedSender};
use crate::runtime::clock;
use crate::runtime::workers::{Task, TaskControl};
use crate::state::{Backend, ClientChannel, convert, show_file};

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// What a COPY asked for.
pub(crate) struct CopyRequest {
    pub(crate) sender: SavedSender,
    pub(crate) origin: Origin,
    pub(crate) source: OffloadEnd,
    pub(crate) target: OffloadEnd,
    pub(crate) referring: Referring,
}

/// One end of a copy, as its request named it.
pub(crate) struct OffloadEnd {
    pub(crate) handle: Handle,
    pub(crate) stateid: StateId,
    pub(crate) offset: u64,
    /// The access that the user was granted when it opened the file.
    pub(crate) access: Modes,
}

#[derive(Constructor)]
pub(super) struct BackgroundCopy {
    backend: Arc<Backend>,
    metrics: Arc<Metrics>,
    rate_limiter: Arc<RateLimiter>,
    offload: Arc<Offload>,
    request: CopyRequest,
}

impl BackgroundCopy {
    pub(super) async fn run(self: Arc<Self>, transfer: Transfer) {
        if let Some(outcome) = self.copy(transfer).await {
            self.report(outcome).await;
        }
    }

    /// Returns `None` if the copy was cancelled, or its client is gone.
    async fn copy(self: &Arc<Self>, mut transfer: Transfer) -> Option<OffloadOutcome> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !transfer.progress().is_over() {
            self.channel().await?;
            (transfer, outcome) = self.on_worker(transfer, Step::Chunk).await?;
            self.offload.progress.lock().count = transfer.progress().copied();
            if outcome.is_ok() && self.rate_limiter.has_limits() {
                self.wait_for_rate_limits(transfer.last_chunk_bytes()).await;
            }
            if outcome.as_ref().is_err_and(|it| it.status == Status::DELAY) && self.may_retry() {
                tokio::time::sleep(PAUSE).await;
                outcome = Ok(());
            }
        }
        if let Err(failure) = &outcome {
            let file = || show_file(&self.backend.exports, &self.request.target.handle, None);
            failure.log(OpCode::COPY, || self.request.sender.describe(&file()));
        }
        // As in knfsd, an error after some progress makes a short copy. The data is flushed,
        // because a client that learns of the end from OFFLOAD_STATUS gets no verifier to check a
        // COMMIT by.
        if transfer.progress().copied() != 0 {
            (transfer, outcome) = self.on_worker(transfer, Step::Flush).await?;
        }
        let status = outcome.map_or_else(|failure| failure.status, |()| Status::OK);
        let (copied, complete) = (transfer.progress().copied(), Some(status));
        let count = if status.is_ok() { copied } else { 0 };
        *self.offload.progress.lock() = OffloadStatusResult { count, complete };
        Some(match status {
            Status::OK => OffloadOutcome::Done(transfer.response(Stability::FileSync)),
            _ => OffloadOutcome::Failed {
                status,
                bytes_copied: 0,
            },
        })
    }

    async fn wait_for_rate_limits(&self, bytes: u64) {
        let CopyRequest {
            origin,
            source,
            target,
            ..
        } = &self.request;
        let usage = Usage {
            origin: *origin,
            peer: self.request.sender.peer().clone(),
            file: target.handle.clone(),
            source_export: Some(source.handle.export_id()),
            unit: Unit::Bytes,
        };
        let Some(wait) = self.rate_limiter.charge(usage, bytes) else {
            return;
        };
        let cancellation = async {
            while !self.offload.is_cancelled() {
                tokio::time::sleep(PAUSE).await;
            }
        };
        let began = clock::nanos();
        futures_lite::future::or(wait, cancellation).await;
        self.metrics.count_throttled(
            OpCode::COPY,
            clock::nanos() - began,
            &target.handle,
            *origin,
        );
    }

    /// Whether a DELAY's cause can end without a new request, and the client is alive.
    fn may_retry(&self) -> bool {
        let Backend { state, exports, .. } = &*self.backend;
        self.request.sender.has_current_names(exports)
            && state.clients().is_alive(self.offload.client, clock::now())
    }

    async fn on_worker(
        self: &Arc<Self>,
        mut transfer: Transfer,
        step: Step,
    ) -> Option<(Transfer, Outcome)> {
        let (done, outcome) = tokio::sync::oneshot::channel();
        let copy = Arc::clone(self);
        Task::start(Arc::clone(&self.backend), |task| async move {
            task.control().set_user(copy.request.origin.user());
            let outcome = match step {
                Step::Chunk => copy.copy_chunk(&mut transfer, task.control()).await,
                Step::Flush => copy.flush(&transfer, task.control()).await,
            };
            let _ = done.send((transfer, outcome));
        });
        outcome.await.ok()
    }

    async fn copy_chunk(&self, transfer: &mut Transfer, task: TaskControl<'_>) -> Outcome {
        let Backend { state, exports, .. } = &*self.backend;
        let CopyRequest { source, target, .. } = &self.request;
        let [from, to] = [source, target].map(|end| end.handle.file_system_index());
        let may_wait = task.move_to_both(from, to).await;
        // Waits before the checks, which could be out of date after a long wait.
        let node = self.find(target, may_wait)?.node;
        let delay = exports.take_turn_to_write(&node, transfer.progress().next_bytes());
        (exports.wait_to_write(&node, delay, |delay| task.sleep(delay))).await;
        drop(node);
        let _chunk = self.offload.writing.lock().await;
        if self.offload.is_cancelled() {
            return Ok(());
        }
        let (from, to) = (self.find(source, may_wait)?, self.find(target, may_wait)?);
        let permit = |end: &CopyEnd, stateid, io| {
            let file = convert::file_key(end.node.key());
            state.check_background_io(self.offload.client, stateid, file, io, clock::now())
        };
        let _reading = permit(&from, source.stateid, Modes::READ)?;
        let _writing = permit(&to, target.stateid, Modes::WRITE)?;
        let before = transfer.progress().copied();
        transfer.copy_chunk(exports, &from, &to, may_wait)?;
        let (copied, origin) = (transfer.progress().copied() - before, self.request.origin);
        (self.metrics).count_copied(copied, &source.handle, &target.handle, origin);
        Ok(())
    }

    /// Admits the client under the present exports table, and finds the file.
    fn find(&self, end: &OffloadEnd, may_wait: MayWait) -> Outcome<CopyEnd> {
        let exports = &self.backend.exports;
        let handle = exports.verify(end.handle.as_bytes())?;
        Ok(CopyEnd {
            caller: convert::with_access(&self.request.sender.admit(exports, &handle)?, end.access),
            node: exports.resolve(&handle, may_wait.into())?,
            offset: end.offset,
        })
    }

    /// Checks no permission: data that was copied with permission is flushed, whatever the client
    /// may do now.
    async fn flush(&self, transfer: &Transfer, task: TaskControl<'_>) -> Outcome {
        let (exports, handle) = (&self.backend.exports, &self.request.target.handle);
        let may_wait = task.move_to(handle.file_system_index()).await;
        let handle = exports.verify(handle.as_bytes())?;
        let target = exports.resolve(&handle, may_wait.into())?;
        Ok(transfer.flush(exports, &target, may_wait.into()).await?)
    }

    /// The client's back channel, or `None` once the copy is cancelled or the client is gone. A
    /// client without a session may be about to create one, so the copy pauses for up to a lease.
    async fn channel(&self) -> Option<ClientChannel> {
        let (state, since) = (&self.backend.state, Instant::now());
        while !self.offload.is_cancelled() && since.elapsed() <= state.config().lease {
            if let Some(channel) = state.clients().callback(self.offload.client) {
                return Some(channel);
            }
            tokio::time::sleep(PAUSE).await;
        }
        None
    }

    /// Sends CB_OFFLOAD until the client answers, since the client may never poll for the end.
    async fn report(&self, outcome: OffloadOutcome) {
        let op = CbOp::Offload(CbOffloadArgs {
            handle: convert::wire_handle(&self.request.target.handle),
            stateid: self.offload.stateid,
            outcome,
        });
        while let Some(channel) = self.channel().await {
            let referring = Some(self.request.referring);
            let call = channel.calls.call(op.clone(), referring, CALLBACK_TIMEOUT);
            match call.await {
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
