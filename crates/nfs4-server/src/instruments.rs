//! Where tests and benchmarks reach into the server. The `nfs4d` program sets none of these.

use std::pin::Pin;
use std::sync::Arc;

use nfs4_export::FileKey;

use crate::runtime::workers::JobQueue;

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Instruments {
    pub state_gate: Option<Arc<dyn StateGate>>,
    pub io_gate: Option<Arc<dyn IoGate>>,
    /// Makes each worker pool's queue.
    pub job_queue: Option<fn() -> Box<dyn JobQueue>>,
    /// Sees the system calls that may wait for a disk.
    pub file_system: Option<Arc<dyn nfs4_export::Hook>>,
    /// Answers in place of the machine.
    pub memory_is_short: Option<Arc<std::sync::atomic::AtomicBool>>,
}

/// Waits at a gate, and gives a guard.
pub type Entering<'a> = Pin<Box<dyn Future<Output = Box<dyn Send>> + Send + 'a>>;

/// Stands before each operation that changes state.
pub trait StateGate: Send + Sync {
    /// The guard is held until the operation ends, its file system work and sync included.
    fn enter(&self) -> Entering<'_>;
}

/// Stands before each READ, WRITE and COMMIT.
pub trait IoGate: Send + Sync {
    /// The guard is held until the operation ends, its sync included.
    fn enter(&self, operation: IoOperation, file: FileKey) -> Entering<'_>;

    /// Whether a write that would wait for unwritten data to drain is answered DELAY instead.
    fn rejects_when_congested(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoOperation {
    Read,
    Write,
    Commit,
}
