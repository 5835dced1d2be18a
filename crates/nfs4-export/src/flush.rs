//! Group commit. Waiters are collected before a sync begins, so it covers all their changes.

use crate::instruments::run_hook;
use crate::volume::Volume;
use crate::{
    BlockingPool, Error, ExportCaller, FileType, Node, Result, ThreadPool, Threads, descriptor,
};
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
    ticket: Option<Arc<Ticket>>,
    epilogue: Epilogue,
}

/// What is left to do once the syncs have succeeded.
enum Epilogue {
    Nothing,
    /// Later creates that find this file need not sync it again.
    NoteCreated(Node),
    /// An error is reported once, so an earlier sync may have taken the one for this data.
    CheckFailures {
        node: Node,
        before: u64,
    },
}

struct Ticket {
    syncs_left: AtomicUsize,
    error: OnceLock<Error>,
    waker: AtomicWaker,
}

impl Ticket {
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
            ticket: None,
            epilogue: Epilogue::Nothing,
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
        let Epilogue::CheckFailures { node, .. } = &self.epilogue else {
            return false;
        };
        // A file is queued in the pool of whoever asked first.
        let Flusher { data, metadata, .. } = &*node.volume().flusher;
        data.run_one_if_short_of_threads() | metadata.run_one_if_short_of_threads()
    }

    /// Covers the attributes and entries of files on one file system, if the export is `sync`.
    pub(crate) fn of_metadata(caller: &ExportCaller, changed: &[&Node]) -> Self {
        let Some(first) = changed.first().filter(|_| caller.options().sync) else {
            return Self::ready();
        };
        let volume = first.volume();
        let ticket;
        if volume.one_sync_covers_all || !changed.iter().all(|node| can_be_synced(node)) {
            ticket = Ticket::new(1);
            volume
                .flusher
                .whole
                .submit((Arc::clone(volume), Arc::clone(&ticket)));
        } else {
            ticket = Ticket::new(changed.len());
            changed
                .iter()
                .for_each(|node| enlist(node, &ticket, &volume.flusher.metadata));
        }
        Self {
            ticket: Some(ticket),
            epilogue: Epilogue::Nothing,
        }
    }

    /// Covers a file and its name, unless they are known to be on disk. A file that a create finds
    /// may come from another create that is still waiting, or from a run that was killed.
    pub(crate) fn of_creation(caller: &ExportCaller, directory: &Node, file: &Node) -> Self {
        if !caller.options().sync || file.flush_state().creation_is_durable.load(SeqCst) {
            return Self::ready();
        }
        Self {
            epilogue: Epilogue::NoteCreated(file.clone()),
            ..Self::of_metadata(caller, &[file, directory])
        }
    }

    /// Covers a file's contents. `failures` is its count of failed syncs before they were written.
    pub(crate) fn of_data(node: &Node, failures: u64) -> Self {
        let ticket = Ticket::new(1);
        enlist(node, &ticket, &node.volume().flusher.data);
        Self {
            ticket: Some(ticket),
            epilogue: Epilogue::CheckFailures {
                node: node.clone(),
                before: failures,
            },
        }
    }
}

