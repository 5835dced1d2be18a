//! Writing a large file's data back piece by piece, so that the count of unwritten bytes falls steadily.
//!
//! This makes nothing durable. It goes on beside the file's syncs, and can take the writeback error
//! that one of them should get: see `SyncState::lock_for_writeback`.

use super::flush::start_flushing_disk_cache;
use super::group_commit::failing_on_panic;
use super::start_sync;
use crate::error::Result;
use crate::fs::{Node, WritebackStep};
use crate::instruments::run_hook;
use crate::sys;
use crossbeam_queue::SegQueue;
use parking_lot::MutexGuard;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

/// How much may gather in the disk's cache while a short sync is expected.
const UNFLUSHED_PIECES: u64 = 4;

/// Sees to it that all of a file's unwritten data stops counting. A failure reaches clients as a new
/// write verifier.
pub(crate) fn start_writeback(node: &Node) {
    let piece_bytes = node.fs().throttle().piece_bytes();
    let mut unwritten = node.sync_state().unwritten();
    // A stacked file system keeps its data where only a sync finds it.
    if !node.fs().is_local() || unwritten.bytes() <= piece_bytes {
        drop(unwritten);
        return start_sync(node);
    }
    unwritten.queue_fresh(piece_bytes);
    if unwritten.claim_job() {
        drop(unwritten);
        node.fs().pools().write_back(node);
    }
}

pub(super) fn writeback_job(node: Node, _: &SegQueue<Node>) {
    let state = node.sync_state();
    loop {
        let began = Instant::now();
        let pause = node.fs().short_syncs().give_way();
        let writing_back = state.lock_for_writeback();
        let Some(step) = state.unwritten().next_step() else {
            return;
        };
        let write = |file: BorrowedFd<'_>| {
            failing_on_panic(|| write_piece(&node, file, &step))
                .inspect_err(|&error| node.note_sync_failure(error))
        };
        // Only the writer is sure to be told of an error.
        let outcome = (node.descriptors().cached_writer()).map(|it| write(it.as_fd()));
        if outcome != Some(Ok(())) {
            state.unwritten().abandon_job();
            return start_sync(&node);
        }
        let bytes = state.unwritten().end(step.covers);
        node.fs().throttle().subtract_written(bytes, began);
        MutexGuard::unlock_fair(writing_back);
        let limit = UNFLUSHED_PIECES * node.fs().throttle().piece_bytes();
        if node.fs().short_syncs().is_flush_due(bytes, limit) {
            start_flushing_disk_cache(node.fs());
        }
        std::thread::sleep(pause);
    }
}

fn write_piece(node: &Node, file: BorrowedFd<'_>, step: &WritebackStep) -> Result<()> {
    let key = Some(node.key());
    run_hook!(node.fs(), Flush { file: key })?;
    for range in &step.start {
        sys::start_writing_back(file, range)?;
    }
    Ok(sys::write_back(file, &step.wait_for)?)
}
