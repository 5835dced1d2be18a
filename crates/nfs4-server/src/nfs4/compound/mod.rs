//! Running one COMPOUND. [`Compound`] holds the parts from `request`, and belongs to one task.
//!
//! Start at [`Compound::run`]. For each operation, `rules.rs` checks that it may run and
//! `dispatch.rs` calls its method.

mod audit;
mod directory_change;
mod dispatch;
mod filehandles;
mod io;
mod observe;
mod rules;
mod seqid;
mod throttle;
mod warnings;

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_lite::FutureExt;
use nfs4_export::Exports;
use nfs4_state::{Requester, Time};
use nfs4_wire::{CompoundHeader, MAX_MINOR, Op, OpCode, Reader, Status};
use tracing::{Instrument, Span};

use super::Service;
use super::attributes::{DelegatedAttributes, IdMapper};
pub(crate) use directory_change::Precondition;

use crate::request::{
    CompoundReply, DiskAccess, Failure, Filehandles, Operations, Outcome, RetryDeadline, Sender,
    Sequencing,
};
use crate::rpc::{Call, Connection, Reply, RequestLoad};
use crate::runtime::workers::TaskControl;
use crate::runtime::{Escaped, clock};
use crate::state::{ServerHost, State};
use rules::ReplyLimit;

/// A COMPOUND yields its thread after this many operations. Clients' usual COMPOUNDs are shorter.
const OPERATIONS_PER_STEP: u32 = 32;

/// A request in progress. Each operation is a method, in its own file of `ops`.
pub(super) struct Compound<'a> {
    pub(super) service: &'a Service,
    pub(super) state: &'a State,
    pub(super) exports: &'a Exports,
    pub(super) connection: &'a Arc<Connection>,
    pub(super) task: TaskControl<'a>,
    pub(super) disk: DiskAccess<'a>,
    pub(super) sender: Sender<'a>,
    pub(super) idmap: IdMapper<'a>,
    pub(super) operations: Operations<'a>,
    pub(super) reply: CompoundReply,
    pub(super) handles: Filehandles,
    pub(super) sequencing: Sequencing,
    /// When the request began. Leases are renewed to this time.
    pub(super) now: Time,
    /// How long the running operation has waited for rate limits.
    pub(super) throttled_nanos: u64,
    /// How much data it has read or written.
    pub(super) data_bytes: u64,
    /// Whether an operation has used the current file since it was put, for rate limits.
    has_counted_operation: bool,
    xid: u32,
    load: &'a RequestLoad,
    reply_limit: ReplyLimit,
    /// Whether the running operation has its line in the audit log, or needs none.
    is_audit_done: AtomicBool,
}

impl<'a> Compound<'a> {
    #[inline]
    pub(super) fn new(
        service: &'a Service,
        call: Call<'a>,
        header: &'a CompoundHeader,
        operations: &'a mut Reader,
    ) -> Self {
        let (settings, exports) = (&service.settings, &service.backend.exports);
        let manage_gids = settings.manage_gids;
        let (xid, credential) = (call.header.xid, &call.header.credential);
        Self {
            service,
            state: &service.backend.state,
            exports,
            connection: call.connection,
            task: call.task,
            disk: DiskAccess::new(call.task, exports, call.connection),
            sender: Sender::new(exports, call.peer, credential, call.gss, manage_gids),
            idmap: IdMapper::new(&service.names, &settings.domain, call.gss.is_some()),
            reply: CompoundReply::new(xid, &header.tag),
            operations: Operations::new(header, operations),
            handles: Filehandles::default(),
            sequencing: Sequencing::new(call.is_cached),
            now: clock::now(),
            throttled_nanos: 0,
            data_bytes: 0,
            has_counted_operation: false,
            xid,
            load: call.load,
            is_audit_done: AtomicBool::new(false),
            reply_limit: ReplyLimit::without_session(&settings.limits, header.minor),
        }
    }

