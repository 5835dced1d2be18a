//! The thread pools that sync one file system, close its files and help to list its directories.
//! Submitting takes no lock.

use super::{Filesystem, Node, SyncWaiter};
use crate::threads::{BlockingPool, ThreadPool, Threads};
use crossbeam_queue::SegQueue;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

/// How many files of one file system are synced at a time.
const CONCURRENT_SYNCS: usize = 32;

/// How many large files are written back at a time. More would only make a disk seek.
const CONCURRENT_WRITEBACKS: usize = 4;

const CONCURRENT_CLOSES: usize = 4;

/// One for each core beside the listing's own, up to the number of batches in a usual page.
static LISTING_HELPERS: LazyLock<usize> =
    LazyLock::new(|| (std::thread::available_parallelism().map_or(1, NonZero::get) - 1).min(4));

type Pool<J> = Arc<ThreadPool<SegQueue<J>>>;
pub(crate) type FsSyncJob = (Arc<Filesystem>, Arc<SyncWaiter>);

/// What the sync pools do with a job. `durability` supplies the functions.
#[derive(Clone, Copy)]
pub(crate) struct SyncJobs {
    pub(crate) file: fn(Node, &SegQueue<Node>),
    pub(crate) all_metadata: fn(FsSyncJob, &SegQueue<FsSyncJob>),
    pub(crate) writeback: fn(Node, &SegQueue<Node>),
}

pub(crate) struct FsPools {
    data: Pool<Node>,
    /// Separate from `data`, so that a create does not queue behind bulk data.
    metadata: Pool<Node>,
    all_metadata: Pool<FsSyncJob>,
    writeback: Pool<Node>,
    closers: Arc<BlockingPool>,
    /// Checks the name index. That can take minutes, which is too long to hold up `closers`.
    pruner: Arc<BlockingPool>,
    listing_helpers: Arc<BlockingPool>,
}

impl FsPools {
    pub(crate) fn new(threads: &Threads, jobs: SyncJobs) -> Arc<Self> {
        let for_files = |limit, job| ThreadPool::new(threads, limit, SegQueue::new(), job);
        Arc::new(Self {
            data: for_files(CONCURRENT_SYNCS, jobs.file),
            metadata: for_files(CONCURRENT_SYNCS, jobs.file),
            all_metadata: ThreadPool::new(threads, 1, SegQueue::new(), jobs.all_metadata),
            writeback: for_files(CONCURRENT_WRITEBACKS, jobs.writeback),
            closers: BlockingPool::for_closures(threads, None, CONCURRENT_CLOSES),
            pruner: BlockingPool::for_closures(threads, None, 1),
            listing_helpers: BlockingPool::for_closures(threads, None, *LISTING_HELPERS),
        })
    }

    pub(crate) fn sync_data(&self, node: &Node, waiter: &Arc<SyncWaiter>) {
        if node.sync_state().add_waiter(waiter) {
            self.data.submit(node.clone());
        }
    }

    pub(crate) fn sync_metadata(&self, node: &Node, waiter: &Arc<SyncWaiter>) {
        if node.sync_state().add_waiter(waiter) {
            self.metadata.submit(node.clone());
        }
    }

    pub(crate) fn sync_all_metadata(&self, job: FsSyncJob) {
        self.all_metadata.submit(job);
    }

    pub(crate) fn write_back(&self, node: &Node) {
        self.writeback.submit(node.clone());
    }

    /// Tries both pools, since a file is queued in the one that its first waiter chose.
    pub(crate) fn sync_one_if_short_of_threads(&self) -> bool {
        self.data.run_one_if_short_of_threads() | self.metadata.run_one_if_short_of_threads()
    }

    pub(crate) fn closers(&self) -> Arc<BlockingPool> {
        Arc::clone(&self.closers)
    }

    pub(crate) fn pruner(&self) -> &Arc<BlockingPool> {
        &self.pruner
    }

    pub(crate) fn listing_helpers(&self) -> &Arc<BlockingPool> {
        &self.listing_helpers
    }

    pub(crate) fn has_idle_listing_helpers(&self) -> bool {
        *LISTING_HELPERS != 0 && !self.listing_helpers.has_queued_jobs()
    }

    /// Waits for the jobs so far.
    pub(crate) fn finish(&self) {
        self.listing_helpers.finish();
        self.writeback.finish();
        self.data.finish();
        self.metadata.finish();
        self.all_metadata.finish();
        self.pruner.finish();
        self.closers.finish();
    }
}
