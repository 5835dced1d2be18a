//! Group commit: one sync answers all the requests that wait for it.
//!
//! Waiters are collected before a sync begins, so the sync covers all their changes.

use super::sync_method::{sync_all_metadata, sync_file};
use super::writeback::writeback_job;
use crate::error::{Error, Result};
use crate::fs::{FsSyncJob, Node, SyncJobs};
use crate::handle::InodeKey;
use crate::instruments::run_hook;
use crossbeam_queue::SegQueue;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

pub(crate) const SYNC_JOBS: SyncJobs = SyncJobs {
    file: sync_file_job,
    all_metadata: sync_fs_job,
    writeback: writeback_job,
};

fn sync_file_job(node: Node, queue: &SegQueue<Node>) {
    let (state, throttle, began) = (node.sync_state(), node.fs().throttle(), Instant::now());
    let (waiting, pieces) = state.begin_sync(throttle.piece_bytes());
    let is_short = state.unwritten().bytes() <= throttle.piece_bytes();
    let sync = || failing_on_panic(|| sync_file(&node));
    let outcome = match is_short {
        true => node.fs().short_syncs().run(sync),
        false => sync(),
    };
    let outcome = outcome.inspect_err(|&error| node.note_sync_failure(error));
    drop(state.lock_for_writeback());
    let bytes = state.unwritten().end(pieces);
    throttle.subtract_written(bytes, began);
    if state.end_sync() {
        queue.push(node);
    } else {
        drop(node);
    }
    waiting.iter().for_each(|waiter| waiter.report(outcome));
}

fn sync_fs_job((fs, first): FsSyncJob, queue: &SegQueue<FsSyncJob>) {
    let mut waiting = vec![first];
    waiting.extend(std::iter::from_fn(|| queue.pop()).map(|(_, waiter)| waiter));
    let sync = || {
        let all = None::<InodeKey>;
        run_hook!(fs, Flush { file: all })?;
        Ok(sync_all_metadata(&fs)?)
    };
    let outcome = fs.short_syncs().run(|| failing_on_panic(sync));
    let outcome = outcome.inspect_err(|&error| fs.note_sync_failure(None, error));
    waiting.iter().for_each(|waiter| waiter.report(outcome));
}

/// Turns a panic into an error, because the sync's waiters must be answered.
pub(super) fn failing_on_panic(sync: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(sync)).unwrap_or(Err(Error::Io))
}
