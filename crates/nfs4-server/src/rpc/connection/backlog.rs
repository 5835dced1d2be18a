//! Spreading a busy connection's calls over the network threads.
//!
//! The reader queues them in batches, and starts *runners*: tasks that run batches until none is
//! left. An address has at most one runner for each network thread. A reader that gets none runs its
//! calls itself.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::OwnedSemaphorePermit;

use super::batch::{self, Dispatcher, OPERATIONS_PER_YIELD};
use crate::rpc::inbox::{Inbox, Records};

/// Fewer calls than this are not worth waking a thread for.
const MIN_BATCH: usize = 8;
pub(super) const MAX_BATCH: usize = 32;

#[derive(Default)]
pub(super) struct Backlog(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    batches: VecDeque<Records>,
    /// Never zero while there are batches.
    runners: usize,
}

/// Leaves the first `calls` records of `inbox` to runners. Returns false, and takes none, if the
/// reader should run them.
pub(super) fn hand_over<D: Dispatcher>(
    dispatcher: &Arc<D>,
    inbox: &mut Inbox,
    calls: usize,
) -> bool {
    let connection = dispatcher.connection();
    let threads = connection.account().network_threads();
    if calls < 2 * MIN_BATCH || threads == 1 {
        return false;
    }
    let batches = (calls / MIN_BATCH).min(threads);
    let batches = batches.max(calls.div_ceil(MAX_BATCH));
    let mut queue = connection.backlog.0.lock();
    let wanted = (queue.batches.len() + batches).min(threads - queue.runners);
    let permits = (0..wanted).map_while(|_| connection.account().try_runner_permit());
    let permits: SmallVec<[_; 4]> = permits.collect();
    queue.runners += permits.len();
    if queue.runners == 0 {
        return false;
    }
    for index in 0..batches {
        let records = inbox.take_calls((calls + index) / batches).unshared();
        connection.load.add(records.len(), records.bytes());
        queue.batches.push_back(records);
    }
    drop(queue);
    for _permit in permits {
        let dispatcher = Arc::clone(dispatcher);
        tokio::spawn(
            Runner {
                dispatcher,
                _permit,
            }
            .run(),
        );
    }
    true
}

impl Backlog {
    /// A runner that gets `None` must end.
    fn next(&self) -> Option<Records> {
        let mut queue = self.0.lock();
        let next = queue.batches.pop_front();
        queue.runners -= usize::from(next.is_none());
        next
    }
}

struct Runner<D: Dispatcher> {
    dispatcher: Arc<D>,
    _permit: OwnedSemaphorePermit,
}

impl<D: Dispatcher> Runner<D> {
    async fn run(self) {
        let connection = self.dispatcher.connection();
        let mut operations = 0_u32;
        while let Some(mut records) = connection.backlog.next() {
            while !records.is_empty() {
                let (calls, bytes) = (records.len(), records.bytes());
                if connection.closed.is_raised() {
                    // The client will send these calls again.
                    records = Records::default();
                }
                match batch::run(&self.dispatcher, &mut records) {
                    Ok(started) => operations = operations.saturating_add(started),
                    Err(cause) => connection.close_for(&cause),
                }
                (connection.load).subtract(calls - records.len(), bytes - records.bytes());
                connection.note_progress();
                if operations >= OPERATIONS_PER_YIELD {
                    operations = 0;
                    connection.account().yield_to_others().await;
                }
            }
        }
    }
}

impl<D: Dispatcher> Drop for Runner<D> {
    fn drop(&mut self) {
        let connection = self.dispatcher.connection();
        if connection.closed.is_raised() {
            // A call may have bound the connection to a session after it closed.
            self.dispatcher.report_closed();
        } else if std::thread::panicking() {
            // The client would wait for ever for the rest of the batch.
            connection.close();
        }
    }
}
