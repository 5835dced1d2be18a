//! Group commit. Waiters are collected before a sync begins, so it covers all their changes.

use crate::attributes::FileType;
use crate::credentials::ExportCaller;
use crate::error::{Error, Result};
use crate::fs::{Filesystem, Node, fsync};
use crate::instruments::run_hook;
use crate::threads::{BlockingPool, ThreadPool, Threads};
use atomic_waker::AtomicWaker;
use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use rustix::fs::{StatVfsMountFlags, fstatvfs};
use rustix::io::Errno;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fmt, mem};

/// How many files of one file system are synced at a time.
const CONCURRENT_SYNCS: usize = 32;
const CONCURRENT_CLOSES: usize = 4;
const SHORTAGE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Completes when a change is on disk. The sync goes ahead whether or not this is polled.
#[must_use = "the change is not durable until this completes"]
pub struct Flush {
    waiter: Option<Arc<SyncWaiter>>,
    after_sync: AfterSync,
}

/// What is left to do once the syncs have succeeded.
enum AfterSync {
    Nothing,
    /// Later creates that find this file need not sync it again.
    NoteCreated(Node),
    /// An error is reported once, so an earlier sync may have taken the one for this data.
    CheckFailures {
        node: Node,
        before: u64,
    },
}

struct SyncWaiter {
    syncs_left: AtomicUsize,
    error: OnceLock<Error>,
    waker: AtomicWaker,
}

impl SyncWaiter {
    fn new(syncs: usize) -> Arc<Self> {
        Arc::new(Self {
            syncs_left: AtomicUsize::new(syncs),
            error: OnceLock::new(),
            waker: AtomicWaker::new(),
        })
    }

    fn report(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.error.get_or_init(|| error);
        }
        if self.syncs_left.fetch_sub(1, SeqCst) == 1 {
            self.waker.wake();
        }
    }
}

impl Flush {
    /// A flush with nothing to wait for.
    pub fn ready() -> Self {
        Self {
            waiter: None,
            after_sync: AfterSync::Nothing,
        }
    }

    /// Blocks this thread until the flush completes.
    pub fn wait(mut self) -> Result<()> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match std::pin::Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending if self.sync_one_if_short_of_threads() => {}
                Poll::Pending => thread::park_timeout(SHORTAGE_CHECK_INTERVAL),
            }
        }
    }

    /// Workers wait for a file's data before they close it, and may be all the threads there are.
    fn sync_one_if_short_of_threads(&self) -> bool {
        let AfterSync::CheckFailures { node, .. } = &self.after_sync else {
            return false;
        };
        // A file is queued in the pool of whoever asked first.
        let FsPools { data, metadata, .. } = &*node.fs().pools;
        data.run_one_if_short_of_threads() | metadata.run_one_if_short_of_threads()
    }

    /// Covers the attributes and entries of files on one file system, if the export is `sync`.
    pub(crate) fn of_metadata(caller: &ExportCaller, changed: &[&Node]) -> Self {
        let Some(first) = changed.first().filter(|_| caller.options().sync) else {
            return Self::ready();
        };
        let fs = first.fs();
        let waiter;
        if fs.one_sync_covers_all || !changed.iter().all(|node| can_be_synced(node)) {
            waiter = SyncWaiter::new(1);
            fs.pools.whole.submit((Arc::clone(fs), Arc::clone(&waiter)));
        } else {
            waiter = SyncWaiter::new(changed.len());
            changed
                .iter()
                .for_each(|node| enqueue(node, &waiter, &fs.pools.metadata));
        }
        Self {
            waiter: Some(waiter),
            after_sync: AfterSync::Nothing,
        }
    }

    /// Covers a file and its name, unless they are known to be on disk. A file that a create finds
    /// may come from another create that is still waiting, or from a run that was killed.
    pub(crate) fn of_creation(caller: &ExportCaller, directory: &Node, file: &Node) -> Self {
        if !caller.options().sync || file.sync_state().creation_is_durable.load(SeqCst) {
            return Self::ready();
        }
        Self {
            after_sync: AfterSync::NoteCreated(file.clone()),
            ..Self::of_metadata(caller, &[file, directory])
        }
    }

    /// Covers a file's contents. `failures` is its count of failed syncs before they were written.
    pub(crate) fn of_data(node: &Node, failures: u64) -> Self {
        let waiter = SyncWaiter::new(1);
        enqueue(node, &waiter, &node.fs().pools.data);
        Self {
            waiter: Some(waiter),
            after_sync: AfterSync::CheckFailures {
                node: node.clone(),
                before: failures,
            },
        }
    }
}