impl Future for Flush {
    type Output = Result<()>;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(ticket) = &self.ticket {
            ticket.waker.register(context.waker());
            if ticket.syncs_left.load(SeqCst) != 0 {
                return Poll::Pending;
            }
            if let Some(&error) = ticket.error.get() {
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(match &self.epilogue {
            Epilogue::NoteCreated(node) => {
                node.flush_state().creation_is_durable.store(true, SeqCst);
                Ok(())
            }
            Epilogue::CheckFailures { node, before }
                if node.flush_state().failures() != *before =>
            {
                Err(node
                    .flush_state()
                    .round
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
            .ticket
            .as_ref()
            .map_or(0, |ticket| ticket.syncs_left.load(SeqCst));
        f.debug_struct("Flush")
            .field("syncs_left", &syncs_left)
            .finish()
    }
}

/// One file's part in group commit. It has one sync at a time: of two, only one would see an error.
#[derive(Default)]
pub(crate) struct FlushState {
    round: Mutex<Round>,
    unsynced_data: AtomicBool,
    /// The file's part of the backlog, less what is being synced.
    unwritten_bytes: AtomicU64,
    creation_is_durable: AtomicBool,
    failures: AtomicU64,
}

#[derive(Default)]
struct Round {
    waiting: Vec<Arc<Ticket>>,
    /// Whether the file is queued or being synced.
    scheduled: bool,
    last_error: Option<Error>,
}

impl FlushState {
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
        !self.has_unsynced_data() && !self.round.lock().scheduled
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(SeqCst)
    }
}

type Pool<J> = Arc<ThreadPool<SegQueue<J>>>;
type VolumeJob = (Arc<Volume>, Arc<Ticket>);

/// The pools that sync one file system, and close its files.
pub(crate) struct Flusher {
    data: Pool<Node>,
    /// These two are apart, so that a create does not queue behind bulk data.
    metadata: Pool<Node>,
    whole: Pool<VolumeJob>,
    closers: Arc<BlockingPool>,
    /// Checks the index of names. That can take minutes, which eviction cannot wait.
    pub(crate) pruner: Arc<BlockingPool>,
}

impl Flusher {
    pub(crate) fn new(threads: &Threads) -> Arc<Self> {
        let for_files = || ThreadPool::new(threads, CONCURRENT_SYNCS, SegQueue::new(), serve_file);
        Arc::new(Self {
            data: for_files(),
            metadata: for_files(),
            whole: ThreadPool::new(threads, 1, SegQueue::new(), serve_volume),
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

fn enlist(node: &Node, ticket: &Arc<Ticket>, pool: &Pool<Node>) {
    let mut round = node.flush_state().round.lock();
    round.waiting.push(Arc::clone(ticket));
    let scheduled = mem::replace(&mut round.scheduled, true);
    drop(round);
    if !scheduled {
        pool.submit(node.clone());
    }
}

fn serve_file(node: Node, queue: &SegQueue<Node>) {
    let state = node.flush_state();
    let waiting = mem::take(&mut state.round.lock().waiting);
    state.unsynced_data.store(false, SeqCst);
    let bytes = state.unwritten_bytes.swap(0, SeqCst);
    let outcome = record(&node, failing_on_panic(|| sync_file(&node)));
    if bytes != 0 {
        node.volume().backlog.subtract(bytes);
    }
    let mut round = state.round.lock();
    round.scheduled = !round.waiting.is_empty();
    let again = round.scheduled;
    drop(round);
    if again {
        queue.push(node);
    } else {
        drop(node);
    }
    waiting.iter().for_each(|ticket| ticket.report(outcome));
}

/// Passes on what a file's descriptor has reported, once a failure has been made known.
pub(crate) fn record(node: &Node, outcome: Result<()>) -> Result<()> {
    outcome.inspect_err(|&error| {
        let state = node.flush_state();
        note_failure(node.volume(), error);
        state.round.lock().last_error = Some(error);
        state.failures.fetch_add(1, SeqCst);
    })
}

fn sync_file(node: &Node) -> Result<()> {
    let volume = node.volume();
    run_hook!(
        volume,
        Flush {
            file: Some(node.key())
        }
    )?;
    // Without a descriptor the server has no unsynced data in the file.
    match descriptor::fsync(node).unwrap_or_else(|| volume.sync_all_metadata()) {
        // A file system that can never be written, such as squashfs, has no fsync.
        Err(Errno::INVAL) if is_read_only(node) => Ok(()),
        synced => Ok(synced?),
    }
}

fn is_read_only(node: &Node) -> bool {
    fstatvfs(node.fd()).is_ok_and(|status| status.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn serve_volume((volume, first): VolumeJob, queue: &SegQueue<VolumeJob>) {
    let mut waiting = vec![first];
    waiting.extend(std::iter::from_fn(|| queue.pop()).map(|(_, ticket)| ticket));
    let sync = || {
        run_hook!(volume, Flush { file: None })?;
        Ok(volume.sync_all_metadata()?)
    };
    let outcome = failing_on_panic(sync).inspect_err(|&error| note_failure(&volume, error));
    waiting.iter().for_each(|ticket| ticket.report(outcome));
}

/// Its waiters must be answered.
fn failing_on_panic(sync: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(sync)).unwrap_or(Err(Error::Io))
}

/// A new verifier makes clients send again whatever they have not seen committed.
fn note_failure(volume: &Volume, error: Error) {
    volume.host.write_verifier.fetch_add(1, SeqCst);
    tracing::error!(
        file_system = volume.id,
        "a sync failed, so the write verifier changes: {error}"
    );
}
