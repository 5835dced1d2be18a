//! What each kind of change must sync before its reply, and the future that waits for it.

use super::sync_method::prepare_cache_flush;
use crate::credentials::ExportCaller;
use crate::error::Result;
use crate::fs::{Filesystem, Node, SyncWaiter};
use crate::sys::FileType;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

const SHORTAGE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Completes when a change is on disk. The sync goes ahead whether or not this is polled.
#[must_use = "the change is not durable until this completes"]
#[derive(Debug)]
pub struct Flush {
    waiter: Option<Arc<SyncWaiter>>,
    after_sync: AfterSync,
}

/// The step that follows once the syncs have succeeded.
#[derive(Debug)]
enum AfterSync {
    Nothing,
    /// Later creates that find this file need not sync it again.
    NoteCreated(Node),
    /// A writeback error is reported once, so an earlier sync may have taken the error for this data.
    CheckFailures {
        node: Node,
        before: u64,
    },
}

impl Flush {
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

    /// Workers block on a file's data before they close it, and may be all the threads there are.
    fn sync_one_if_short_of_threads(&self) -> bool {
        let AfterSync::CheckFailures { node, .. } = &self.after_sync else {
            return false;
        };
        node.fs().pools().sync_one_if_short_of_threads()
    }

    /// Covers the attributes and entries of files on one file system, if the export is `sync`.
    pub(crate) fn of_metadata(caller: &ExportCaller, changed: &[&Node]) -> Self {
        let Some(first) = changed.first().filter(|_| caller.options().sync) else {
            return Self::ready();
        };
        let (fs, pools) = (first.fs(), first.fs().pools());
        let can_sync =
            |it: &&Node| matches!(it.file_type(), FileType::Regular | FileType::Directory);
        let waiter;
        if fs.one_sync_covers_all() || !changed.iter().all(can_sync) {
            waiter = SyncWaiter::new(1);
            pools.sync_all_metadata((Arc::clone(fs), Arc::clone(&waiter)));
        } else {
            waiter = SyncWaiter::new(changed.len());
            for node in changed {
                pools.sync_metadata(node, &waiter);
            }
        }
        Self {
            waiter: Some(waiter),
            after_sync: AfterSync::Nothing,
        }
    }

    /// Covers a new file and its name, unless they are known to be on disk. A file that a create finds
    /// may come from another create that is still waiting, or from a run that was killed.
    pub(crate) fn of_creation(caller: &ExportCaller, directory: &Node, file: &Node) -> Self {
        if !caller.options().sync || file.sync_state().is_creation_durable() {
            return Self::ready();
        }
        Self {
            after_sync: AfterSync::NoteCreated(file.clone()),
            ..Self::of_metadata(caller, &[file, directory])
        }
    }

    /// Covers a file's contents. `failures` is the file's count of failed syncs from before the write.
    pub(crate) fn of_data(node: &Node, failures: u64) -> Self {
        let waiter = SyncWaiter::new(1);
        node.fs().pools().sync_data(node, &waiter);
        Self {
            waiter: Some(waiter),
            after_sync: AfterSync::CheckFailures {
                node: node.clone(),
                before: failures,
            },
        }
    }

    /// Covers all writes to a file so far.
    pub(crate) fn of_all_data(node: &Node) -> Self {
        Self::of_data(node, node.sync_state().failures())
    }
}

impl Future for Flush {
    type Output = Result<()>;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(waiter) = &self.waiter {
            std::task::ready!(waiter.poll(context.waker()))?;
        }
        match &self.after_sync {
            AfterSync::NoteCreated(node) => node.sync_state().note_creation_durable(),
            AfterSync::CheckFailures { node, before } => node.sync_state().check_since(*before)?,
            AfterSync::Nothing => {}
        }
        Poll::Ready(Ok(()))
    }
}

/// Syncs a file with nobody waiting: a failure reaches clients as a new write verifier.
pub(crate) fn start_sync(node: &Node) {
    drop(Flush::of_all_data(node));
}

/// No call does only that, but a sync of the metadata ends with it.
pub(super) fn start_flushing_disk_cache(fs: &Arc<Filesystem>) {
    if prepare_cache_flush(fs) {
        (fs.pools()).sync_all_metadata((Arc::clone(fs), SyncWaiter::new(1)));
    }
}