impl Future for Flush {
    type Output = Result<()>;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(waiter) = &self.waiter {
            waiter.waker.register(context.waker());
            if waiter.syncs_left.load(SeqCst) != 0 {
                return Poll::Pending;
            }
            if let Some(&error) = waiter.error.get() {
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(match &self.after_sync {
            AfterSync::NoteCreated(node) => {
                node.sync_state().creation_is_durable.store(true, SeqCst);
                Ok(())
            }
            AfterSync::CheckFailures { node, before }
                if node.sync_state().failures() != *before =>
            {
                Err(node
                    .sync_state()
                    .waiters
                    .lock()
                    .last_error
                    .unwrap_or(Error::Io))
            }
            _ => Ok(()),
        })
    }
}

impl fmt::Debug for Flush {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let syncs_left = self
            .waiter
            .as_ref()
            .map_or(0, |waiter| waiter.syncs_left.load(SeqCst));
        f.debug_struct("Flush")
            .field("syncs_left", &syncs_left)
            .finish()
    }
}

/// One file's part in group commit. It has one sync at a time: of two, only one would see an error.
#[derive(Default)]
pub(crate) struct SyncState {
    waiters: Mutex<SyncQueue>,
    unsynced_data: AtomicBool,
    /// The file's part of the backlog, less what is being synced.
    unwritten_bytes: AtomicU64,
    creation_is_durable: AtomicBool,
    failures: AtomicU64,
}

#[derive(Default)]
struct SyncQueue {
    waiting: Vec<Arc<SyncWaiter>>,
    /// Whether the file is queued or being synced.
    scheduled: bool,
    last_error: Option<Error>,
}

impl SyncState {
    pub(crate) fn note_write(&self) {
        self.unsynced_data.store(true, SeqCst);
    }

    pub(crate) fn add_unwritten(&self, bytes: u64) {
        self.unwritten_bytes.fetch_add(bytes, SeqCst);
    }

    pub(crate) fn unwritten_bytes(&self) -> u64 {
        self.unwritten_bytes.load(SeqCst)
    }

    pub(crate) fn has_unsynced_data(&self) -> bool {
        self.unsynced_data.load(SeqCst)
    }

    /// Whether all that was written has been synced, and no sync is under way.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_unsynced_data() && !self.waiters.lock().scheduled
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(SeqCst)
    }
}

type Pool<J> = Arc<ThreadPool<SegQueue<J>>>;
type VolumeJob = (Arc<Filesystem>, Arc<SyncWaiter>);

/// The pools that sync one file system, and close its files.
pub(crate) struct FsPools {
    data: Pool<Node>,
    /// These two are apart, so that a create does not queue behind bulk data.
    metadata: Pool<Node>,
    whole: Pool<VolumeJob>,
    closers: Arc<BlockingPool>,
    /// Checks the index of names. That can take minutes, which eviction cannot wait.
    pub(crate) pruner: Arc<BlockingPool>,
}

impl FsPools {
    pub(crate) fn new(threads: &Threads) -> Arc<Self> {
        let for_files =
            || ThreadPool::new(threads, CONCURRENT_SYNCS, SegQueue::new(), sync_file_job);
        Arc::new(Self {
            data: for_files(),
            metadata: for_files(),
            whole: ThreadPool::new(threads, 1, SegQueue::new(), sync_fs_job),
            closers: BlockingPool::for_closures(threads, None, CONCURRENT_CLOSES),
            pruner: BlockingPool::for_closures(threads, None, 1),
        })
    }

