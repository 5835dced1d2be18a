//! Where tests and benchmarks reach into the server. The `nfs4d` program sets none of these.

use std::pin::Pin;
use std::sync::Arc;

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Instruments {
    pub state_gate: Option<Arc<dyn StateGate>>,
    /// Sees the system calls that may wait for a disk.
    pub file_system: Option<Arc<dyn nfs4_export::Hook>>,
    /// Answers in place of the machine.
    pub memory_is_short: Option<Arc<std::sync::atomic::AtomicBool>>,
}

/// Stands before each operation that changes state.
pub trait StateGate: Send + Sync {
    /// The guard is held until the operation ends, its file system work and sync included.
    fn enter(&self) -> Pin<Box<dyn Future<Output = Box<dyn Send>> + Send + '_>>;
}
