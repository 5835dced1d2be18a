//! Records that one network thread runs in a row.
//!
//! One task serves them, until a request has to wait. That request keeps the task, and a new task
//! goes on with the rest. So a request that does not wait allocates no task, and writes nothing that
//! its connection shares: the batch queues all its replies at once.

use std::cell::RefCell;
use std::sync::Arc;

use nfs4_wire::Writer;

use super::{CloseReason, Connection};
use crate::rpc::Reply;
use crate::rpc::inbox::Records;

/// A batch ends early once its replies have this size, so that they go out.
pub(super) const GATHERED_BYTES: usize = 256 << 10;
/// A connection yields its thread after starting this many operations, which take a millisecond or
/// two. Each yield may move it to another core, so a lower number costs a busy client a third of
/// its speed.
pub(crate) const OPERATIONS_PER_YIELD: u32 = 1024;
/// A larger reply is queued on its own, and not copied.
const MAX_GATHERED_REPLY: usize = 16 << 10;

/// Serves a connection's records.
pub(in crate::rpc) trait Dispatcher: Send + Sync + 'static {
    fn connection(&self) -> &Connection;

    /// Starts a task that serves [`next_record`] until there is none, or until a request waits.
    /// After a wait the task is on another thread, and must not use this module.
    fn start_task(self: &Arc<Self>);

    /// Tells the program that the connection has closed. It may be told more than once.
    fn report_closed(&self);
}

#[derive(Default)]
struct Batch {
    records: Records,
    replies: Writer,
    /// Also counts the replies that were queued on their own.
    reply_bytes: usize,
    operations: u32,
    failure: Option<CloseReason>,
}

thread_local! {
    /// Not in the task, because a request that waits takes the task away.
    static RUNNING: RefCell<Batch> = RefCell::default();
}

impl Batch {
    fn goes_on(&self) -> bool {
        !self.records.is_empty() && self.reply_bytes < GATHERED_BYTES && self.failure.is_none()
    }
}

/// Serves `records`, and leaves in it those that must wait until the caller has yielded. Returns
/// how many operations that counts for.
pub(super) fn run<D: Dispatcher>(
    dispatcher: &Arc<D>,
    records: &mut Records,
) -> Result<u32, CloseReason> {
    RUNNING.set(Batch {
        records: std::mem::take(records),
        ..Batch::default()
    });
    while RUNNING.with_borrow(Batch::goes_on) {
        dispatcher.start_task();
    }
    let batch = RUNNING.take();
    *records = batch.records;
    if batch.replies.position() != 0 {
        dispatcher.connection().send(Reply::gathered(batch.replies));
    }
    match batch.failure {
        Some(cause) => Err(cause),
        None if batch.reply_bytes >= GATHERED_BYTES => Ok(OPERATIONS_PER_YIELD),
        None => Ok(batch.operations),
    }
}

pub(in crate::rpc) fn next_record() -> Option<bytes::Bytes> {
    RUNNING.with_borrow_mut(|batch| {
        let record = batch.goes_on().then(|| batch.records.next())?;
        batch.operations = batch.operations.saturating_add(1);
        record
    })
}

pub(in crate::rpc) fn count_operations(operations: u32) {
    RUNNING.with_borrow_mut(|it| it.operations = it.operations.saturating_add(operations));
}

/// Takes the reply to a request that has not waited.
pub(in crate::rpc) fn gather(connection: &Connection, reply: Reply) {
    RUNNING.with_borrow_mut(|batch| {
        let (length, left) = (reply.len(), batch.records.len());
        let is_first = batch.replies.position() == 0;
        batch.reply_bytes += length;
        if reply.tail.is_some() || length > MAX_GATHERED_REPLY || (is_first && left == 0) {
            return connection.send(reply);
        }
        if is_first {
            batch.replies = Writer::with_capacity((left + 1) * 512);
        }
        batch.replies.append_message(reply.head);
    });
}

/// Ends the batch, and then its connection.
pub(in crate::rpc) fn fail(cause: CloseReason) {
    RUNNING.with_borrow_mut(|batch| batch.failure = Some(cause));
}