    pub(crate) fn closers(&self) -> Arc<BlockingPool> {
        Arc::clone(&self.closers)
    }

    /// Waits for the jobs so far.
    pub(crate) fn finish(&self) {
        self.data.finish();
        self.metadata.finish();
        self.whole.finish();
        self.pruner.finish();
        self.closers.finish();
    }
}

fn can_be_synced(node: &Node) -> bool {
    matches!(node.file_type(), FileType::Regular | FileType::Directory)
}

fn enqueue(node: &Node, waiter: &Arc<SyncWaiter>, pool: &Pool<Node>) {
    let mut waiters = node.sync_state().waiters.lock();
    waiters.waiting.push(Arc::clone(waiter));
    let scheduled = mem::replace(&mut waiters.scheduled, true);
    drop(waiters);
    if !scheduled {
        pool.submit(node.clone());
    }
}

fn sync_file_job(node: Node, queue: &SegQueue<Node>) {
    let state = node.sync_state();
    let waiting = mem::take(&mut state.waiters.lock().waiting);
    state.unsynced_data.store(false, SeqCst);
    let bytes = state.unwritten_bytes.swap(0, SeqCst);
    let outcome = record(&node, failing_on_panic(|| sync_file(&node)));
    if bytes != 0 {
        node.fs().throttle.subtract(bytes);
    }
    let mut waiters = state.waiters.lock();
    waiters.scheduled = !waiters.waiting.is_empty();
    let again = waiters.scheduled;
    drop(waiters);
    if again {
        queue.push(node);
    } else {
        drop(node);
    }
    waiting.iter().for_each(|waiter| waiter.report(outcome));
}

/// Passes on what a file's descriptor has reported, once a failure has been made known.
pub(crate) fn record(node: &Node, outcome: Result<()>) -> Result<()> {
    outcome.inspect_err(|&error| {
        let state = node.sync_state();
        note_failure(node.fs(), error);
        state.waiters.lock().last_error = Some(error);
        state.failures.fetch_add(1, SeqCst);
    })
}

fn sync_file(node: &Node) -> Result<()> {
    let fs = node.fs();
    run_hook!(
        fs,
        Flush {
            file: Some(node.key())
        }
    )?;
    // Without a descriptor the server has no unsynced data in the file.
    match fsync(node).unwrap_or_else(|| fs.sync_all_metadata()) {
        // A file system that can never be written, such as squashfs, has no fsync.
        Err(Errno::INVAL) if is_read_only(node) => Ok(()),
        synced => Ok(synced?),
    }
}

fn is_read_only(node: &Node) -> bool {
    fstatvfs(node.fd()).is_ok_and(|status| status.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn sync_fs_job((fs, first): VolumeJob, queue: &SegQueue<VolumeJob>) {
    let mut waiting = vec![first];
    waiting.extend(std::iter::from_fn(|| queue.pop()).map(|(_, waiter)| waiter));
    let sync = || {
        run_hook!(fs, Flush { file: None })?;
        Ok(fs.sync_all_metadata()?)
    };
    let outcome = failing_on_panic(sync).inspect_err(|&error| note_failure(&fs, error));
    waiting.iter().for_each(|waiter| waiter.report(outcome));
}

/// Its waiters must be answered.
fn failing_on_panic(sync: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(sync)).unwrap_or(Err(Error::Io))
}

/// A new verifier makes clients send again whatever they have not seen committed.
fn note_failure(fs: &Filesystem, error: Error) {
    fs.context.write_verifier.fetch_add(1, SeqCst);
    tracing::error!(
        file_system = fs.id,
        "a sync failed, so the write verifier changes: {error}"
    );
}