    pub(super) fn requester(&self) -> Requester<'_, ServerHost> {
        self.sequencing.requester(self.now)
    }

    pub(super) fn retry_deadline(&self) -> RetryDeadline<'a> {
        RetryDeadline::new(&self.service.backend)
    }

    pub(super) fn delegated_attributes(&self) -> DelegatedAttributes<'a> {
        let (backend, filter) = (&self.service.backend, &self.service.write_delegated);
        let client = self.sequencing.client_id();
        DelegatedAttributes::new(backend, filter, self.task, client, self.now)
    }

    pub(crate) fn minor(&self) -> u32 {
        self.operations.header().minor
    }

    /// Returns `None` after a panic outside any operation.
    pub(crate) async fn run(&mut self) -> Option<Reply> {
        let span = self.span();
        // Futures are pinned before they are wrapped, or each wrapper would copy them whole.
        let operations = pin!(self.run_operations());
        let guarded = AssertUnwindSafe(operations.instrument(span)).catch_unwind();
        guarded.await.ok()
    }

    async fn run_operations(&mut self) -> Reply {
        let queue = self.connection.name_lookups();
        self.sender.look_up_names(&self.service.names, queue).await;
        let mut status = match self.minor() {
            0..=MAX_MINOR => Status::OK,
            _ => Status::MINOR_VERS_MISMATCH,
        };
        let mut observation = self.start_observing();
        while status.is_ok() && self.operations.has_next() && !self.sequencing.is_replayed() {
            if self.connection.has_too_many_replies() {
                Box::pin(self.connection.wait_for_replies_to_leave()).await;
            }
            if (self.operations.started() + 1).is_multiple_of(OPERATIONS_PER_STEP) {
                Box::pin(self.let_others_run()).await;
            }
            let start = self.reply.position();
            let mut next = self.operations.start_next();
            let (opcode, mut outcome) = self.begin_operation(&next);
            if let (true, Ok(op), Ok(())) =
                (self.service.rate_limiter.has_limits(), &next, &outcome)
            {
                outcome = Box::pin(self.wait_for_rate_limits(op)).await;
            }
            if let (Ok(op), Ok(())) = (&mut next, &outcome) {
                let ran = if self.needs_names(op) {
                    let running = Box::pin(self.dispatch_with_names(op));
                    AssertUnwindSafe(running).catch_unwind().await
                } else {
                    let running = pin!(self.dispatch(op));
                    AssertUnwindSafe(running).catch_unwind().await
                };
                outcome = ran.unwrap_or_else(|_| Err(self.report_panic(opcode)));
            }
            if self.awaits_audit(opcode, &outcome) {
                Box::pin(self.audit(opcode, &outcome)).await;
            }
            if self.leaves_unused_descriptor(opcode) {
                Box::pin(self.release_descriptors()).await;
            }
            status = self.end_operation(opcode, outcome, start);
            self.observe(opcode, status, &mut observation);
        }
        if status.is_ok() && self.operations.started() > 0 {
            self.connection.note_success();
        }
        self.reply.set_result_count(self.operations.started());
        let status = self.sequencing.finish_request(&mut self.reply, status);
        self.reply.finish(status)
    }

    /// Continues on a worker, behind the requests that are already queued.
    async fn let_others_run(&self) {
        self.move_to_current().await;
        futures_lite::future::yield_now().await;
    }

    /// Begins the operation's result, and checks that the operation may run.
    fn begin_operation(&mut self, decoded: &Result<Op, OpCode>) -> (OpCode, Outcome) {
        let opcode = match decoded {
            Ok(op) => op.opcode(),
            Err(opcode) => return (*opcode, Err(Status::BADXDR.into())),
        };
        self.disk.begin_operation(opcode);
        (self.service.mounts).note_operation(self.connection, self.now, opcode);
        self.reply.put(&opcode);
        self.reply.put(&Status::OK);
        (opcode, self.check_rules(opcode).map_err(Failure::from))
    }

    /// Ends the result that begins at `start`, and returns its status.
    fn end_operation(&mut self, opcode: OpCode, outcome: Outcome, start: usize) -> Status {
        if opcode == OpCode::SEQUENCE {
            self.adopt_session_reply_limit();
        }
        let status = match outcome.and_then(|()| Ok(self.require_reply_space(0)?)) {
            Ok(()) => Status::OK,
            Err(failure) => {
                let status = self.put_failure(failure, opcode, start);
                match self.check_size_of_failure() {
                    Ok(()) => status,
                    Err(too_big) => self.put_failure(too_big.into(), opcode, start),
                }
            }
        };
        let opened = self.handles.try_current().map(|it| &it.handle);
        let opened = opened.filter(|_| opcode == OpCode::OPEN && status.is_ok());
        match (self.sequencing).finish_operation(&mut self.reply, start, status, opened) {
            Some(cached) => self.replay(opcode, &cached, start),
            None => status,
        }
    }

    fn span(&self) -> Span {
        tracing::debug_span!(
            "compound",
            peer = %self.connection.peer,
            xid = self.xid,
            minor = self.minor(),
            tag = %Escaped(&self.operations.header().tag),
        )
    }

    /// Replaces the result that begins at `start`.
    fn put_failure(&mut self, failure: Failure, opcode: OpCode, start: usize) -> Status {
        self.log_failure(&failure, opcode);
        let failure = failure.into_result(opcode, self.minor());
        self.reply.truncate(start);
        self.reply.put(&failure);
        failure.status
    }
}
