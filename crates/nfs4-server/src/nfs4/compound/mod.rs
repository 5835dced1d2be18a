//! Running one COMPOUND.

mod dispatch;
mod io;
mod observe;
mod owner_names;
mod principal;
mod release;
mod rules;

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use futures_lite::FutureExt;
use nfs4_export::{Exports, Spliced};
use nfs4_state::{Slot, Time, Turn};
use nfs4_wire::rpc::{CallHeader, ReplyHeader};
use nfs4_wire::{CompoundHeader, MAX_MINOR, Op, OpCode, Reader, Status, Writer, record};
use tracing::Instrument;

use super::attributes::IdMapper;
use super::service::Service;
use crate::request::{CurrentFh, Failure, Retry, Sender};
use crate::rpc::{Connection, Reply};
use crate::runtime::clock;
use crate::runtime::log_limit::limited;
use crate::runtime::workers::Task;
use crate::state::host::{ServerHost, State};

/// Clients' usual COMPOUNDs are shorter. A longer one does not keep a thread to itself.
const OPERATIONS_PER_STEP: u32 = 32;

/// A request in progress. Each operation is a method, in a module of `ops`.
pub(crate) struct Compound<'a> {
    pub(crate) task: &'a Task<Connection>,
    pub(crate) service: &'a Service,
    pub(crate) state: &'a State,
    pub(crate) exports: &'a Exports,
    pub(crate) sender: Sender,
    pub(crate) idmap: IdMapper<'a>,
    pub(crate) call: CallHeader,
    pub(crate) header: CompoundHeader,
    /// Stands after the operation that is running.
    pub(crate) operations: Reader,
    /// Where in `operations` the one that is running begins.
    pub(crate) operation_start: usize,
    /// How many operations have been started.
    pub(crate) started: u32,
    pub(crate) now: Time,
    /// An operation appends the body of its result.
    pub(crate) reply: Writer,
    pub(crate) current: Option<CurrentFh>,
    pub(crate) saved: Option<CurrentFh>,
    pub(crate) slot: Option<Slot<ServerHost>>,
    /// Whether the reply is kept for a retry, by the slot or the duplicate-request cache.
    pub(crate) cache_this: bool,
    /// The data of a last READ, which follows the reply.
    pub(crate) spliced: Option<Spliced>,
    /// A 4.0 owner's turn, which ends with the running operation.
    pub(crate) turn: Option<Turn<ServerHost>>,
    pub(crate) retry: Option<Retry>,
    /// The file system that the request counts against, in its connection's load.
    pub(crate) charged: Option<usize>,
}

impl<'a> Compound<'a> {
    pub(crate) fn new(
        task: &'a Task<Connection>,
        (call, sender): (CallHeader, Sender),
        header: CompoundHeader,
        operations: Reader,
    ) -> Self {
        let service = &*task.owner.service;
        Self {
            task,
            service,
            state: &service.state,
            exports: &service.exports,
            idmap: IdMapper::new(service, sender.gss.is_some()),
            sender,
            call,
            header,
            operations,
            operation_start: 0,
            started: 0,
            now: clock::now(),
            reply: record::begin(),
            current: None,
            saved: None,
            slot: None,
            cache_this: false,
            spliced: None,
            turn: None,
            retry: None,
            charged: None,
        }
    }

    pub(crate) fn minor(&self) -> u32 {
        self.header.minor
    }

    /// Gives `None` after a panic outside any operation.
    pub(crate) async fn run(&mut self) -> Option<Reply> {
        let span = self.span();
        // Futures are pinned before they are wrapped, or each wrapper would copy them whole.
        let operations = pin!(self.run_operations());
        let guarded = AssertUnwindSafe(operations.instrument(span)).catch_unwind();
        guarded.await.ok()
    }

    async fn run_operations(&mut self) -> Reply {
        self.identify_sender().await;
        self.reply.put(&ReplyHeader::success(self.call.xid));
        let status_at = self.reply.placeholder();
        self.reply.put_opaque(&self.header.tag);
        let count_at = self.reply.placeholder();

        let mut status = match self.minor() {
            0..=MAX_MINOR => Status::OK,
            _ => Status::MINOR_VERS_MISMATCH,
        };
        let mut since = self.service.metrics.start_timing();
        while status.is_ok() && self.started < self.header.op_count && !self.is_replayed() {
            self.wait_for_unsent_replies().await;
            self.started += 1;
            if self.started.is_multiple_of(OPERATIONS_PER_STEP) {
                Box::pin(self.let_others_run()).await;
            }
            let opcode;
            (opcode, status) = self.run_operation().await;
            self.observe(opcode, status, &mut since);
        }
        if status.is_ok() && self.started > 0 {
            self.task.owner.load.note_success();
        }
        self.reply.patch_u32(count_at, self.started);
        let status = self.finish_slot(status, count_at);
        self.reply.patch_u32(status_at, status.0);
        Reply::new(std::mem::take(&mut self.reply), self.spliced.take())
    }

    /// Goes on on a worker, behind the requests that wait for one.
    async fn let_others_run(&self) {
        if let Some(current) = &self.current {
            self.task.move_to(current.handle.file_system_index()).await;
        }
        futures_lite::future::yield_now().await;
    }

    /// Appends the next operation's result, and returns its code and status.
    async fn run_operation(&mut self) -> (OpCode, Status) {
        let start = self.reply.position();
        self.operation_start = self.operations.position();
        let (opcode, outcome) = match Op::decode_in(self.minor(), &mut self.operations) {
            Err(bad) => (bad.opcode, Err(Status::BADXDR.into())),
            Ok(op) => {
                let opcode = op.opcode();
                self.reply.put(&opcode);
                self.reply.put(&Status::OK);
                let outcome = match self.check_rules(opcode) {
                    Ok(()) => {
                        let running = pin!(self.dispatch_with_names(op));
                        AssertUnwindSafe(running).catch_unwind().await
                    }
                    Err(status) => Ok(Err(status.into())),
                };
                (
                    opcode,
                    outcome.unwrap_or_else(|_| Err(report_panic(self.service, opcode))),
                )
            }
        };
        if self.has_left_descriptor(opcode) {
            Box::pin(self.release_descriptors()).await;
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
        (opcode, self.finish_seqid_op(opcode, status, start))
    }

    /// Replaces the result that begins at `start`.
    pub(crate) fn put_failure(&mut self, failure: Failure, opcode: OpCode, start: usize) -> Status {
        if let Some(limits) = failure.limits(opcode) {
            limited!(
                warn,
                "refused {opcode} from {}: see the limit {limits}",
                self.task.owner.peer
            );
        }
        if let Some(reason) = failure.refused_acl() {
            limited!(
                warn,
                "refused an ACL from {}: {reason}",
                self.task.owner.peer
            );
        }
        let failure = failure.of(opcode, self.minor());
        self.reply.truncate(start);
        self.reply.put(&failure);
        failure.status
    }
}

fn report_panic(service: &Service, opcode: OpCode) -> Failure {
    service.metrics.panics.fetch_add(1, Relaxed);
    limited!(error, "{opcode} panicked, and answers SERVERFAULT");
    Status::SERVERFAULT.into()
}
