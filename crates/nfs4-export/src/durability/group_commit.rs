//! Group commit: one sync answers all the requests that wait for it.
//!
//! Waiters are collected before a sync begins, so the sync covers all their changes.

use super::sync_method::{sync_all_metadata, sync_file};
use crate::error::{Error, Result};
use crate::fs::{FsSyncJob, Node, SyncJobs};
use crate::handle::InodeKey;
use crate::instruments::run_hook;
use crossbeam_queue::SegQueue;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) const SYNC_JOBS: SyncJobs = SyncJobs {
    file: sync_file_job,
    all_metadata: sync_fs_job,
};

fn sync_file_job(node: Node, queue: &SegQueue<Node>) {
    let (waiting, bytes) = node.sync_state().begin_sync();
    let outcome =
        failing_on_panic(|| sync_file(&node)).inspect_err(|&error| node.note_sync_failure(error));
    if bytes != 0 {
        node.fs().throttle().subtract(bytes);
    }
    if node.sync_state().end_sync() {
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
    let outcome = failing_on_panic(sync).inspect_err(|&error| fs.note_sync_failure(error));
    waiting.iter().for_each(|waiter| waiter.report(outcome));
}

/// Turns a panic into an error, because the sync's waiters must be answered.
fn failing_on_panic(sync: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(sync)).unwrap_or(Err(Error::Io))
}
