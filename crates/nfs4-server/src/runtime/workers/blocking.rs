//! Calls that wait for something other than a disk, such as the name service or a KDC.
//!
//! tokio's `spawn_blocking` will not do: if it cannot start a thread, the call may never run.

use std::ffi::CStr;
use std::sync::Arc;

use nfs4_export::{BlockingPool, Threads};
use tokio::sync::oneshot;

const MAX_THREADS: usize = 256;

#[derive(Clone)]
pub(crate) struct BlockingCalls(Arc<BlockingPool>);

impl BlockingCalls {
    pub(crate) fn new(threads: &Threads, name: &'static CStr) -> Self {
        Self(BlockingPool::for_closures(threads, Some(name), MAX_THREADS))
    }

    /// The call is made whether or not its outcome is awaited. The receiver fails if the call
    /// panics.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (done, outcome) = oneshot::channel();
        self.0.submit(Box::new(move || drop(done.send(call()))));
        outcome
    }
}
